/* The out-of-memory killer and allocations that fail, with the growth that led there. */
#include "client/analysis/doctor/dead/death.h"
#include "client/analysis/doctor/memory/growth_source.h"

#include <signal.h>

/* A large process takes a while to give its memory back, and only then has it ended. */
#define LONGEST_KILL (10 * SECOND)
#define LAST_MOMENTS (3 * SECOND)
#define LEAST_RISE ((int64_t)(32 * MIB))

/* A process's resident memory, from when it last was at its lowest to its end. */
struct rise {
    int64_t process_id;
    struct level from;
    struct level to;
    int64_t first_step_ts; /* 0 without steps */
};

static int64_t size_of(const struct rise *rise)
{
    return rise->to.value - rise->from.value;
}

/* What starting up took is left out, unless too little was measured after that. */
static struct rise find_rise(const struct process_counters *counters, int64_t first_step_ts,
                             int64_t end)
{
    struct rise rise = {.first_step_ts = first_step_ts};
    const struct level *levels = counters->held.items;
    size_t count = counters->held.count;
    while (count > 0 && levels[count - 1].ts > end)
        count--;
    if (count == 0)
        return rise;
    size_t last = count - 1;
    for (size_t index = last; index-- > 0 && levels[index + 1].ts > end - LAST_MOMENTS;)
        last = levels[index].value > levels[last].value ? index : last;
    size_t first = 0;
    while (first + 1 < last && levels[first].ts < first_step_ts)
        first++;
    int64_t lowest = levels[last].value;
    for (size_t index = first; index < last; index++)
        lowest = MIN(lowest, levels[index].value);
    size_t start = last;
    while (start > first && levels[start].value > lowest + (levels[last].value - lowest) / 50)
        start--;
    rise.from = levels[start];
    rise.to = levels[last];
    return rise;
}

/* The kernel picks the largest process, which need not be the one that grew. */
static struct rise find_largest_rise(const struct death *death)
{
    struct sql *sql = death->doctor->sql;
    int64_t first_step_ts = SQL_INT(
        sql, 0, "SELECT ts + dur FROM main.steps WHERE process_id = ? AND NOT open ORDER BY ts",
        sql_int(death->stepper_id));
    struct rise largest = find_rise(&death->counters, first_step_ts, death->ts);
    largest.process_id = death->process_id;
    ROWS(others, sql,
         "SELECT other.process_id FROM process_jobs AS own JOIN process_jobs AS job USING (job_key)"
         " JOIN main.processes AS other ON other.process_id = job.process_id"
         " WHERE own.process_id = ?1 AND other.process_id != ?1 AND start_ts < ?2"
         " AND ifnull(end_ts >= ?2, 1) AND host IS (SELECT host FROM main.processes"
         " WHERE process_id = ?1) ORDER BY job.parent_id IS ?1 DESC LIMIT 24",
         sql_int(death->process_id), sql_int(death->ts));
    while (rows_next(others)) {
        AUTO_PROCESS_COUNTERS counters = {0};
        process_counters_read(&counters, death->doctor, row_int(others, "process_id"));
        struct rise rise = find_rise(&counters, first_step_ts, death->ts);
        rise.process_id = row_int(others, "process_id");
        if (rise.from.ts >= first_step_ts &&
            size_of(&rise) > MAX(2 * size_of(&largest), LEAST_RISE))
            largest = rise;
    }
    return largest;
}

/* Memory is measured once a second, so the last moments count even if no rise was seen. */
static struct time_range time_of_growth(const struct death *death, const struct rise *rise)
{
    int64_t length = size_of(rise) >= LEAST_RISE ? (death->ts - rise->from.ts) * 3 / 4 : 0;
    return (struct time_range){MAX(death->ts - MAX(length, LAST_MOMENTS), rise->first_step_ts),
                               death->ts};
}

static bool is_steep(const struct death *death, const struct rise *rise)
{
    bool is_after_start = rise->first_step_ts && rise->from.ts >= rise->first_step_ts;
    return size_of(rise) >= MAX(2 * LEAST_RISE, rise->from.value / 5) &&
           rise->to.ts > death->ts - LAST_MOMENTS &&
           (is_after_start ||
            growth_has_source(death->doctor, rise->process_id, time_of_growth(death, rise)));
}

/* ---- Saying so ---- */

static void say_whose_memory(struct death *death, const struct rise *rise)
{
    ROWS(row, death->doctor->sql,
         "SELECT pid FROM main.processes WHERE process_id = ? AND process_id != ?",
         sql_int(rise->process_id), sql_int(death->process_id));
    if (rows_next(row))
        buffer_printf(&death->finding->summary, "; the memory of process %s", row_text(row, "pid"));
    else
        buffer_append_string(&death->finding->summary, "; its memory");
}

