/* What each rank ran with: its libraries, versions, GPUs, threads, environment and command. */
#include "client/analysis/diff/stages.h"

#include "client/analysis/diff/library_name.h"
#include "schema/rows/row_conditions.h"

#include <math.h>
#include <stdio.h>

static int compare_facts(const void *first, const void *second)
{
    const struct fact *a = first;
    const struct fact *b = second;
    return a->key != b->key ? COMPARE(a->key, b->key) : COMPARE(a->value, b->value);
}

static void drop_repeats(struct rank *rank)
{
    ARRAY_SORT(rank->facts, rank->fact_count, compare_facts);
    size_t kept = MIN(rank->fact_count, 1);
    for (size_t index = 1; index < rank->fact_count; index++) {
        if (compare_facts(&rank->facts[index], &rank->facts[kept - 1]) != 0)
            rank->facts[kept++] = rank->facts[index];
    }
    rank->fact_count = kept;
}

/* A rank's workers repeat nearly all of its facts, so those are dropped before more room is made.
 */
static void add_fact(struct diff *diff, struct rank *rank, enum diff_section section,
                     struct text name, struct text value)
{
    struct fact fact = {diff_key(diff, (struct key){section, text_of(""), name}),
                        string_table_intern(&diff->values, value)};
    bool is_full = rank->fact_count == rank->fact_capacity;
    if (is_full)
        drop_repeats(rank);
    size_t needed = rank->fact_count + 1 + (is_full ? rank->fact_count / 2 : 0);
    if (diff_check_memory(diff, fact.key >= 0 && fact.value >= 0 &&
                                    ARRAY_RESERVE(rank->facts, rank->fact_capacity, needed)))
        rank->facts[rank->fact_count++] = fact;
    rank->recorded |= 1U << section;
}

/* A library's value is its path, a NUL and its build id. */
static void add_library(struct diff *diff, struct rank *rank, struct text path,
                        struct text build_id)
{
    AUTO_BUFFER value = {0};
    buffer_append(&value, path.data, strlen(path.data) + 1);
    buffer_append(&value, build_id.data, build_id.size);
    if (diff_check_memory(diff, !value.failed))
        add_fact(diff, rank, SECTION_LIBRARY, library_name(path.data), buffer_text(&value));
}

/* They are listed as "numpy==2.1.0 scipy==1.14.1". */
static void add_packages(struct diff *diff, struct rank *rank, const char *list)
{
    for (size_t size = 0; *list; list += size + (list[size] == ' ')) {
        size = strcspn(list, " ");
        const char *equals = memmem(list, size, "==", 2);
        if (equals)
            add_fact(diff, rank, SECTION_VERSION, (struct text){list, (size_t)(equals - list)},
                     (struct text){equals + 2, (size_t)(list + size - equals - 2)});
    }
}

/* Each row has a process, a name and a value. One without a name says only that the section was
 * recorded. */
static void add_rows(struct diff *diff, struct diff_side *side, enum diff_section section,
                     sqlite3_stmt *query)
{
    SQL_ROWS rows = query;
    while (sql_next(side_sql(side), rows)) {
        struct rank *rank = side_rank_of(side, sqlite3_column_int64(rows, 0));
        struct text name = sql_column_text(rows, 1);
        struct text value = sql_column_text(rows, 2);
        if (!rank)
            continue;
        if (name.size == 0)
            rank->recorded |= 1U << section;
        else if (section == SECTION_LIBRARY)
            add_library(diff, rank, name, value);
        else if (section == SECTION_VERSION && text_equal(name, text_of("packages")))
            add_packages(diff, rank, value.data);
        else if (section == SECTION_VERSION && text_equal(name, text_of("gpu_driver")))
            add_fact(diff, rank, SECTION_DRIVER, name, value);
        else
            add_fact(diff, rank, section, name, value);
    }
}

/* ---- Threads ---- */

