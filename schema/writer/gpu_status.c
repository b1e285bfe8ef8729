/* A process's GPU collector: its state, how far its data reaches, what it lost, and its devices. */
#include "schema/writer/state.h"

#include "proto/wire/gpu_details.h"

static struct sql_value repaired_or_null(const char *string)
{
    return string && string[0] ? sql_repaired(text_of(string)) : sql_null();
}

/* ---- Devices ---- */

void writer_add_gpu(struct writer *writer, const struct host_gpu *gpu)
{
    if (writer->time.is_finished)
        return;
    writer_begin(writer);
    struct sql_value known_as = repaired_or_null(gpu->uuid);
    if (SQL_INT(&writer->sql, 0, "SELECT 1 FROM gpus WHERE uuid IS ? AND number = ? AND is_sampled",
                known_as, sql_int(gpu->number)))
        return;
    SQL_RUN(&writer->sql, "UPDATE gpus SET is_sampled = 0 WHERE number = ?", sql_int(gpu->number));
    SQL_RUN(&writer->sql,
            "INSERT INTO gpus (uuid, name, number, memory, is_sampled) VALUES (?1, ?2, ?3, ?4, 1)"
            " ON CONFLICT DO UPDATE SET name = ?2, number = ?3, is_sampled = 1",
            known_as, repaired_or_null(gpu->name), sql_int(gpu->number),
            sql_int_or_null((int64_t)gpu->memory));
}

void writer_note_gpu_driver(struct writer *writer, const char *problem)
{
    if (writer->time.is_finished)
        return;
    writer_begin(writer);
    SQL_RUN(&writer->sql,
            "INSERT INTO meta VALUES ('gpu_driver', ?1)"
            " ON CONFLICT DO UPDATE SET value = ?1 WHERE value IS NOT ?1",
            sql_string(problem[0] ? problem : NULL));
}

void writer_note_gpu_driver_version(struct writer *writer, const char *version)
{
    if (writer->time.is_finished)
        return;
    writer_begin(writer);
    SQL_RUN(&writer->sql,
            "UPDATE processes SET properties = json_set(properties, '$.gpu_driver', ?1)"
            " WHERE used_ts IS NULL AND json_extract(properties, '$.gpu_driver') IS NOT ?1",
            repaired_or_null(version));
}

static int64_t store_device(struct writer *writer, const Profd__GpuDevice *device)
{
    return SQL_INT(&writer->sql, 0,
                   "INSERT INTO gpus (uuid, name, number, memory, multiprocessors, capability)"
                   " VALUES (?1, ?2, ?3, ?4, ?5, ?6 || '.' || ?7) ON CONFLICT DO UPDATE SET"
                   " multiprocessors = coalesce(multiprocessors, ?5),"
                   " capability = coalesce(capability, ?6 || '.' || ?7) RETURNING gpu_id",
                   repaired_or_null(device->uuid), repaired_or_null(device->name),
                   sql_int(device->number), sql_int((int64_t)device->memory),
                   sql_int(device->multiprocessors), sql_int(device->major_version),
                   sql_int(device->minor_version));
}

/* Devices that were never described are told apart by their numbers alone. */
static int64_t store_unknown_device(struct writer *writer, uint32_t number)
{
    int64_t id =
        SQL_INT(&writer->sql, 0, "SELECT gpu_id FROM gpus WHERE uuid IS NULL AND number = ?",
                sql_int(number));
    return id ? id
              : SQL_INT(&writer->sql, 0, "INSERT INTO gpus (number) VALUES (?) RETURNING gpu_id",
                        sql_int(number));
}

int64_t gpu_id_of(struct writer *writer, struct process_state *process, const Profd__Gpu *report,
                  uint32_t device)
{
    const int64_t *known = hash_map_get(&process->gpu.gpu_ids, MAP_KEY(device, 0));
    if (LIKELY(known))
        return *known;
    const Profd__GpuDevice *described = NULL;
    for (size_t index = 0; index < report->n_devices; index++) {
        if (report->devices[index]->number == device && report->devices[index]->uuid[0])
            described = report->devices[index];
    }
    int64_t id = described ? store_device(writer, described) : store_unknown_device(writer, device);
    int64_t *entry =
        check_allocated(writer, hash_map_put(&process->gpu.gpu_ids, MAP_KEY(device, 0)));
    if (entry)
        *entry = id;
    return id;
}

/* ---- The state ---- */

/* Whether data is expected in this state, so that what comes after `until_ts` is missing. */
static bool has_gap(Profd__GpuState state)
{
    return state == PROFD__GPU_STATE__GPU_COLLECTING || state >= PROFD__GPU_STATE__GPU_HELD;
}

static const enum loss_id gap_reasons[] = {
    [PROFD__GPU_STATE__GPU_COLLECTING] = LOSS_GPU_NOT_DELIVERED,
    [PROFD__GPU_STATE__GPU_HELD] = LOSS_GPU_HELD,
    [PROFD__GPU_STATE__GPU_TAKEN] = LOSS_GPU_TAKEN,
    [PROFD__GPU_STATE__GPU_NO_CUPTI] = LOSS_GPU_NO_CUPTI,
    [PROFD__GPU_STATE__GPU_FAILED] = LOSS_GPU_FAILED,
};

static void record_gap(struct writer *writer, const struct process_state *process, int64_t end)
{
    const struct gpu_state *gpu = &process->gpu;
    if (gpu->is_known && has_gap(gpu->state) && gpu->until_ts < MIN(end, writer->time.stop_ts))
        writer_record_loss(writer, process, gap_reasons[gpu->state], gpu->until_ts, end, 0);
}