static void add_rise(struct death *death, const struct rise *rise)
{
    struct finding *finding = death->finding;
    struct level limit = death->counters.last[MEASURE_MEMORY_LIMIT];
    bool has_grown = size_of(rise) >= LEAST_RISE;
    int64_t steps =
        SQL_INT(death->doctor->sql, 0,
                "SELECT count(*) FROM main.steps WHERE process_id = ? AND ts >= ? AND ts < ?",
                sql_int(death->stepper_id), sql_int(rise->from.ts), sql_int(rise->to.ts));
    bool is_by_step = has_grown && steps > 1 && rise->from.ts >= rise->first_step_ts;
    if (rise->to.ts)
        say_whose_memory(death, rise);
    if (has_grown)
        buffer_printf(&finding->summary, " had grown from %s to %s in %s",
                      format_size(rise->from.value).text, format_size(rise->to.value).text,
                      format_duration(rise->to.ts - rise->from.ts).text);
    else if (rise->to.ts)
        buffer_printf(&finding->summary, " was last seen at %s", format_size(rise->to.value).text);
    if (is_by_step)
        buffer_printf(&finding->summary, ", by about %s a step",
                      format_size(size_of(rise) / steps).text);
    if (limit.ts)
        buffer_printf(&finding->summary, "%s limit of %s",
                      rise->to.ts ? ", against a" : "; it had a", format_size(limit.value).text);
    finding_add_level(finding, "from_bytes", AS_SIZE, rise->from);
    finding_add_level(finding, "to_bytes", AS_SIZE, rise->to);
    finding_add_number(finding, "step_bytes", is_by_step ? AS_SIZE : AS_NULL,
                       size_of(rise) / MAX(steps, 1));
    finding_add_level(finding, "limit_bytes", AS_SIZE, limit);
    finding_add_level(finding, "left_bytes", AS_SIZE, death->counters.last[MEASURE_MEMORY_LEFT]);
    finding_add_level(finding, "oom_kills", AS_COUNT, death->counters.last[MEASURE_OOM_KILLS]);
}

#define ADVICE_FOR_ROOM                                                                            \
    "give the job more memory (--mem for Slurm, --memory for Docker), or lower the batch size, "   \
    "num_workers or prefetch_factor"

static void add_growth(struct death *death, const struct rise *rise)
{
    struct finding *finding = death->finding;
    add_rise(death, rise);
    bool has_source = finding_name_growth_source(finding, death->doctor, rise->process_id,
                                                 time_of_growth(death, rise));
    if (has_source)
        buffer_append_string(&finding->advice, ADVICE_FOR_SOURCE "; if it needs all that, ");
    else if (is_steep(death, rise))
        buffer_append_string(&finding->advice,
                             "look for a list or cache that grows each step, which `profctl run "
                             "--torch memory` traces to its spans; if it needs all that, ");
    buffer_append_string(&finding->advice, ADVICE_FOR_ROOM);
}

/* ---- Whether it is that ---- */

static bool was_killed(const struct death *death)
{
    bool is_unknown = death->finding->is_fatal && !death->exit_signal && !death->exit_status &&
                      !death->message[0];
    return death->exit_signal == SIGKILL || death->lost_worker_signal == SIGKILL || is_unknown;
}

static bool has_kernel_counted_it(const struct death *death)
{
    struct level kills = death->counters.last[MEASURE_OOM_KILLS];
    return was_killed(death) && kills.value > 0 && kills.ts > death->ts - LONGEST_KILL &&
           kills.ts > death->doctor->selection->from;
}

static void explain_failed_allocation(struct death *death)
{
    bool is_of_gpu = DEATH_SAYS(death, "CUDA", "HIP out", "CUBLAS", "CUDNN", "XPU out");
    death_conclude(death, CAUSE_OUT_OF_MEMORY, is_of_gpu ? "out of GPU memory" : "out of memory");
    death_name_line(death);
    struct rise rise = is_of_gpu ? (struct rise){0} : find_largest_rise(death);
    if (is_steep(death, &rise))
        add_growth(death, &rise);
    else if (is_of_gpu)
        buffer_append_string(&death->finding->advice,
                             "lower the batch size or the sequence length, or use gradient "
                             "accumulation, mixed precision or activation checkpointing; `profctl "
                             "run --torch memory` shows whose blocks stay");
    else
        buffer_append_string(&death->finding->advice,
                             "check the size that this line asks for, and `ulimit -v`; if it needs "
                             "all that, " ADVICE_FOR_ROOM);
}

bool death_is_for_memory(struct death *death)
{
    if (has_kernel_counted_it(death)) {
        death_conclude(death, CAUSE_OUT_OF_MEMORY, "the out-of-memory killer struck");
        struct rise rise = find_largest_rise(death);
        add_growth(death, &rise);
        return true;
    }
    if (!DEATH_SAYS(death, "MemoryError", "can't allocate memory", "Cannot allocate memory",
                    "out of memory", "bad_alloc", "not enough memory", "STATUS_ALLOC_FAILED"))
        return false;
    explain_failed_allocation(death);
    return true;
}

/* Schedulers and systemd-oomd kill for memory too, and the kernel does not count that. */
bool death_is_probably_for_memory(struct death *death)
{
    if (!was_killed(death))
        return false;
    struct rise rise = find_largest_rise(death);
    const struct level *last = death->counters.last;
    bool had_little_left = last[MEASURE_MEMORY_LEFT].ts &&
                           last[MEASURE_MEMORY_LEFT].value < last[MEASURE_MEMORY_LIMIT].value / 50;
    if (!had_little_left && !is_steep(death, &rise))
        return false;
    death_conclude(death, CAUSE_OUT_OF_MEMORY, "probably killed for running out of memory");
    add_growth(death, &rise);
    return true;
}
