/* Memory that rises step after step. A process's steps after warm-up are cut into parts, and the
 * least value of each part is compared, so that what comes and goes within a step does not count.
 */
#include "client/analysis/doctor/counter_scan.h"
#include "client/analysis/doctor/memory/block_holders.h"
#include "client/analysis/doctor/memory/growth_source.h"
#include "client/analysis/doctor/memory/leak.h"
#include "schema/rows/limit_counters.h"

enum {
    PARTS = 8,
    LEAST_SAMPLED_PARTS = 4,
    MOST_COUNTERS = 10,
};

#define POOL_SUFFIX " live bytes"
#define LEAST_POOL_GROWTH (256.0 * KIB)
/* libprofd's own rings and queue fill up to about this. */
#define LEAST_RESIDENT_GROWTH (32.0 * MIB)
/* With that much, three samples are enough, and a worker's is no warming up. */
#define STEEP_RESIDENT_GROWTH (128.0 * MIB)
#define SETTLING_GROWTH ((int64_t)(192 * MIB))

struct steps {
    int64_t count;
    int64_t starts[PARTS + 1]; /* the last is the end */
    bool is_parents;           /* as it is a worker */
};

struct minimums {
    double values[PARTS];
    int64_t times[PARTS];
    bool is_sampled[PARTS];
};

struct growth {
    int64_t process_id;
    int64_t name_id;
    int64_t from_bytes;
    int64_t to_bytes;
    int64_t steps;
    int64_t processes;
    struct time_range time;
};

struct memory_use {
    struct doctor *doctor;
    int64_t resident_id;
    int64_t mapped_id;
    struct hash_map steps;    /* by process */
    struct hash_map minimums; /* by process and name */
};

/* ---- Whether it grows ---- */

/* Only the index of the steps is read, as an hour may have a million. */
static void cut_into_parts(struct steps *steps, struct sql *sql, struct rows *range)
{
    struct sql_value process = sql_int(row_int(range, "process_id"));
    int64_t start = row_int(range, "from_ts");
    steps->count = SQL_INT(
        sql, 0, "SELECT count(*) FROM main.steps WHERE process_id = ? AND ts BETWEEN ? AND ?",
        process, sql_int(start), sql_int(row_int(range, "last_ts")));
    steps->starts[PARTS] = row_int(range, "to_ts");
    for (int64_t part = 0; part < PARTS; part++) {
        int64_t passed = part == 0 ? 0 : (steps->count + PARTS - part) / PARTS;
        start = SQL_INT(sql, steps->starts[PARTS],
                        "SELECT ts FROM main.steps WHERE process_id = ? AND ts >= ?"
                        " ORDER BY ts LIMIT 1 OFFSET ?",
                        process, sql_int(start), sql_int(passed));
        steps->starts[part] = start;
    }
}

static void find_parts(struct memory_use *memory)
{
    struct sql *sql = memory->doctor->sql;
    ROWS(ranges, sql, "SELECT * FROM doctor_step_ranges");
    while (rows_next(ranges)) {
        struct steps *steps =
            hash_map_put(&memory->steps, MAP_KEY(row_int(ranges, "process_id"), 0));
        if (!sql_check_memory(sql, steps))
            return;
        cut_into_parts(steps, sql, ranges);
    }
}

static void give_workers_parts(struct memory_use *memory)
{
    struct sql *sql = memory->doctor->sql;
    ROWS(workers, sql, "SELECT * FROM doctor_workers");
    while (rows_next(workers)) {
        const struct steps *known =
            hash_map_get(&memory->steps, MAP_KEY(row_int(workers, "stepper_id"), 0));
        if (!known)
            continue;
        struct steps parents = *known;
        parents.is_parents = true;
        struct steps *steps =
            hash_map_put(&memory->steps, MAP_KEY(row_int(workers, "process_id"), 0));
        if (sql_check_memory(sql, steps))
            *steps = parents;
    }
}

static void take_sample(void *context, const struct counter_sample *sample)
{
    struct memory_use *memory = context;
    const struct steps *steps = hash_map_get(&memory->steps, MAP_KEY(sample->process_id, 0));
    if (!steps || steps->count < PARTS || sample->ts < steps->starts[0] ||
        sample->ts >= steps->starts[PARTS])
        return;
    size_t part = 0;
    while (sample->ts >= steps->starts[part + 1])
        part++;
    struct minimums *minimums =
        hash_map_put(&memory->minimums, MAP_KEY(sample->process_id, sample->name_id));
    if (!sql_check_memory(memory->doctor->sql, minimums))
        return;
    if (!minimums->is_sampled[part] || sample->value < minimums->values[part]) {
        minimums->values[part] = CLAMP(sample->value, 0, 1e18);
        minimums->times[part] = sample->ts;
    }
    minimums->is_sampled[part] = true;
}