struct lifetime_counts {
    int64_t lasting;
    int64_t brief;
};

static void add_number(struct diff *diff, struct rank *rank, const char *name, double number)
{
    char text[32];
    snprintf(text, sizeof text, "%.0f", number);
    add_fact(diff, rank, SECTION_THREADS, text_of(name), text_of(text));
}

static double to_one_digit(double number)
{
    double unit = pow(10, floor(log10(fmax(number, 1))));
    return round(number / unit) * unit;
}

/* A count at one moment would differ by chance, so those count that live for most of the time.
 * Each row has a process, a start and an end. */
static void add_counts(struct diff *diff, struct diff_side *side, const char *lasting_name,
                       const char *brief_name, sqlite3_stmt *query)
{
    SQL_ROWS rows = query;
    AUTO_FREE struct lifetime_counts *counts = calloc(side->rank_count, sizeof *counts);
    if (!diff_check_memory(diff, counts))
        return;
    while (sql_next(side_sql(side), rows)) {
        const struct rank *rank = side_rank_of(side, sqlite3_column_int64(rows, 0));
        if (!rank)
            continue;
        int64_t from = MAX(sqlite3_column_int64(rows, 1), rank->extent.from);
        int64_t to = MIN(sqlite3_column_int64(rows, 2), rank->extent.to);
        bool is_lasting = to >= from && to - from >= (rank->extent.to - rank->extent.from) / 2;
        counts[rank - side->ranks].lasting += is_lasting;
        counts[rank - side->ranks].brief += !is_lasting && to >= from;
    }
    for (size_t index = 0; index < side->rank_count; index++) {
        struct rank *rank = &side->ranks[index];
        add_number(diff, rank, lasting_name, (double)counts[index].lasting);
        if (diff->is_by_step && rank->step_count > 0)
            add_number(diff, rank, brief_name,
                       to_one_digit((double)counts[index].brief / (double)rank->step_count));
    }
}

/* ---- All ---- */

void side_find_facts(struct diff *diff, struct diff_side *side)
{
    struct sql *sql = side_sql(side);
    add_rows(diff, side, SECTION_LIBRARY,
             SQL_QUERY(sql, "SELECT process_id, path, build_id FROM modules"));
    add_rows(diff, side, SECTION_VERSION,
             SQL_QUERY(sql, "SELECT process_id, name, version FROM process_versions"));
    add_rows(diff, side, SECTION_ENVIRONMENT,
             SQL_QUERY(sql,
                       "SELECT process_id, key, value FROM processes LEFT JOIN json_each(iif("
                       "json_valid(environment), environment, '{}')) WHERE environment NOTNULL"));
    add_rows(diff, side, SECTION_GPU,
             SQL_QUERY(sql, "SELECT process_id, 'GPUs', model FROM process_gpus"));
    /* A worker's command has the numbers of its pipes, so only a rank's topmost processes count. */
    add_rows(diff, side, SECTION_COMMAND,
             SQL_QUERY(sql,
                       "SELECT process_id, 'command', command FROM processes WHERE command <> ''"
                       " AND json_array(host, rank, ppid) NOT IN"
                       " (SELECT json_array(host, rank, pid) FROM main.processes)"));
    add_counts(diff, side, "processes", "brief processes for each step",
               SQL_QUERY(sql, "SELECT process_id, start_ts, coalesce(end_ts, ?) FROM processes",
                         sql_int(INT64_MAX)));
    add_counts(
        diff, side, "threads", "brief threads for each step",
        SQL_QUERY(sql,
                  "SELECT process_id, thread.start_ts,"
                  " coalesce(thread.end_ts, process.end_ts, ?) FROM main.threads AS thread"
                  " JOIN main.processes AS process USING (process_id) WHERE NOT " IS_ONLY_SEEN,
                  sql_int(INT64_MAX)));
    for (size_t index = 0; index < side->rank_count; index++)
        drop_repeats(&side->ranks[index]);
}
