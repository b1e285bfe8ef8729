#include "client/analysis/doctor/process_counters.h"

#include "schema/rows/limit_counters.h"
#include "schema/rows/usage_counters.h"

static const char *const names[MEASURE_FULL_DISK] = {
    [MEASURE_RESIDENT] = COUNTER_MEMORY,
    [MEASURE_MAPPED_FILES] = COUNTER_MAPPED_FILES,
    [MEASURE_CPU] = COUNTER_CPU,
    [MEASURE_MEMORY_LIMIT] = COUNTER_MEMORY_LIMIT,
    [MEASURE_MEMORY_LEFT] = COUNTER_MEMORY_LEFT,
    [MEASURE_OOM_KILLS] = COUNTER_OOM_KILLS,
    [MEASURE_TIME_LIMIT] = COUNTER_TIME_LIMIT,
    [MEASURE_TIME_LEFT] = COUNTER_TIME_LEFT,
    [MEASURE_CPU_TIME_LIMIT] = COUNTER_CPU_TIME_LIMIT,
    [MEASURE_CPU_TIME_LEFT] = COUNTER_CPU_TIME_LEFT,
    [MEASURE_SHARED_MEMORY_LIMIT] = COUNTER_SHARED_MEMORY_LIMIT,
    [MEASURE_SHARED_MEMORY_LEFT] = COUNTER_SHARED_MEMORY_LEFT,
};

struct reading {
    struct process_counters *counters;
    struct doctor *doctor;
    struct levels mapped;
};

/* MEASURE_COUNT for any other counter. */
static enum measure measure_named(struct text name)
{
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        if (text_equal(name, text_of(names[index])))
            return (enum measure)index;
    }
    return starts_with(name.data, COUNTER_FREE_BYTES_IN) ? MEASURE_FULL_DISK : MEASURE_COUNT;
}

static void take_sample(void *context, const struct counter_sample *sample)
{
    struct reading *reading = context;
    struct process_counters *counters = reading->counters;
    enum measure measure =
        measure_named(reader_name(reading->doctor->reader, sample->name_id)->text);
    struct level level = {sample->ts, (int64_t)CLAMP(sample->value, -1e9, 1e18), sample->name_id};
    if (measure == MEASURE_COUNT || (measure == MEASURE_RESIDENT && level.value <= 0))
        return;
    struct level *last = &counters->last[measure];
    if (level.ts > last->ts || (level.ts == last->ts && level.value < last->value))
        *last = level;
    struct levels *all = measure == MEASURE_RESIDENT ? &counters->held : &reading->mapped;
    if (measure == MEASURE_RESIDENT || measure == MEASURE_MAPPED_FILES)
        sql_check_memory(reading->doctor->sql,
                         ARRAY_PUSH(all->items, all->capacity, all->count, level));
}

static int compare_levels(const void *first, const void *second)
{
    return COMPARE(((const struct level *)first)->ts, ((const struct level *)second)->ts);
}

/* The daemon takes the two a moment apart. */
static void subtract(struct levels *held, struct levels *mapped)
{
    ARRAY_SORT(held->items, held->count, compare_levels);
    ARRAY_SORT(mapped->items, mapped->count, compare_levels);
    size_t next = 0;
    for (size_t index = 0; index < held->count; index++) {
        struct level *level = &held->items[index];
        while (next < mapped->count && mapped->items[next].ts < level->ts + 200 * MILLISECOND)
            next++;
        if (next > 0)
            level->value = MAX(level->value - mapped->items[next - 1].value, 0);
    }
}

void process_counters_read(struct process_counters *counters, struct doctor *doctor,
                           int64_t process_id)
{
    ROWS(wanted, doctor->sql, "SELECT name_id FROM main.names WHERE category = 'profd.process'");
    struct reading reading = {counters, doctor};
    counters_visit_process(doctor, process_id, wanted, take_sample, &reading);
    subtract(&counters->held, &reading.mapped);
    free(reading.mapped.items);
}

void process_counters_free(struct process_counters *counters)
{
    free(counters->held.items);
}

void finding_add_level(struct finding *finding, const char *key, enum unit unit, struct level level)
{
    finding_add_number(finding, key, level.ts ? unit : AS_NULL, level.value);
}
