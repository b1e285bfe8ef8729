/* More busy threads than cores. A thread is busy while it runs or waits for a CPU, as the daemon's
 * samples tell. The processes of a host that may use the same CPUs are judged together. */
#include "client/analysis/doctor/counter_pass.h"
#include "client/analysis/doctor/process_checks.h"

#include <inttypes.h>

enum {
    SLICES = 128
};

#define LEAST_SLICE (250 * MILLISECOND)
#define LEAST_TIME (1500 * MILLISECOND)

/* The first two are rates. */
enum counter {
    RUNNING,
    WAITING,
    CPUS,
    FIRST_CPU,
    COUNTERS,
};

static const char *const counter_names[COUNTERS] = {"cpu %", "cpu wait %", "cpus allowed",
                                                    "first cpu allowed"};

/* How many threads did each, on average, in each slice of the window. */
struct load {
    float threads[CPUS][SLICES];
};

struct process {
    struct load load;
    double values[COUNTERS];
    int64_t since[CPUS];
};

struct core_pool {
    struct load load;
    int64_t cpus;
    int64_t busy_processes;
    int64_t busiest_id;
    double most_work;
};

struct survey {
    struct reader *reader;
    int64_t slice;
    int64_t name_ids[COUNTERS];
    struct hash_map processes;
    struct hash_map pools; /* by host and CPUs */
};

/* ---- Adding up ---- */

static void hold_until(const struct survey *survey, struct process *process, enum counter rate,
                       int64_t until)
{
    int64_t start = survey->reader->selection.from;
    int64_t end = MIN(until, survey->reader->selection.to) - start;
    for (int64_t at = MAX(process->since[rate], start) - start; process->since[rate] && at < end;) {
        int64_t slice = at / survey->slice;
        int64_t next = MIN((slice + 1) * survey->slice, end);
        process->load.threads[rate][slice] +=
            (float)(process->values[rate] / 100 * (double)(next - at) / (double)survey->slice);
        at = next;
    }
    process->since[rate] = MAX(process->since[rate], until);
}

static void take_sample(void *context, const struct counter_sample *sample)
{
    struct survey *survey = context;
    struct process *process = hash_map_put(&survey->processes, MAP_KEY(sample->process_id, 0));
    sql_check_memory(&survey->reader->sql, process);
    for (enum counter counter = RUNNING; process && counter < COUNTERS; counter++) {
        if (survey->name_ids[counter] != sample->name_id)
            continue;
        if (counter < CPUS)
            hold_until(survey, process, counter, sample->ts);
        process->values[counter] = CLAMP(sample->value, 0, 1e9);
    }
}

static void join_pool(struct survey *survey, const struct process *process, int64_t process_id,
                      int host)
{
    int64_t cpus = (int64_t)process->values[CPUS];
    struct core_pool *pool = hash_map_put(
        &survey->pools, MAP_KEY(host, cpus << 32 | (int64_t)process->values[FIRST_CPU]));
    if (!sql_check_memory(&survey->reader->sql, pool))
        return;
    double work = 0;
    bool was_busy = false;
    for (size_t slice = 0; slice < SLICES; slice++) {
        float running = process->load.threads[RUNNING][slice];
        float waiting = process->load.threads[WAITING][slice];
        pool->load.threads[RUNNING][slice] += running;
        pool->load.threads[WAITING][slice] += waiting;
        work += running + waiting;
        was_busy |= running + waiting >= 0.25;
    }
    pool->cpus = cpus;
    pool->busy_processes += was_busy;
    pool->busiest_id = work > pool->most_work ? process_id : pool->busiest_id;
    pool->most_work = MAX(pool->most_work, work);
}

static void fill_pools(struct survey *survey)
{
    struct sql *sql = &survey->reader->sql;
    CLEANUP(string_table_free) struct string_table hosts = {0};
    /* Overlapping sessions of one host each have their own copy of a process. */
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT process_id, last_ts, json_array(host, session)"
                                   " FROM processes");
    while (sql_next(sql, rows)) {
        struct process *process = hash_map_get(&survey->processes, MAP_KEY(integer_at(rows, 0), 0));
        if (!process || process->values[CPUS] < 1)
            continue;
        hold_until(survey, process, RUNNING, integer_at(rows, 1));
        hold_until(survey, process, WAITING, integer_at(rows, 1));
        join_pool(survey, process, integer_at(rows, 0),
                  string_table_intern(&hosts, sql_column_text(rows, 2)));
    }
}

/* ---- Judging ---- */

/* Sums over the slices in which a pool was crowded. */
struct crowding {
    const struct core_pool *pool;
    int64_t slices;
    int64_t worst_slice;
    double running;
    double waiting;
};

