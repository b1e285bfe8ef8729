#include "client/analysis/doctor/memory/leak.h"

#include "client/analysis/doctor/process_counters.h"

/* A rate that was measured over less says too little of the next day. */
#define LEAST_GRAVE_GROWTH ((int64_t)(64 * MIB))

/* And with less than this, it may yet level off, so it gives way to a large delay. */
#define SURE_GROWTH ((int64_t)(256 * MIB))

enum {
    QUARTERS = 4
};

/* NULL if its job has none. */
static struct finding *find_in_job(struct doctor *doctor, enum cause cause, int64_t process_id)
{
    for (size_t index = 0; index < doctor->findings->count; index++) {
        struct finding *finding = doctor->findings->items[index];
        if (finding->cause == cause &&
            is_same_job(doctor->sql, finding->where.process_id, process_id))
            return finding;
    }
    return NULL;
}

static bool compiles_in(struct sql *sql, int64_t process_id, int64_t from, int64_t to)
{
    return SQL_INT(sql, 0,
                   "SELECT 1 FROM spans(?, ?) WHERE process_id = ? AND name = 'compilation'"
                   " AND category = 'phase'",
                   sql_int(from), sql_int(to), sql_int(process_id));
}

/* Compiling at the start does not explain growth that goes on without it. */
bool leak_is_of_compilation(struct doctor *doctor, const struct leak *leak)
{
    if (!SQL_INT(doctor->sql, 0,
                 "SELECT 1 FROM main.names WHERE name = 'compilation' AND category = 'phase'"))
        return find_in_job(doctor, CAUSE_RECOMPILATION, leak->process_id);
    int64_t stepper_id = stepper_of(doctor->sql, leak->process_id);
    int64_t quarter = (leak->time.to - leak->time.from) / QUARTERS;
    size_t count = 0;
    for (int64_t index = 0; index < QUARTERS; index++)
        count += compiles_in(doctor->sql, stepper_id, leak->time.from + index * quarter,
                             leak->time.from + (index + 1) * quarter);
    return count >= QUARTERS / 2;
}

/* ---- The outlook ---- */

struct room {
    struct level limit;
    struct level left;
    int64_t sharers; /* the growing processes that draw on it */
};

static struct room room_of_host(struct doctor *doctor, const struct leak *leak)
{
    AUTO_PROCESS_COUNTERS counters = {0};
    process_counters_read(&counters, doctor, leak->process_id);
    int64_t hosts = SQL_INT(doctor->sql, 1,
                            "SELECT count(DISTINCT host) FROM main.processes JOIN process_jobs"
                            " USING (process_id) WHERE job_key ="
                            " (SELECT job_key FROM process_jobs WHERE process_id = ?)",
                            sql_int(leak->process_id));
    return (struct room){counters.last[MEASURE_MEMORY_LIMIT], counters.last[MEASURE_MEMORY_LEFT],
                         MAX(leak->processes / MAX(hosts, 1), 1)};
}

/* A host's GPUs are nearly always alike. What else the GPU holds is not known here. */
static struct room room_of_gpu(struct doctor *doctor, const struct leak *leak)
{
    int64_t size = SQL_INT(doctor->sql, 0, "SELECT max(memory) FROM main.gpus");
    int64_t ts = size > 0 ? leak->time.to : 0;
    return (struct room){{ts, size}, {ts, MAX(size - leak->bytes, 0)}, 1};
}

static bool loses_half_of(struct doctor *doctor, const struct leak *leak)
{
    for (size_t index = 0; index < doctor->findings->count; index++) {
        const struct finding *delay = doctor->findings->items[index];
        if (2 * delay->cost >= leak->time.to - leak->time.from &&
            is_same_job(doctor->sql, delay->where.process_id, leak->process_id))
            return true;
    }
    return false;
}

void finding_add_outlook(struct finding *finding, struct doctor *doctor, const struct leak *leak,
                         const char *pool)
{
    struct room room =
        pool && strstr(pool, "cuda:") ? room_of_gpu(doctor, leak) : room_of_host(doctor, leak);
    double left = (double)room.left.value / (double)room.sharers / (double)MAX(leak->bytes, 1) *
                  (double)(leak->time.to - leak->time.from);
    bool is_known = room.left.ts && left < (double)(3650 * DAY);
    bool will_kill = is_known && left < (double)DAY && leak->bytes >= LEAST_GRAVE_GROWTH;
    finding->is_grave = will_kill && (leak->bytes >= SURE_GROWTH || !loses_half_of(doctor, leak));
    if (will_kill)
        buffer_printf(&finding->summary, ", and at that rate reaches the limit of %s in %s",
                      format_size(room.limit.value).text, format_duration((int64_t)left).text);
    finding_add_level(finding, "limit_bytes", AS_SIZE, room.limit);
    finding_add_number(finding, "left_dur", is_known ? AS_DURATION : AS_NULL,
                       is_known ? (int64_t)left : 0);
}

/* ---- After it has killed ---- */

void finding_yield_to_death(struct finding *finding, struct doctor *doctor, int64_t process_id)
{
    struct finding *death = find_in_job(doctor, CAUSE_OUT_OF_MEMORY, process_id);
    if (!death || !death->is_fatal)
        return;
    finding->is_withdrawn = true;
    if (strstr(buffer_string(&death->json), "\"leak\":\""))
        return;
    finding_add_text(death, "leak", buffer_string(&finding->summary));
    if (strstr(buffer_string(&death->json), "\"growing_lines\":["))
        return;
    buffer_printf(&death->summary, "; before that, %s", buffer_string(&finding->summary));
    buffer_clear(&death->advice);
    buffer_append_string(&death->advice, buffer_string(&finding->advice));
}

static bool is_last_gasp(const struct finding *delay, const struct finding *death)
{
    return death && death->is_fatal && delay->window.to > death->fatal.ts - 2 * SECOND &&
           (delay->cause == CAUSE_SWAPPING ||
            delay->window.from > death->fatal.ts - delay->cost - 3 * SECOND);
}

static bool is_time_to_allocate(const struct finding *delay, const struct finding *growth)
{
    return growth && (growth->is_fatal || growth->is_grave) && delay->cause == CAUSE_USER_CODE &&
           growth->where.line > 0 && delay->where.line == growth->where.line &&
           text_equal(buffer_text(&delay->where.file), buffer_text(&growth->where.file));
}

void withdraw_delays_of_growth(struct doctor *doctor)
{
    for (size_t index = 0; index < doctor->findings->count; index++) {
        struct finding *delay = doctor->findings->items[index];
        if (delay->is_fatal || delay->cost == 0)
            continue;
        int64_t process_id = delay->where.process_id;
        const struct finding *death = find_in_job(doctor, CAUSE_OUT_OF_MEMORY, process_id);
        delay->is_withdrawn |=
            is_last_gasp(delay, death) || is_time_to_allocate(delay, death) ||
            is_time_to_allocate(delay, find_in_job(doctor, CAUSE_MEMORY_LEAK, process_id));
    }
}