static size_t list_sampled(const struct minimums *minimums, size_t parts[PARTS])
{
    size_t count = 0;
    for (size_t part = 0; part < PARTS; part++) {
        if (minimums->is_sampled[part])
            parts[count++] = part;
    }
    return count;
}

static double least_growth(const struct steps *steps, bool is_resident, size_t count, double first)
{
    if (!is_resident)
        return LEAST_POOL_GROWTH;
    bool needs_more = steps->is_parents || count < LEAST_SAMPLED_PARTS;
    return MAX(needs_more ? STEEP_RESIDENT_GROWTH : LEAST_RESIDENT_GROWTH, first / 50);
}

/* Allocators and caches warm up ever more slowly, while a leak keeps its pace. */
static bool slows_down(const struct minimums *minimums, const size_t *parts, size_t count)
{
    size_t half = (count - 1) / 2;
    const double *values = minimums->values;
    return values[parts[count - 1]] - values[parts[count - 1 - half]] <
           (values[parts[half]] - values[parts[0]]) / 2;
}

/* A cache that fills levels off, and one large block is a single jump. So most parts must bring a
 * fair share of the rise, and so must one of the last two, or the last that the daemon sampled. */
static bool rises_steadily(const struct minimums *minimums, const struct steps *steps,
                           bool is_resident, struct growth *growth)
{
    size_t parts[PARTS];
    size_t count = list_sampled(minimums, parts);
    if (count < LEAST_SAMPLED_PARTS - (size_t)is_resident)
        return false;
    double first = minimums->values[parts[0]];
    double rise = minimums->values[parts[count - 1]] - first;
    size_t width = parts[count - 1] - parts[0];
    size_t slack_count = 0;
    size_t last_rising = 0;
    for (size_t index = 1; index < count; index++) {
        double gain = minimums->values[parts[index]] - minimums->values[parts[index - 1]];
        bool is_rising = gain >= rise / (double)(count - 1) / 4;
        slack_count += !is_rising;
        last_rising = is_rising ? parts[index] : last_rising;
    }
    growth->from_bytes = (int64_t)first;
    growth->to_bytes = (int64_t)(first + rise);
    growth->steps = growth->steps * (int64_t)width / PARTS;
    growth->time =
        (struct time_range){minimums->times[parts[0]], minimums->times[parts[count - 1]]};
    bool rises_to_end =
        last_rising >= PARTS - 2 ||
        (is_resident && minimums->times[last_rising] > steps->starts[PARTS] - SECOND);
    /* Between two of a few samples, an evaluation may have run, or freed memory been used again. */
    size_t most_slack = count / (is_resident && rise >= 256 * (double)MIB ? 4 : 6);
    return rise >= least_growth(steps, is_resident, count, first) && slack_count <= most_slack &&
           rises_to_end && !(is_resident && slows_down(minimums, parts, count));
}

/* A block whose free was lost seems to stay. */
static bool may_have_lost_frees(struct sql *sql, int64_t process_id, const struct steps *steps)
{
    return SQL_INT(sql, 0,
                   "SELECT 1 FROM window_holes JOIN loss_reasons USING (reason)"
                   " WHERE process_id = ? AND end_ts >= ? AND ts < ? AND unpairs",
                   sql_int(process_id), sql_int(steps->starts[0]), sql_int(steps->starts[PARTS]));
}

static int64_t size_of(const struct growth *growth)
{
    return growth->to_bytes - growth->from_bytes;
}

static struct leak leak_of(const struct growth *growth)
{
    return (struct leak){growth->process_id, growth->processes, size_of(growth), growth->time};
}

/* A data set that is mapped into memory becomes resident as it is read. */
static bool is_of_mapped_files(const struct memory_use *memory, const struct growth *growth)
{
    const struct minimums *mapped =
        hash_map_get(&memory->minimums, MAP_KEY(growth->process_id, memory->mapped_id));
    size_t parts[PARTS];
    size_t count = mapped ? list_sampled(mapped, parts) : 0;
    return count > 0 && mapped->values[parts[count - 1]] - mapped->values[parts[0]] >
                            (double)size_of(growth) / 2;
}