/* Containers with equal quotas look like one pool, but then their threads do not wait. */
static struct crowding crowding_of(const struct survey *survey, const struct core_pool *pool)
{
    struct crowding crowding = {pool};
    const float *waits = pool->load.threads[WAITING];
    double cpus = (double)pool->cpus;
    int64_t active_slices = 0;
    for (int64_t slice = 0; slice < SLICES; slice++) {
        double running = pool->load.threads[RUNNING][slice];
        double busy = running + waits[slice];
        active_slices += busy >= 0.25;
        if (busy < MAX(1.5 * cpus, cpus + 0.9) || waits[slice] < running / 2)
            continue;
        if (crowding.slices++ == 0 || waits[slice] > waits[crowding.worst_slice])
            crowding.worst_slice = slice;
        crowding.running += running;
        crowding.waiting += waits[slice];
    }
    bool lasts =
        crowding.slices * survey->slice >= LEAST_TIME && crowding.slices * 10 >= active_slices;
    return lasts ? crowding : (struct crowding){0};
}

static void add_thread_settings(struct finding *finding, struct sql *sql, int64_t process_id)
{
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT key AS name, value FROM main.processes, json_each(iif("
                              "json_valid(environment), environment, '{}')) WHERE process_id = ?"
                              " AND key GLOB '*THREADS' LIMIT 8",
                              sql_int(process_id));
    finding_add_rows(finding, "environment", sql, rows);
}

static void add_finding(struct view *view, struct findings *findings, const struct survey *survey,
                        const struct crowding *worst, int64_t pool_count)
{
    const struct core_pool *pool = worst->pool;
    struct finding *finding = findings_add(findings, "oversubscription");
    int64_t dur = worst->slices * survey->slice;
    int64_t from = view->session.reader.selection.from + worst->worst_slice * survey->slice;
    double busy = (worst->running + worst->waiting) / (double)worst->slices;
    double share = worst->waiting / (worst->running + worst->waiting);
    int64_t processes = MAX(pool->busy_processes, 1);
    finding->cost = (int64_t)((double)dur * share);
    finding->window = (struct time_range){from - SECOND, from + 4 * SECOND};
    finding_name_process(finding, view, pool->busiest_id, processes);
    buffer_printf(&finding->summary,
                  " kept %.1f threads busy on %" PRId64 " core%s for %s, and they spent %.0f%% of"
                  " that time waiting for one",
                  busy, pool->cpus, pool->cpus > 1 ? "s" : "", format_duration(dur).text,
                  100 * share);
    if (pool_count > 1)
        buffer_printf(&finding->summary, "; %" PRId64 " sets of cores were crowded", pool_count);
    buffer_printf(&finding->advice,
                  "set OMP_NUM_THREADS=%" PRId64 ", and MKL_NUM_THREADS and OPENBLAS_NUM_THREADS "
                  "alike; or start fewer workers, or give the job more cores",
                  MAX(pool->cpus / processes, 1));
    finding_add_cell(finding, "cores", cell_number(CELL_COUNT, pool->cpus));
    finding_add_cell(finding, "busy_threads", cell_number(CELL_COUNT, (int64_t)(busy + 0.5)));
    finding_add_cell(finding, "waiting_percent",
                     cell_number(CELL_INTEGER, (int64_t)(100 * share + 0.5)));
    finding_add_cell(finding, "dur", cell_number(CELL_DURATION, dur));
    finding_add_cell(finding, "crowded_core_sets", cell_number(CELL_COUNT, pool_count));
    add_thread_settings(finding, &view->session.reader.sql, pool->busiest_id);
}

static void judge_pools(struct view *view, struct findings *findings, const struct survey *survey)
{
    struct crowding worst = {0};
    int64_t count = 0;
    size_t position = 0;
    for (const struct core_pool *pool; (pool = hash_map_next(&survey->pools, &position, NULL));) {
        struct crowding crowding = crowding_of(survey, pool);
        count += crowding.pool != NULL;
        if (crowding.waiting > worst.waiting)
            worst = crowding;
    }
    if (worst.pool)
        add_finding(view, findings, survey, &worst, count);
}

void check_oversubscription(struct view *view, struct findings *findings)
{
    struct reader *reader = &view->session.reader;
    int64_t dur = reader->selection.to - reader->selection.from;
    struct survey survey = {reader, MAX(dur / SLICES + 1, LEAST_SLICE),
                            .processes = HASH_MAP_OF(struct process),
                            .pools = HASH_MAP_OF(struct core_pool)};
    int64_t *ids = survey.name_ids;
    for (enum counter counter = RUNNING; counter < COUNTERS; counter++)
        ids[counter] = SQL_INT(&reader->sql, 0,
                               "SELECT name_id FROM main.names WHERE name = ?"
                               " AND category = 'profd.process'",
                               sql_string(counter_names[counter]));
    if (ids[WAITING] == 0)
        return;
    SQL_ROWS names = SQL_QUERY(&reader->sql, "VALUES (?), (?), (?), (?)", sql_int(ids[RUNNING]),
                               sql_int(ids[WAITING]), sql_int(ids[CPUS]), sql_int(ids[FIRST_CPU]));
    counters_visit(reader, names, take_sample, &survey);
    fill_pools(&survey);
    judge_pools(view, findings, &survey);
    hash_map_free(&survey.processes);
    hash_map_free(&survey.pools);
}
