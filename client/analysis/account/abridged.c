/* A job's account as people are shown it, in the terminal and in the report. */
#include "client/analysis/account/account.h"
#include "client/analysis/stats/functions.h"
#include "common/redact.h"

enum {
    TENTHS = 1000 /* of a per cent, in the whole */
};

/* The smaller functions become one last line, which has no frame. */
static void choose_lines(struct abridged_account *shown, const struct job_account *job)
{
    struct account_line rest = {PART_USER_CODE};
    size_t functions = 0;
    for (const struct account_line *line = job->lines; line < job->lines + job->count; line++) {
        bool is_small = line->frame.function.size == 0 || 100 * line->time < job->time;
        if (line->part != PART_USER_CODE || (!is_small && functions++ < ACCOUNT_MOST_FUNCTIONS)) {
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
static void round_shares(struct abridged_account *shown, int64_t whole)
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

struct abridged_account job_account_abridge(const struct job_account *job)
{
    struct abridged_account shown = {0};
    choose_lines(&shown, job);
    round_shares(&shown, job->time);
    return shown;
}

void job_account_describe(struct buffer *text, const struct job_account *job, struct sql *sql)
{
    const struct ledger *first = job->ledgers;
    SQL_ROWS row =
        SQL_QUERY(sql, "SELECT profd_redact(name, ?) FROM main.processes WHERE process_id = ?",
                  sql_int(FORM_TEXT), sql_int(first->process_id));
    buffer_printf(text, "%s of %s", format_duration(job->time).text,
                  sql_next(sql, row) ? sql_column_text(row, 0).data : "a process");
    if (job->rank_count > 1)
        buffer_printf(text, ", the mean of %zu ranks", job->rank_count);
    else if (first->rank != NO_LABEL)
        buffer_printf(text, ", rank %lld", (long long)first->rank);
    else if (first->pid != NO_LABEL)
        buffer_printf(text, " (pid %lld)", (long long)first->pid);
    if (first->last_step != NO_LABEL)
        buffer_printf(text, ", steps %lld..%lld", (long long)first->first_step,
                      (long long)first->last_step);
    if (first->period > 0)
        buffer_printf(text, ", from a sample each %s", format_duration(first->period).text);
    else
        buffer_append_string(text, ", from spans");
}

const char *account_line_title(const struct account_line *line)
{
    bool is_function = line->part == PART_USER_CODE && line->frame.function.size > 0;
    return is_function ? "your code" : part_title(line->part);
}

void account_line_describe_place(struct buffer *text, const struct account_line *line)
{
    if (line->frame.function.size == 0 || line->part == PART_WAITING_FOR_CPU)
        return;
    buffer_append(text, line->frame.function.data, line->frame.function.size);
    if (line->frame.file.size == 0)
        return;
    buffer_append_string(text, " (");
    function_describe_place(text, &line->frame);
    buffer_append_byte(text, ')');
}
