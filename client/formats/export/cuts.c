#include "client/formats/export/cuts.h"

#include "client/analysis/session/step_window.h"
#include "client/profctl/cli/messages.h"

#include <ctype.h>

static bool parse_step_count(const char *text, int64_t *count)
{
    if (!ends_with(text, "steps") && !ends_with(text, "step"))
        return false;
    AUTO_FREE char *number = strndup(text, (size_t)(strstr(text, "step") - text));
    return number && parse_integer(number, count) == 0;
}

/* Durations come before sizes, so that 10m is minutes and 10M is mebibytes. */
int split_parse(const struct arguments *arguments, struct split *split)
{
    const char *text = option_value(arguments, OPTION_SPLIT);
    bool has_unit = isalpha((unsigned char)text[strlen(text) - 1]);
    int64_t amount = 0;
    if (parse_step_count(text, &amount))
        *split = (struct split){SPLIT_BY_STEPS, amount};
    else if (parse_duration(text, &amount) == 0)
        *split = (struct split){SPLIT_BY_TIME, amount};
    else if (parse_size(text, &amount) == 0)
        *split = (struct split){SPLIT_BY_SIZE, amount};
    if (has_unit && amount > 0)
        return 0;
    return SAY_USAGE("--split '%s' does not say how much goes into a file; give a time, steps or a "
                     "size, such as 10s, 100steps or 200M",
                     text);
}

/* ---- By time and by steps ---- */

/* False once there are too many. */
static bool add_cut(struct reader *reader, struct cuts *cuts, int64_t end)
{
    if (!ARRAY_RESERVE(cuts->ends, cuts->capacity, cuts->count + 1))
        return sql_check_memory(&reader->sql, false);
    cuts->ends[cuts->count++] = end;
    return cuts->count < SERIES_MOST_FILES;
}

static void cut_by_time(struct reader *reader, int64_t duration, struct cuts *cuts)
{
    int64_t end = saturating_add(reader->selection.from, duration);
    while (end < reader->selection.to && add_cut(reader, cuts, end))
        end = saturating_add(end, duration);
}

/* A step begins when the first process reaches it, so one that began before the window is not
 * counted. */
static void cut_by_steps(struct reader *reader, int64_t steps_per_file, struct cuts *cuts)
{
    const struct selection *window = &reader->selection;
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT process_id, step, ts FROM main.steps WHERE ts < ?2"
                              " AND (ts >= ?1 OR ts + dur > ?1) ORDER BY ts",
                              sql_int(window->from), sql_int(window->to));
    int64_t highest = INT64_MIN;
    int64_t steps_in_file = 0;
    int64_t file_start = window->from;
    while (sql_next(&reader->sql, rows)) {
        int64_t ts = sqlite3_column_int64(rows, 2);
        if (!selection_has_process(window, sqlite3_column_int64(rows, 0)) ||
            sqlite3_column_int64(rows, 1) <= highest)
            continue;
        highest = sqlite3_column_int64(rows, 1);
        if (steps_in_file >= steps_per_file && ts > file_start) {
            if (!add_cut(reader, cuts, ts))
                return;
            file_start = ts;
            steps_in_file = 0;
        }
        steps_in_file += ts >= window->from;
    }
}

/* As `--steps` does: there must be some, and no number may occur twice. */
static int check_steps(struct reader *reader)
{
    struct selection whole = reader->selection;
    int status = step_window_narrow(reader, INT64_MIN, INT64_MAX);
    reader->selection = whole;
    return status;
}

int cuts_find(struct reader *reader, struct split split, struct cuts *cuts)
{
    if (split.unit == SPLIT_BY_TIME)
        cut_by_time(reader, split.amount, cuts);
    else if (check_steps(reader) == 0)
        cut_by_steps(reader, split.amount, cuts);
    else
        return EXIT_FAILURE;
    if (cuts->count >= SERIES_MOST_FILES)
        return SAY_FAILURE("that would make over %s files; give --split more, or a shorter window",
                           format_count(SERIES_MOST_FILES).text);
    add_cut(reader, cuts, reader->selection.to);
    return 0;
}

void cuts_free(struct cuts *cuts)
{
    free(cuts->ends);
}

/* ---- For cutting by size ---- */

void density_read(struct density *density, struct reader *reader)
{
    SQL_ROWS pin = reader_pin(reader);
    for (enum event_kind kind = EVENT_SPAN; kind < EVENT_KIND_END; kind++)
        plan_make(reader, &reader->selection, kind, &PLAN_EVERYTHING, &density->plans[kind]);
}

void density_free(struct density *density)
{
    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        plan_free(&density->plans[kind]);
}

static double share_before(const struct chunk_ref *chunk, int64_t ts)
{
    if (ts <= chunk->first_ts)
        return 0;
    if (ts > chunk->last_ts)
        return 1;
    return (double)(ts - chunk->first_ts) / (double)(chunk->last_ts - chunk->first_ts);
}

double density_events_before(const struct density *density, int64_t ts)
{
    double events = 0;
    for (const struct plan *plan = density->plans; plan < density->plans + EVENT_KIND_END; plan++) {
        for (size_t index = 0; index < plan->count; index++)
            events += plan->chunks[index].events * share_before(&plan->chunks[index], ts);
    }
    return events;
}

int64_t density_time_of(const struct density *density, double events, int64_t least, int64_t most)
{
    while (least < most) {
        int64_t middle = most - (most - least) / 2;
        if (density_events_before(density, middle) <= events)
            least = middle;
        else
            most = middle - 1;
    }
    return least;
}
