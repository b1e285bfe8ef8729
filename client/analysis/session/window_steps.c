/* Turns a range of step numbers into a range of time. */
#include "client/analysis/session/window.h"

#include <inttypes.h>

enum {
    CANDIDATES_TO_LIST = 10,
    MOST_PIDS = 16,
};

/* Equal numbers stand for equal things. */
struct origin {
    int64_t launch;
    int64_t job_key;
    int64_t command;
};

/* One process's way through the range, with the step numbers rising. */
struct pass {
    int64_t process_id;
    int64_t pid;
    int job;
    int64_t first;
    int64_t last;
    int64_t from;
    int64_t to;
    struct origin origin;
    bool is_listed;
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
    int64_t number = sqlite3_column_int64(row, 3);
    struct pass step = {sqlite3_column_int64(row, 0),
                        sqlite3_column_int64(row, 1),
                        string_table_intern(&passes->jobs, sql_column_text(row, 2)),
                        number,
                        number,
                        sqlite3_column_int64(row, 4),
                        sqlite3_column_int64(row, 5)};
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
                  "SELECT process_id, pid, job, step, ts, ts + dur FROM main.steps"
                  " WHERE step BETWEEN ?1 AND ?2 AND ts < ?4 AND (ts >= ?3 OR ts + dur > ?3)"
                  " ORDER BY process_id, ts",
                  sql_int(first), sql_int(last), sql_int(selection->from), sql_int(selection->to)) {
        if (selection_has_process(selection, sqlite3_column_int64(rows, 0)))
            add_step(reader, passes, rows);
    }
}

static void find_origins(struct sql *sql, struct passes *passes)
{
    CLEANUP(hash_map_free) struct hash_map origins = HASH_MAP_OF(struct origin);
    SQL_FOR_EACH (row, sql,
                  "SELECT process_id, launch, dense_rank() OVER (ORDER BY job_key),"
                  " dense_rank() OVER (ORDER BY command) FROM process_launches"
                  " JOIN main.processes USING (process_id) WHERE is_loop") {
        struct origin *origin = hash_map_put(&origins, MAP_KEY(sqlite3_column_int64(row, 0), 0));
        if (sql_check_memory(sql, origin))
            *origin = (struct origin){sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2),
                                      sqlite3_column_int64(row, 3)};
    }
    for (struct pass *pass = passes->items; pass < passes->items + passes->count; pass++) {
        const struct origin *origin = hash_map_get(&origins, MAP_KEY(pass->process_id, 0));
        pass->origin = origin ? *origin : pass->origin;
    }
}

static bool share_time(const struct pass *a, const struct pass *b)
{
    return a->from < b->to && b->from < a->to;
}

/* Ranks go through the same steps together, as do a job's copies of one program that work side by
 * side. */
static bool is_repeat(const struct pass *a, const struct pass *b)
{
    if (a->origin.launch == b->origin.launch)
        return a->process_id == b->process_id;
    bool share_numbers = a->first <= b->last && b->first <= a->last;
    return a->origin.job_key != b->origin.job_key ||
           (share_numbers && (!share_time(a, b) || a->origin.command != b->origin.command));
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

static void widen(struct pass *all, const struct pass *pass)
{
    all->first = MIN(all->first, pass->first);
    all->last = MAX(all->last, pass->last);
    all->from = MIN(all->from, pass->from);
    all->to = MAX(all->to, pass->to);
}

static struct pass union_of(const struct passes *passes)
{
    struct pass all = passes->items[0];
    for (const struct pass *pass = passes->items; pass < passes->items + passes->count; pass++)
        widen(&all, pass);
    return all;
}

/* With the ranks that went with it. */
static void report_candidate(struct passes *passes, struct pass *first, struct notices *notices)
{
    struct pass all = *first;
    AUTO_BUFFER pids = {0};
    size_t count = 0;
    for (struct pass *pass = first; pass < passes->items + passes->count; pass++) {
        if (pass != first && (pass->is_listed || pass->origin.launch != first->origin.launch ||
                              !share_time(pass, first)))
            continue;
        pass->is_listed = true;
        widen(&all, pass);
        buffer_printf(&pids, "%s%" PRId64, count++ == 0 ? " --pid " : ",", pass->pid);
    }
    struct text job = string_table_get(&passes->jobs, (size_t)first->job);
    NOTICE_MORE(notices, "steps %" PRId64 "..%" PRId64 ":%s%.*s%s --from %s --to %s", all.first,
                all.last, job.size ? " --job " : "", (int)job.size, job.data,
                count <= MOST_PIDS ? buffer_string(&pids) : "", format_ts(all.from).text,
                format_ts(all.to).text);
}

static int report_candidates(struct passes *passes, struct notices *notices)
{
    NOTICE(
        notices,
        "those steps occur more than once; choose with --job or --pid, or with --from and --to:");
    size_t listed = 0;
    size_t more = 0;
    for (struct pass *pass = passes->items; pass < passes->items + passes->count; pass++) {
        if (!pass->is_listed && listed++ < CANDIDATES_TO_LIST)
            report_candidate(passes, pass, notices);
        more += !pass->is_listed;
    }
    if (more > 0)
        NOTICE_MORE(notices, "and %zu more; the `steps` table has them all", more);
    return -ENOTUNIQ;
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
    if (passes.count > 1)
        find_origins(&reader->sql, &passes);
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
