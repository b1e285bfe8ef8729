/* More busy threads than cores. A thread is busy while it runs or waits for a CPU, as the daemon's
 * samples tell. The processes of a host that may use the same CPUs are judged together. */
#include "client/analysis/doctor/counter_scan.h"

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

struct cpu_use {
    struct doctor *doctor;
    int64_t slice;
    int64_t name_ids[COUNTERS];
    struct hash_map processes;
    struct hash_map pools; /* by host and CPUs */
};

/* ---- Adding up ---- */

static void hold_until(const struct cpu_use *use, struct process *process, enum counter rate,
                       int64_t until)
{
    int64_t start = use->doctor->selection->from;
    int64_t end = MIN(until, use->doctor->selection->to) - start;
    for (int64_t at = MAX(process->since[rate], start) - start; process->since[rate] && at < end;) {
        int64_t slice = at / use->slice;
        int64_t next = MIN((slice + 1) * use->slice, end);
        process->load.threads[rate][slice] +=
            (float)(process->values[rate] / 100 * (double)(next - at) / (double)use->slice);
        at = next;
    }
    process->since[rate] = MAX(process->since[rate], until);
}

static void take_sample(void *context, const struct counter_sample *sample)
{
    struct cpu_use *use = context;
    struct process *process = hash_map_put(&use->processes, MAP_KEY(sample->process_id, 0));
    sql_check_memory(use->doctor->sql, process);
    for (enum counter counter = RUNNING; process && counter < COUNTERS; counter++) {
        if (use->name_ids[counter] != sample->name_id)
            continue;
        if (counter < CPUS)
            hold_until(use, process, counter, sample->ts);
        process->values[counter] = CLAMP(sample->value, 0, 1e9);
    }
}

static void join_pool(struct cpu_use *use, const struct process *process, int64_t process_id,
                      int host)
{
    int64_t cpus = (int64_t)process->values[CPUS];
    struct core_pool *pool =
        hash_map_put(&use->pools, MAP_KEY(host, cpus << 32 | (int64_t)process->values[FIRST_CPU]));
    if (!sql_check_memory(use->doctor->sql, pool))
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

static void fill_pools(struct cpu_use *use)
{
    struct sql *sql = use->doctor->sql;
    CLEANUP(string_table_free) struct string_table hosts = {0};
    /* Overlapping sessions of one host each have their own copy of a process. */
    ROWS(rows, sql,
         "SELECT process_id, last_ts, json_array(host, session) AS host"
         " FROM processes");
    while (rows_next(rows)) {
        struct process *process =
            hash_map_get(&use->processes, MAP_KEY(row_int(rows, "process_id"), 0));
        if (!process || process->values[CPUS] < 1)
            continue;
        hold_until(use, process, RUNNING, row_int(rows, "last_ts"));
        hold_until(use, process, WAITING, row_int(rows, "last_ts"));
        join_pool(use, process, row_int(rows, "process_id"),
                  string_table_intern(&hosts, text_of(row_text(rows, "host"))));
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
static struct crowding crowding_of(const struct cpu_use *use, const struct core_pool *pool)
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
        crowding.slices * use->slice >= LEAST_TIME && crowding.slices * 10 >= active_slices;
    return lasts ? crowding : (struct crowding){0};
}

static void add_thread_settings(struct finding *finding, struct sql *sql, int64_t process_id)
{
    ROWS(rows, sql,
         "SELECT key AS name, value FROM main.processes, json_each(iif("
         "json_valid(environment), environment, '{}')) WHERE process_id = ?"
         " AND key GLOB '*THREADS' LIMIT 8",
         sql_int(process_id));
    finding_add_list(finding, "environment", rows);
}

static void add_finding(struct doctor *doctor, const struct cpu_use *use,
                        const struct crowding *worst, int64_t pool_count)
{
    const struct core_pool *pool = worst->pool;
    struct finding *finding = findings_add(doctor->findings, "oversubscription");
    int64_t dur = worst->slices * use->slice;
    int64_t from = doctor->selection->from + worst->worst_slice * use->slice;
    double busy = (worst->running + worst->waiting) / (double)worst->slices;
    double share = worst->waiting / (worst->running + worst->waiting);
    int64_t processes = MAX(pool->busy_processes, 1);
    finding->cost = (int64_t)((double)dur * share);
    finding->window = (struct time_range){from - SECOND, from + 4 * SECOND};
    finding_name_process(finding, doctor, pool->busiest_id, processes);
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
    finding_add_number(finding, "cores", AS_COUNT, pool->cpus);
    finding_add_number(finding, "busy_threads", AS_COUNT, (int64_t)(busy + 0.5));
    finding_add_number(finding, "waiting_percent", AS_INTEGER, (int64_t)(100 * share + 0.5));
    finding_add_number(finding, "dur", AS_DURATION, dur);
    finding_add_number(finding, "crowded_core_sets", AS_COUNT, pool_count);
    add_thread_settings(finding, doctor->sql, pool->busiest_id);
}

static void judge_pools(struct doctor *doctor, const struct cpu_use *use)
{
    struct crowding worst = {0};
    int64_t count = 0;
    MAP_FOR_EACH (const struct core_pool, pool, &use->pools) {
        struct crowding crowding = crowding_of(use, pool.value);
        count += crowding.pool != NULL;
        if (crowding.waiting > worst.waiting)
            worst = crowding;
    }
    if (worst.pool)
        add_finding(doctor, use, &worst, count);
}

void check_oversubscription(struct doctor *doctor)
{
    int64_t dur = doctor->selection->to - doctor->selection->from;
    struct cpu_use use = {doctor, MAX(dur / SLICES + 1, LEAST_SLICE),
                          .processes = HASH_MAP_OF(struct process),
                          .pools = HASH_MAP_OF(struct core_pool)};
    int64_t *ids = use.name_ids;
    for (enum counter counter = RUNNING; counter < COUNTERS; counter++)
        ids[counter] = SQL_INT(doctor->sql, 0,
                               "SELECT name_id FROM main.names WHERE name = ?"
                               " AND category = 'profd.process'",
                               sql_string(counter_names[counter]));
    if (ids[WAITING] == 0)
        return;
    ROWS(names, doctor->sql, "SELECT name_id FROM main.names WHERE name_id IN (?, ?, ?, ?)",
         sql_int(ids[RUNNING]), sql_int(ids[WAITING]), sql_int(ids[CPUS]), sql_int(ids[FIRST_CPU]));
    counters_visit(doctor, names, take_sample, &use);
    fill_pools(&use);
    judge_pools(doctor, &use);
    hash_map_free(&use.processes);
    hash_map_free(&use.pools);
}
