/* Where each job's time went, as the doctor prints it. */
#include "client/web/report/parts.h"

enum {
    MOST_JOBS = 8
};

static void add_line(struct buffer *data, const struct job_account *job,
                     const struct account_line *line, int64_t tenths)
{
    AUTO_BUFFER place = {0};
    account_line_describe_place(&place, line);
    data->failed |= place.failed;
    data_open(data, NULL, '{');
    data_text(data, "part", text_of(account_line_title(line)), MOST_LABEL_SIZE);
    data_text(data, "place", buffer_text(&place), MOST_NAME_SIZE);
    data_integer(data, "tenths", tenths);
    data_integer(data, "time", line->time);
    if (line->steady > 0 && job->steady_count > 0)
        data_integer(data, "step", (int64_t)((double)line->steady / job->steady_count));
    data_close(data, '}');
}

static void add_job(struct report *report, const struct job_account *job)
{
    struct buffer *data = &report->data;
    struct abridged_account shown = job_account_abridge(job);
    AUTO_BUFFER title = {0};
    job_account_describe(&title, job, &report->reader->sql);
    data->failed |= title.failed;
    data_open(data, NULL, '{');
    data_text(data, "title", buffer_text(&title), MOST_NAME_SIZE);
    data_open(data, "lines", '[');
    for (size_t index = 0; index < shown.count; index++) {
        if (shown.tenths[index] > 0)
            add_line(data, job, &shown.lines[index], shown.tenths[index]);
    }
    data_close(data, ']');
    data_close(data, '}');
}

void report_add_account(struct report *report, const struct account *account)
{
    CLEANUP(job_account_free) struct job_account job = {0};
    int64_t jobs = 0;
    data_open(&report->data, "accounts", '[');
    for (size_t index = 0, ranks; index < account->count; index += ranks) {
        ranks = account_ranks_from(account, &account->ledgers[index]);
        if (jobs++ >= MOST_JOBS)
            continue;
        job_account_sum(&job, account, &account->ledgers[index], ranks);
        add_job(report, &job);
    }
    data_close(&report->data, ']');
    data_integer(&report->data, "accountCount", jobs);
}