static void change_state(struct writer *writer, struct process_state *process,
                         const Profd__Gpu *report)
{
    struct gpu_state *gpu = &process->gpu;
    int64_t since = MAX((int64_t)report->since + writer->work.shift, process->seen.first_ts);
    bool was_collecting = gpu->is_known && gpu->state == PROFD__GPU_STATE__GPU_COLLECTING;
    /* Collection stops a moment after the last flush that reached, and that moment is no gap. */
    if (!was_collecting || since - gpu->until_ts > USUAL_START_DELAY)
        record_gap(writer, process, since);
    bool was_silent = !gpu->is_known || !has_gap(gpu->state);
    /* A session's start waits for the processes that are there, but nothing waits for a new one. */
    int64_t excused = process->seen.first_ts > writer->time.start_ts ? 0 : USUAL_START_DELAY;
    if (report->state == PROFD__GPU_STATE__GPU_COLLECTING && was_silent && writer->live.wants_gpu &&
        report->since != 0 && since > process->seen.first_ts + excused)
        writer_record_loss(writer, process, LOSS_GPU_LATE,
                           gpu->is_known ? gpu->until_ts : process->seen.first_ts, since, 0);
    gpu->until_ts = gpu->is_known ? MAX(gpu->until_ts, since) : since;
    gpu->state = report->state;
    gpu->is_known = true;
}

/* Each report says so again, and one row covers them all. */
static bool extend_partial(struct writer *writer, const struct process_state *process,
                           int64_t start, int64_t end)
{
    return SQL_INT(&writer->sql, 0,
                   "UPDATE losses SET dur = max(dur, ?3 - ts) WHERE reason = 'gpu_partial'"
                   " AND process_id = ?1 AND ts <= ?3 AND ts + dur >= ?2 RETURNING 1",
                   sql_int(process->id), sql_int(start), sql_int(MIN(end, writer->time.stop_ts)));
}

static void record_losses(struct writer *writer, const struct process_state *process,
                          const Profd__Gpu *report)
{
    _Static_assert(LOSS_GPU_DROPPED + PROFD__GPU_LOSS_REASON__GPU_PARTIAL == LOSS_GPU_PARTIAL,
                   "the table of reasons has those of the wire in their order");
    for (size_t index = 0; index < report->n_losses; index++) {
        const Profd__GpuLoss *loss = report->losses[index];
        int64_t start = (int64_t)loss->start + writer->work.shift;
        int64_t end = (int64_t)loss->end + writer->work.shift;
        if (loss->reason == PROFD__GPU_LOSS_REASON__GPU_PARTIAL &&
            extend_partial(writer, process, start, end))
            continue;
        /* They are only known to be lost some time after, such as in the flush that stops a
         * session. */
        writer_record_loss(writer, process, LOSS_GPU_DROPPED + loss->reason, start,
                           MIN(end, writer->time.stop_ts), (int64_t)loss->records);
    }
}

void gpu_add_report(struct writer *writer, struct process_state *process, const Profd__Gpu *report)
{
    struct gpu_state *gpu = &process->gpu;
    hash_map_free(&gpu->gpu_ids);
    gpu_add_records(writer, process, report);
    record_losses(writer, process, report);
    if (gpu->is_known && gpu->state == PROFD__GPU_STATE__GPU_COLLECTING)
        gpu->until_ts = MAX(gpu->until_ts, (int64_t)report->until + writer->work.shift);
    /* What happens after the stop is not this session's story. */
    if (gpu->is_known && (int64_t)report->since + writer->work.shift >= writer->time.stop_ts)
        return;
    if (!gpu->is_known || gpu->state != report->state)
        change_state(writer, process, report);
    if (gpu->state == PROFD__GPU_STATE__GPU_COLLECTING)
        gpu->until_ts = MAX(gpu->until_ts, (int64_t)report->until + writer->work.shift);
    SQL_RUN(&writer->sql, "INSERT OR REPLACE INTO gpu_status VALUES (?, ?, ?, ?, ?, ?)",
            sql_int(process->id), sql_int(process->pid), sql_string(gpu_state_name(gpu->state)),
            repaired_or_null(report->detail), sql_int(gpu->until_ts),
            sql_string(has_gap(gpu->state) ? loss_reasons[gap_reasons[gpu->state]].name : NULL));
}

void gpu_close(struct writer *writer, struct process_state *process, bool has_ended)
{
    if (!process->gpu.is_known)
        return;
    record_gap(writer, process, process->seen.last_ts);
    SQL_RUN(&writer->sql, "UPDATE gpu_status SET until_ts = ?, gap = NULL WHERE process_id = ?",
            sql_int(process->gpu.until_ts), sql_int(process->id));
    if (has_ended)
        SQL_RUN(&writer->sql,
                "UPDATE threads SET end_ts = max(start_ts, ?) WHERE process_id = ? AND source_id "
                "IS NULL",
                sql_int(process->seen.last_ts), sql_int(process->id));
}

void gpu_reload(struct writer *writer, struct process_state *process)
{
    SQL_ROWS row =
        SQL_QUERY(&writer->sql, "SELECT state, until_ts FROM gpu_status WHERE process_id = ?",
                  sql_int(process->id));
    if (!sql_next(&writer->sql, row))
        return;
    struct gpu_state *gpu = &process->gpu;
    gpu->is_known = true;
    gpu->until_ts = sqlite3_column_int64(row, 1);
    while (gpu->state < PROFD__GPU_STATE__GPU_FAILED &&
           strcmp(gpu_state_name(gpu->state), sql_column_text(row, 0).data) != 0)
        gpu->state++;
}