/* The heap of a job that trains on the CPU grows by about 100 MiB in its first seconds, as its
 * large blocks leave holes. */
static bool may_be_settling(struct doctor *doctor, const struct growth *growth)
{
    return size_of(growth) < SETTLING_GROWTH && growth->time.to - growth->time.from < MINUTE &&
           account_has_seen_training(&doctor->findings->account) &&
           !growth_has_source(doctor, growth->process_id, growth->time);
}

static bool is_leak(const struct memory_use *memory, const struct steps *steps,
                    const struct growth *growth)
{
    struct leak leak = leak_of(growth);
    if (growth->name_id != memory->resident_id)
        return !may_have_lost_frees(memory->doctor->sql, growth->process_id, steps);
    return !is_of_mapped_files(memory, growth) && !leak_is_of_compilation(memory->doctor, &leak) &&
           !may_be_settling(memory->doctor, growth);
}

/* For each counter, the process in which it grew most. */
static void find_growths(struct memory_use *memory, struct hash_map *growths)
{
    struct sql *sql = memory->doctor->sql;
    MAP_FOR_EACH (const struct minimums, minimums, &memory->minimums) {
        struct map_key key = minimums.key;
        const struct steps *steps = hash_map_get(&memory->steps, MAP_KEY(key.first, 0));
        struct growth growth = {(int64_t)key.first, (int64_t)key.second, .steps = steps->count};
        bool is_resident = growth.name_id == memory->resident_id;
        if (growth.name_id == memory->mapped_id ||
            !rises_steadily(minimums.value, steps, is_resident, &growth) ||
            !is_leak(memory, steps, &growth))
            continue;
        struct growth *worst = hash_map_put(growths, MAP_KEY(growth.name_id, 0));
        if (!sql_check_memory(sql, worst))
            return;
        growth.processes = ++worst->processes;
        if (size_of(&growth) > size_of(worst))
            *worst = growth;
    }
}

/* ---- Saying so ---- */

static struct finding *add_finding(struct doctor *doctor, const struct growth *growth,
                                   const char *pool)
{
    struct finding *finding = findings_add(doctor->findings, "memory_growth");
    int64_t per_step = size_of(growth) / MAX(growth->steps, 1);
    finding->cause = CAUSE_MEMORY_LEAK;
    buffer_append_string(&finding->summary, "memory leaks: ");
    buffer_append_string(&finding->summary, pool ? "the live bytes" : "the resident memory");
    append_quoted(&finding->summary, " of the pool ", pool ? pool : "");
    buffer_append_string(&finding->summary, " in ");
    finding_name_process(finding, doctor, growth->process_id, growth->processes);
    buffer_printf(&finding->summary, " rose from %s to %s, by about %s a step",
                  format_size(growth->from_bytes).text, format_size(growth->to_bytes).text,
                  format_size(per_step).text);
    buffer_append_string(&finding->advice,
                         pool
                             ? "find what keeps those blocks, such as a list of outputs, or a loss "
                               "that is summed without .item() or .detach()"
                             : "look for a list or cache that grows each step; profd_alloc, or "
                               "memory=True for PyTorch, tells which spans' blocks stay");
    finding_add_text(finding, "pool", pool);
    finding_add_number(finding, "from_bytes", AS_SIZE, growth->from_bytes);
    finding_add_number(finding, "to_bytes", AS_SIZE, growth->to_bytes);
    finding_add_number(finding, "steps", AS_COUNT, growth->steps);
    finding_add_number(finding, "step_bytes", AS_SIZE, per_step);
    struct leak leak = leak_of(growth);
    finding_add_outlook(finding, doctor, &leak, pool);
    return finding;
}

/* The samples know only the host's memory. */
static void add_source(struct finding *finding, struct doctor *doctor, const struct growth *growth,
                       const char *pool)
{
    if ((pool && strstr(pool, "cuda")) ||
        !finding_name_growth_source(finding, doctor, growth->process_id, growth->time))
        return;
    buffer_clear(&finding->advice);
    buffer_append_string(&finding->advice, ADVICE_FOR_SOURCE);
}

