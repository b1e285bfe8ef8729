#include "client/analysis/account/curves.h"

#include "client/analysis/tables/counter_walk.h"
#include "common/clock.h"
#include "schema/rows/limit_counters.h"
#include "schema/rows/usage_counters.h"
#include "schema/session/members.h"

#include <math.h>

#define USUAL_PERIOD SECOND
#define LEAST_SLICE (50 * MILLISECOND)

/* The length of all of time, with a slice more, would not fit a number. */
#define WIDEST_TS (INT64_MAX / 9 * 4)

enum {
    MOST_SLICES = 512,
    FEWEST_SLICES = 16,
    SLICES_OF_ALL_PROCESSES = 400000,
};

static const char *const names[CURVE_NEIGHBOURS] = {
    [CURVE_CPU] = COUNTER_CPU,
    [CURVE_CPU_WAIT] = COUNTER_CPU_WAIT,
    [CURVE_MAIN_THREAD_WAIT] = COUNTER_MAIN_THREAD_WAIT,
    [CURVE_THROTTLED] = COUNTER_THROTTLED,
    [CURVE_CPU_QUOTA] = COUNTER_CPU_QUOTA,
    [CURVE_CPUS] = COUNTER_CPUS,
    [CURVE_FIRST_CPU] = COUNTER_FIRST_CPU,
    [CURVE_MAJOR_FAULTS] = COUNTER_MAJOR_FAULTS,
    [CURVE_SWAP] = COUNTER_SWAP,
    [CURVE_READ_LIMIT] = COUNTER_READ_LIMIT,
    [CURVE_WRITE_LIMIT] = COUNTER_WRITE_LIMIT,
    [CURVE_MEMORY] = COUNTER_MEMORY,
    [CURVE_MEMORY_LIMIT] = COUNTER_MEMORY_LIMIT,
    [CURVE_MEMORY_PRESSURE] = COUNTER_MEMORY_PRESSURE,
    [CURVE_SWAPPED_IN] = COUNTER_SWAPPED_IN,
    [CURVE_DISK_READ] = COUNTER_DISK_READ,
    [CURVE_DISK_WRITTEN] = COUNTER_DISK_WRITTEN,
    [CURVE_DISK_LATENCY] = COUNTER_DISK_LATENCY,
};

struct wanted_name {
    int64_t kind;
    double scale;
};

struct reading {
    struct curves *curves;
    struct reader *reader;
    struct time_range window;
    int64_t most_slices;
    struct hash_map wanted; /* by name */

    /* The process at hand. */
    int64_t process_id;
    struct time_range life;
    int64_t history_ts;
    int64_t tick; /* when it was last sampled, and the time before */
    int64_t tick_before;
};

/* ---- Reading ---- */

static void want(struct reading *reading, int64_t name_id, struct wanted_name name)
{
    struct wanted_name *kept = hash_map_put(&reading->wanted, MAP_KEY(name_id, 0));
    if (sql_check_memory(&reading->reader->sql, kept) && kept)
        *kept = name;
}

static void find_names(struct reading *reading, unsigned kinds)
{
    SQL_FOR_EACH (row, &reading->reader->sql,
                  "SELECT name_id, name FROM main.names"
                  " WHERE category IN ('profd.process', 'profd.host')") {
        int64_t name_id = sqlite3_column_int64(row, 0);
        struct text name = sql_column_text(row, 1);
        for (enum curve_kind kind = 0; kind < CURVE_NEIGHBOURS; kind++) {
            if (kinds & CURVES_OF(kind) && text_equal(name, text_of(names[kind])))
                want(reading, name_id,
                     (struct wanted_name){kind, ends_with(names[kind], "%") ? 0.01 : 1});
        }
        if (kinds & CURVES_OF(CURVE_NEIGHBOURS) && starts_with(name.data, NEIGHBOUR_PREFIX))
            want(reading, name_id, (struct wanted_name){CURVE_NEIGHBOURS + name_id, 1});
    }
}

