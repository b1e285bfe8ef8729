/* Turns a range of step numbers into a range of time. */
#include "client/analysis/session/window.h"

#include <inttypes.h>

enum {
    CANDIDATES_TO_LIST = 10
};

/* One process's way through the range, with the step numbers rising. */
struct pass {
    int64_t process_id;
    int64_t pid;
    int64_t rank;
    int job;
    int64_t first;
    int64_t last;
    int64_t from;
    int64_t to;
};

struct passes {
    struct pass *items;
    size_t count;
    size_t capacity;
    struct string_table jobs;
};

static void passes_free(struct passes *passes)
{
    free(passes->items);
    string_table_free(&passes->jobs);
}

static void add_step(struct reader *reader, struct passes *passes, sqlite3_stmt *row)
{
    int64_t number = sqlite3_column_int64(row, 4);
    struct pass step = {sqlite3_column_int64(row, 0),
                        sqlite3_column_int64(row, 1),
                        label_in_column(row, 2),
                        string_table_intern(&passes->jobs, sql_column_text(row, 3)),
                        number,
                        number,
                        sqlite3_column_int64(row, 5),
                        sqlite3_column_int64(row, 6)};
    struct pass *latest = passes->count > 0 ? &passes->items[passes->count - 1] : NULL;
    if (latest && latest->process_id == step.process_id && latest->last < number) {
        latest->last = number;
        latest->to = step.to;
    } else {
        sql_check_memory(&reader->sql, step.job >= 0 && ARRAY_PUSH(passes->items, passes->capacity,
                                                                   passes->count, step));
    }
}

static void find_passes(struct reader *reader, const struct selection *selection, int64_t first,
                        int64_t last, struct passes *passes)
{
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id, pid, rank, job, step, ts, ts + dur FROM main.steps"
                  " WHERE step BETWEEN ?1 AND ?2 AND ts < ?4 AND (ts >= ?3 OR ts + dur > ?3)"
                  " ORDER BY process_id, ts",
                  sql_int(first), sql_int(last), sql_int(selection->from), sql_int(selection->to)) {
        if (selection_has_process(selection, sqlite3_column_int64(rows, 0)))
            add_step(reader, passes, rows);
    }
}

/* Ranks of a job, and processes that work side by side, go through the same steps together. */
static bool is_repeat(const struct pass *a, const struct pass *b)
{
    bool share_numbers = a->first <= b->last && b->first <= a->last;
    bool share_time = a->from < b->to && b->from < a->to;
    return a->process_id == b->process_id || (share_numbers && a->rank == b->rank && !share_time);
}

static bool is_ambiguous(const struct passes *passes)
{
    for (size_t later = 1; later < passes->count; later++) {
        for (size_t earlier = 0; earlier < later; earlier++) {
            if (is_repeat(&passes->items[earlier], &passes->items[later]))
                return true;
        }
    }
    return passes->jobs.count > 1;
}

static int report_candidates(const struct passes *passes, struct notices *notices)
{
    NOTICE(
        notices,
        "those steps occur more than once; choose with --job or --pid, or with --from and --to:");
    for (size_t index = 0; index < MIN(passes->count, CANDIDATES_TO_LIST); index++) {
        const struct pass *pass = &passes->items[index];
        struct text job = string_table_get(&passes->jobs, (size_t)pass->job);
        NOTICE_MORE(
            notices, "steps %" PRId64 "..%" PRId64 ": %s%.*s%s--pid %" PRId64 " --from %s --to %s",
            pass->first, pass->last, job.size ? "--job " : "", (int)job.size, job.data,
            job.size ? " " : "", pass->pid, format_ts(pass->from).text, format_ts(pass->to).text);
    }
    if (passes->count > CANDIDATES_TO_LIST)
        NOTICE_MORE(notices, "and %zu more; the `steps` table has them all",
                    passes->count - CANDIDATES_TO_LIST);
    return -ENOTUNIQ;
}

static struct pass union_of(const struct passes *passes)
{
    struct pass all = passes->items[0];
    for (const struct pass *pass = passes->items; pass < passes->items + passes->count; pass++) {
        all.first = MIN(all.first, pass->first);
        all.last = MAX(all.last, pass->last);
        all.from = MIN(all.from, pass->from);
        all.to = MAX(all.to, pass->to);
    }
    return all;
}

static int report_no_steps(struct reader *reader, const struct selection *selection,
                           struct notices *notices)
{
    CLEANUP(passes_free) struct passes others = {0};
    find_passes(reader, selection, INT64_MIN, INT64_MAX, &others);
    if (others.count == 0)
        return FAIL_WITH_NOTICE(
            notices, -ENOENT,
            "there are no steps here; a program marks them with profd_step(number)");
    struct pass all = union_of(&others);
    return FAIL_WITH_NOTICE(notices, -ENOENT,
                            "none of those steps was recorded; the steps here are %" PRId64
                            "..%" PRId64,
                            all.first, all.last);
}

int window_find_steps(struct reader *reader, const struct selection *selection, int64_t first,
                      int64_t last, struct time_range *range, struct notices *notices)
{
    *range = (struct time_range){selection->from, selection->to};
    CLEANUP(passes_free) struct passes passes = {0};
    find_passes(reader, selection, first, last, &passes);
    if (reader->sql.error)
        return 0;
    if (passes.count == 0)
        return report_no_steps(reader, selection, notices);
    if (is_ambiguous(&passes))
        return report_candidates(&passes, notices);
    struct pass all = union_of(&passes);
    if ((first != INT64_MIN && first < all.first) || (last != INT64_MAX && last > all.last))
        NOTICE(notices, "of those steps, only %" PRId64 "..%" PRId64 " were recorded", all.first,
               all.last);
    range->from = MAX(range->from, all.from);
    range->to = CLAMP(all.to, range->from, range->to);
    return 0;
}