/* Live bytes also rise while blocks from before the recording give way to ones that it sees. */
static bool report(struct doctor *doctor, const struct memory_use *memory,
                   const struct growth *growth)
{
    const struct steps *steps = hash_map_get(&memory->steps, MAP_KEY(growth->process_id, 0));
    struct holders holders = {0};
    struct text name = reader_name(doctor->reader, growth->name_id)->text;
    AUTO_FREE char *pool =
        growth->name_id == memory->resident_id ? NULL : strndup(name.data, name.size);
    if (pool && ends_with(pool, POOL_SUFFIX))
        pool[strlen(pool) - strlen(POOL_SUFFIX)] = '\0';
    if (pool)
        holders_find(&holders, doctor, growth->process_id, pool,
                     (struct time_range){steps->starts[0], steps->starts[PARTS]});
    bool is_real = holders.untracked_frees == 0 || holders.untracked_frees < holders.net_blocks / 2;
    if (is_real) {
        struct finding *finding = add_finding(doctor, growth, pool);
        finding->window = (struct time_range){
            MAX(steps->starts[0], steps->starts[PARTS] - 60 * SECOND), steps->starts[PARTS]};
        if (pool)
            finding_add_holders(finding, doctor, &holders);
        add_source(finding, doctor, growth, pool);
        finding_yield_to_death(finding, doctor, growth->process_id);
    }
    hash_map_free(&holders.spans);
    return is_real;
}

/* Resident memory is no second cause if a pool of the same process accounts for half of it. */
static void report_all(struct doctor *doctor, const struct memory_use *memory,
                       const struct hash_map *growths)
{
    const struct growth *resident = hash_map_get(growths, MAP_KEY(memory->resident_id, 0));
    bool is_explained = false;
    size_t position = 0;
    size_t count = 0;
    for (const struct growth *growth;
         count++ < MOST_COUNTERS && (growth = hash_map_next(growths, &position, NULL));) {
        if (growth == resident || !report(doctor, memory, growth) || !resident)
            continue;
        is_explained |= size_of(growth) >= size_of(resident) / 2 &&
                        (growth->process_id == resident->process_id || growth->processes > 1);
    }
    if (resident && !is_explained)
        report(doctor, memory, resident);
}

/* Only changes are stored, so few samples in a long run mean that memory was level. */
static bool has_judged_resident_memory(const struct memory_use *memory)
{
    MAP_FOR_EACH (const struct steps, process, &memory->steps) {
        const struct steps *steps = process.value;
        const struct minimums *minimums =
            hash_map_get(&memory->minimums, MAP_KEY(process.key.first, memory->resident_id));
        size_t parts[PARTS];
        bool is_long = steps->starts[PARTS] - steps->starts[0] >= LEAST_SAMPLED_PARTS * SECOND;
        if (steps->count >= PARTS &&
            (is_long || (minimums && list_sampled(minimums, parts) >= LEAST_SAMPLED_PARTS)))
            return true;
    }
    return false;
}

static int64_t id_of_sample(struct sql *sql, const char *name)
{
    return SQL_INT(sql, 0,
                   "SELECT name_id FROM main.names WHERE name = ? AND category = 'profd.process'",
                   sql_string(name));
}

void check_memory_growth(struct doctor *doctor)
{
    struct sql *sql = doctor->sql;
    struct memory_use memory = {doctor, id_of_sample(sql, "memory bytes"),
                                id_of_sample(sql, COUNTER_MAPPED_FILES), HASH_MAP_OF(struct steps),
                                HASH_MAP_OF(struct minimums)};
    CLEANUP(hash_map_free) struct hash_map growths = HASH_MAP_OF(struct growth);
    find_parts(&memory);
    give_workers_parts(&memory);
    ROWS(names, sql,
         "SELECT name_id FROM main.names WHERE name_id IN (?, ?) OR (category ="
         " 'memory' AND name GLOB '*" POOL_SUFFIX "')",
         sql_int(memory.resident_id), sql_int(memory.mapped_id));
    if (memory.steps.count > 0)
        counters_visit(doctor, names, take_sample, &memory);
    find_growths(&memory, &growths);
    report_all(doctor, &memory, &growths);
    withdraw_delays_of_growth(doctor);
    if (!doctor_lacks_steps(doctor) && !has_judged_resident_memory(&memory))
        doctor->obstacle = "the steps are too few or too brief";
    hash_map_free(&memory.steps);
    hash_map_free(&memory.minimums);
}