static void turn_to(struct reading *reading, int64_t process_id)
{
    if (process_id == reading->process_id)
        return;
    reading->process_id = process_id;
    reading->life = reading->window;
    reading->history_ts = reader_history_ts(reading->reader, process_id);
    reading->tick = reading->tick_before = INT64_MIN;
    SQL_ROWS row =
        SQL_QUERY(&reading->reader->sql,
                  "SELECT max(start_ts, ?2), min(ifnull(end_ts, last_ts), ?3)"
                  " FROM main.processes WHERE process_id = ?1",
                  sql_int(process_id), sql_int(reading->window.from), sql_int(reading->window.to));
    if (!process_is_host(process_id) && sql_next(&reading->reader->sql, row))
        reading->life =
            (struct time_range){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
}

static void fill(struct reader *reader, struct curve *curve, int64_t until, double value)
{
    int64_t at = curve->filled_until - curve->range.from;
    curve->filled_until = CLAMP(until, curve->filled_until, curve->range.to);
    int64_t end = curve->filled_until - curve->range.from;
    if (value == 0 || at == end)
        return;
    if (!curve->means)
        curve->means = calloc((size_t)((curve->range.to - curve->range.from) / curve->slice + 1),
                              sizeof(float));
    if (!sql_check_memory(&reader->sql, curve->means) || !curve->means)
        return;
    for (int64_t slice = at / curve->slice; at < end; slice++) {
        int64_t next = MIN((slice + 1) * curve->slice, end);
        curve->means[slice] += (float)(value * (double)(next - at) / (double)curve->slice);
        at = next;
    }
}

static struct curve *curve_for(struct reading *reading, int64_t kind)
{
    struct time_range life = reading->life;
    if (life.from >= life.to)
        return NULL;
    struct curve *curve =
        hash_map_put(&reading->curves->by_key, MAP_KEY(reading->process_id, kind));
    if (sql_check_memory(&reading->reader->sql, curve) && curve && curve->slice == 0)
        *curve =
            (struct curve){life, MAX((life.to - life.from) / reading->most_slices, LEAST_SLICE),
                           .last_ts = life.from, .filled_until = life.from};
    return curve;
}

/* Only changes are stored, so the period shows only in when others of the process changed. */
static int64_t start_of_period(struct reading *reading, int64_t kind, int64_t ts)
{
    int64_t usual = saturating_add(ts, -USUAL_PERIOD);
    if (kind >= CURVE_MEMORY)
        return usual;
    if (ts > reading->tick) {
        reading->tick_before = reading->tick;
        reading->tick = ts;
    }
    return MAX(usual, reading->tick_before);
}

/* The outline has each minute's least, greatest and last value. A peak must not last until the
 * next of those, so there the lesser of two is taken. */
static void take(void *context, const struct counter_sample *sample)
{
    struct reading *reading = context;
    const struct wanted_name *name = hash_map_get(&reading->wanted, MAP_KEY(sample->name_id, 0));
    if (!name || !isfinite(sample->value))
        return;
    turn_to(reading, sample->process_id);
    struct curve *curve = curve_for(reading, name->kind);
    if (!curve)
        return;
    int64_t ts = sample->ts;
    double value = CLAMP(sample->value, 0, 1e18) * name->scale;
    int64_t start = MAX(start_of_period(reading, name->kind, ts), curve->last_ts);
    if (ts < reading->history_ts) {
        fill(reading->reader, curve, saturating_add(start, -MINUTE), curve->last);
        fill(reading->reader, curve, start, MIN(curve->last, value));
    }
    fill(reading->reader, curve, start, curve->last);
    curve->last = value;
    curve->last_ts = ts;
}

void curves_read(struct curves *curves, struct reader *reader, const struct selection *selection,
                 unsigned kinds)
{
    curves->by_key = HASH_MAP_OF(struct curve);
    int64_t processes = selection->processes
                            ? (int64_t)selection->processes->count
                            : SQL_INT(&reader->sql, 1, "SELECT count(*) FROM main.processes");
    struct reading reading = {
        curves,
        reader,
        {MAX(selection->from, -WIDEST_TS), MIN(selection->to, WIDEST_TS)},
        CLAMP(SLICES_OF_ALL_PROCESSES / MAX(processes, 1), FEWEST_SLICES, MOST_SLICES),
        HASH_MAP_OF(struct wanted_name),
        .process_id = -1};
    find_names(&reading, kinds);
    struct selection sampled = {selection->from, saturating_add(selection->to, USUAL_PERIOD),
                                selection->processes};
    counters_walk(reader, &sampled, &reading.wanted, take, &reading);
    MAP_FOR_EACH (struct curve, curve, &curves->by_key)
        fill(reader, curve.value, curve.value->range.to, curve.value->last);
    hash_map_free(&reading.wanted);
}

void curves_read_one(struct curves *curves, struct reader *reader, int64_t process_id,
                     struct time_range range, unsigned kinds)
{
    CLEANUP(hash_map_free) struct hash_map one = HASH_MAP_OF(bool);
    sql_check_memory(&reader->sql, hash_map_put(&one, MAP_KEY(process_id, 0)));
    curves_read(curves, reader, &(struct selection){range.from, range.to, &one}, kinds);
}

void curves_read_loops(struct curves *curves, struct reader *reader,
                       const struct selection *selection, const struct account *account,
                       unsigned kinds)
{
    CLEANUP(hash_map_free) struct hash_map loops = HASH_MAP_OF(bool);
    for (size_t index = 0; index < account->count; index++)
        sql_check_memory(&reader->sql,
                         hash_map_put(&loops, MAP_KEY(account->ledgers[index].process_id, 0)));
    curves_read(curves, reader, &(struct selection){selection->from, selection->to, &loops}, kinds);
}

void curves_free(struct curves *curves)
{
    MAP_FOR_EACH (struct curve, curve, &curves->by_key)
        free(curve.value->means);
    hash_map_free(&curves->by_key);
}

/* ---- Asking ---- */

/* From the curve's start. It is empty if the curve is 0 there. */
static struct time_range part_of(const struct curve *curve, struct time_range range)
{
    if (!curve || !curve->means)
        return (struct time_range){0, 0};
    struct time_range own = curve->range;
    return (struct time_range){CLAMP(range.from, own.from, own.to) - own.from,
                               CLAMP(range.to, own.from, own.to) - own.from};
}

/* The last slice is shorter than the others. */
static double value_in(const struct curve *curve, int64_t slice)
{
    int64_t length = MIN(curve->slice, curve->range.to - curve->range.from - slice * curve->slice);
    return curve->means[slice] * (double)curve->slice / (double)length;
}

double curve_mean(const struct curve *curve, struct time_range range)
{
    double sum = 0;
    for (struct time_range part = part_of(curve, range); part.from < part.to;) {
        int64_t slice = part.from / curve->slice;
        int64_t next = MIN((slice + 1) * curve->slice, part.to);
        sum += value_in(curve, slice) * (double)(next - part.from);
        part.from = next;
    }
    return sum > 0 ? sum / (double)(range.to - range.from) : 0;
}

double curve_greatest(const struct curve *curve, struct time_range range)
{
    double greatest = 0;
    for (struct time_range part = part_of(curve, range); part.from < part.to;) {
        int64_t slice = part.from / curve->slice;
        greatest = MAX(greatest, value_in(curve, slice));
        part.from = (slice + 1) * curve->slice;
    }
    return greatest;
}

double curves_thread_wait(const struct curves *curves, int64_t process_id, bool is_main,
                          struct time_range range)
{
    const struct curve *of_main = curves_get(curves, process_id, CURVE_MAIN_THREAD_WAIT);
    if (is_main && of_main) {
        double share = curve_mean(of_main, range);
        return MIN(share, 1);
    }
    double waiting = curve_mean(curves_get(curves, process_id, CURVE_CPU_WAIT), range);
    double busy = waiting + curve_mean(curves_get(curves, process_id, CURVE_CPU), range);
    return waiting / MAX(busy, 1);
}

int64_t host_of_process(const struct reader *reader, int64_t process_id)
{
    const struct members *members = reader->members;
    return members ? members_host_of(members, members_find(members, process_id)) : 0;
}
