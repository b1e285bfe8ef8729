#include "client/profctl/cli/account_print.h"

#include "client/profctl/cli/grid.h"
#include "client/profctl/cli/messages.h"

#include <stdio.h>

enum {
    MOST_JOBS = 3
};

static void add_row(struct grid *grid, const struct job_account *job,
                    const struct account_line *line, int64_t tenths)
{
    struct short_text share;
    snprintf(share.text, sizeof share.text, "%.1f%%", (double)tenths / 10);
    AUTO_BUFFER place = {0};
    account_line_describe_place(&place, line);
    bool is_steady = line->steady > 0 && job->steady_count > 0;
    struct cell cells[] = {
        cell_string(share.text), cell_number(CELL_DURATION, line->time),
        cell_number(is_steady ? CELL_DURATION : CELL_NULL,
                    is_steady ? (int64_t)((double)line->steady / job->steady_count) : 0),
        cell_string(account_line_title(line)), cell_text(buffer_text(&place))};
    grid_add_row(grid, LINE_PLAIN, cells);
}

static void print_job(const struct job_account *job, struct sql *sql)
{
    static const struct grid_column columns[] = {
        {"share"}, {"time"}, {"a step"}, {"part", 0, 1}, {"most in", 0, 1}};
    struct abridged_account shown = job_account_abridge(job);
    AUTO_BUFFER heading = {0};
    job_account_describe(&heading, job, sql);
    print_labelled("Time: ", buffer_text(&heading));
    CLEANUP(grid_free) struct grid grid = {columns, COUNT_OF(columns)};
    for (size_t index = 0; index < shown.count; index++) {
        if (shown.tenths[index] > 0)
            add_row(&grid, job, &shown.lines[index], shown.tenths[index]);
    }
    struct page page = {SIZE_MAX, SIZE_MAX};
    grid_draw(&grid, &page);
    puts(buffer_string(&page.text));
    buffer_free(&page.text);
}

void account_print(const struct account *account, struct sql *sql)
{
    CLEANUP(job_account_free) struct job_account job = {0};
    size_t jobs = 0;
    for (size_t index = 0, ranks; index < account->count; index += ranks) {
        ranks = account_ranks_from(account, &account->ledgers[index]);
        if (jobs++ >= MOST_JOBS)
            continue;
        job_account_sum(&job, account, &account->ledgers[index], ranks);
        print_job(&job, sql);
    }
    if (jobs > MOST_JOBS)
        printf("%zu more %s in the view `account`; --job and --pid choose one.\n\n",
               jobs - MOST_JOBS, plural((int64_t)(jobs - MOST_JOBS), "job is", "jobs are"));
}
