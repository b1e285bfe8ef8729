#include "client/profctl/cli/account_print.h"

#include "client/profctl/cli/grid.h"
#include "client/profctl/cli/messages.h"
#include "common/redact.h"

#include <stdio.h>

enum {
    MOST_JOBS = 3,
    MOST_FUNCTIONS = 5,
    MOST_LINES = PART_END + MOST_FUNCTIONS,
    TENTHS = 1000, /* of a per cent, in the whole */
};

struct shown {
    struct account_line lines[MOST_LINES];
    int64_t tenths[MOST_LINES];
    size_t count;
};

/* The smaller functions become one last line, which has no frame. */
static void choose_lines(struct shown *shown, const struct job_account *job)
{
    struct account_line rest = {PART_USER_CODE};
    size_t functions = 0;
    for (const struct account_line *line = job->lines; line < job->lines + job->count; line++) {
        bool is_small = line->frame.function.size == 0 || 100 * line->time < job->time;
        if (line->part != PART_USER_CODE || (!is_small && functions++ < MOST_FUNCTIONS)) {
            shown->lines[shown->count++] = *line;
            continue;
        }
        rest.time += line->time;
        rest.steady += line->steady;
    }
    if (rest.time > 0)
        shown->lines[shown->count++] = rest;
}

/* Each share is the step between two rounded running sums, so that they add up to 100.0%. */
static void round_shares(struct shown *shown, int64_t whole)
{
    double sum = 0;
    int64_t rounded = 0;
    for (size_t index = 0; index < shown->count; index++) {
        sum += (double)shown->lines[index].time;
        int64_t next = (int64_t)(TENTHS * sum / (double)MAX(whole, 1) + 0.5);
        shown->tenths[index] = next - rounded;
        rounded = next;
    }
}

static void print_heading(const struct job_account *job, struct sql *sql)
{
    const struct ledger *first = job->ledgers;
    SQL_ROWS row =
        SQL_QUERY(sql, "SELECT profd_redact(name, ?) FROM main.processes WHERE process_id = ?",
                  sql_int(FORM_TEXT), sql_int(first->process_id));
    AUTO_BUFFER text = {0};
    buffer_printf(&text, "%s of %s", format_duration(job->time).text,
                  sql_next(sql, row) ? sql_column_text(row, 0).data : "a process");
    if (job->rank_count > 1)
        buffer_printf(&text, ", the mean of %zu ranks", job->rank_count);
    else if (first->rank != NO_LABEL)
        buffer_printf(&text, ", rank %lld", (long long)first->rank);
    else if (first->pid != NO_LABEL)
        buffer_printf(&text, " (pid %lld)", (long long)first->pid);
    if (first->last_step != NO_LABEL)
        buffer_printf(&text, ", steps %lld..%lld", (long long)first->first_step,
                      (long long)first->last_step);
    if (first->period > 0)
        buffer_printf(&text, ", from a sample each %s", format_duration(first->period).text);
    else
        buffer_append_string(&text, ", from spans");
    print_labelled("Time: ", buffer_text(&text));
}

static void add_row(struct grid *grid, const struct job_account *job,
                    const struct account_line *line, int64_t tenths)
{
    struct short_text share;
    snprintf(share.text, sizeof share.text, "%.1f%%", (double)tenths / 10);
    AUTO_BUFFER place = {0};
    if (line->frame.function.size > 0 && line->part != PART_WAITING_FOR_CPU)
        buffer_append(&place, line->frame.function.data, line->frame.function.size);
    if (place.size > 0 && line->frame.file.size > 0) {
        buffer_append_string(&place, " (");
        function_describe_place(&place, &line->frame);
        buffer_append_byte(&place, ')');
    }
    bool is_function = line->part == PART_USER_CODE && place.size > 0;
    bool is_steady = line->steady > 0 && job->steady_count > 0;
    struct cell cells[] = {
        cell_string(share.text), cell_number(CELL_DURATION, line->time),
        cell_number(is_steady ? CELL_DURATION : CELL_NULL,
                    is_steady ? (int64_t)((double)line->steady / job->steady_count) : 0),
        cell_string(is_function ? "your code" : part_title(line->part)),
        cell_text(buffer_text(&place))};
    grid_add_row(grid, LINE_PLAIN, cells);
}

static void print_job(const struct job_account *job, struct sql *sql)
{
    static const struct grid_column columns[] = {
        {"share"}, {"time"}, {"a step"}, {"part", 0, 1}, {"most in", 0, 1}};
    struct shown shown = {0};
    choose_lines(&shown, job);
    round_shares(&shown, job->time);
    print_heading(job, sql);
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
