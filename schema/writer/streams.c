#include "schema/writer/state.h"

/* The end of a stream, which nobody would report again if its commit failed. */
struct pending_end {
    struct map_key key;
    int64_t ts;
    const char *reason;
    bool has_status;
    int wait_status;
};

static int64_t shift_of(const struct writer *writer, const struct stream_source *source)
{
    return writer->time.clock_offset - source->hello->time_namespace_offset;
}

struct process_state *process_state_new(struct writer *writer, int64_t id, int64_t pid)
{
    struct process_state *process = check_allocated(writer, calloc(1, sizeof *process));
    if (!process)
        return NULL;
    process->id = id;
    process->pid = pid;
    process->share = shares_join(writer, id);
    process->step.ts = INT64_MIN;
    process->async.latest = HASH_MAP_OF(size_t);
    list_init(&process->streams);
    process->stats.sums = span_stats_new();
    points_init(&process->points);
    gpu_init(&process->gpu);
    memory_init(&process->memory);
    list_append(&writer->live.processes, &process->link);
    return process;
}

struct stream_state *stream_state_new(struct writer *writer, struct process_state *process,
                                      struct text stream_id)
{
    /* Its end is told only once, and must not be lost for want of memory then. */
    bool has_room_for_end = ARRAY_RESERVE(writer->live.ends, writer->live.end_capacity,
                                          writer->live.end_count + writer->live.streams.count + 1);
    struct stream_state *stream = has_room_for_end ? calloc(1, sizeof *stream) : NULL;
    struct stream_state **entry =
        stream ? hash_map_put(&writer->live.streams, stream_key(stream_id)) : NULL;
    if (!sql_check_memory(&writer->sql, entry)) {
        free(stream);
        return NULL;
    }
    stream->process = process;
    stream->key = stream_key(stream_id);
    stream->threads = HASH_MAP_OF(struct thread_state *);
    stream->last_ts = stream->until = process->seen.last_ts;
    list_append(&process->streams, &stream->link);
    *entry = stream;
    return stream;
}

struct process_state *process_find(struct writer *writer, int64_t id)
{
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes) {
        if (process->id == id)
            return process;
    }
    return NULL;
}

static struct process_state *process_for(struct writer *writer, const struct stream_source *source,
                                         int64_t start_ts)
{
    int64_t id = process_row_find_or_add(writer, source, start_ts);
    struct process_state *process = id != 0 ? process_find(writer, id) : NULL;
    if (process)
        return process;
    process = process_state_new(writer, id, source->pid);
    if (process) {
        process->seen.first_ts = process->seen.last_ts = MAX(start_ts, writer->time.follows_from);
        process->seen.last_gap_ts = INT64_MIN;
        process->seen.is_whole = start_ts >= writer->time.follows_from &&
                                 source->hello->is_recording && !source->hello->is_forked;
    }
    return process;
}

static struct stream_state *add_stream(struct writer *writer, const struct stream_source *source)
{
    const Profd__Stream *hello = source->hello;
    int64_t start_ts = (int64_t)hello->start + shift_of(writer, source);
    struct process_state *process = process_for(writer, source, start_ts);
    struct stream_state *stream =
        process ? stream_state_new(writer, process, text_of_bytes(hello->id)) : NULL;
    if (!stream)
        return NULL;
    struct sql *sql = &writer->sql;
    SQL_RUN(sql,
            "INSERT INTO sources VALUES (NULL, ?, ?, 0, ?, 0) ON CONFLICT DO UPDATE SET ended = 0",
            sql_blob(text_of_bytes(hello->id)), sql_int(process->id), sql_int(stream->until));
    SQL_ROWS row =
        SQL_QUERY(sql, "SELECT source_id, last_sequence FROM sources WHERE stream_id = ?",
                  sql_blob(text_of_bytes(hello->id)));
    if (sql_next(sql, row)) {
        stream->id = sqlite3_column_int64(row, 0);
        stream->last_sequence = (uint64_t)sqlite3_column_int64(row, 1);
    }
    /* A process that found no daemon at first was not recording until it connected. */
    int64_t connected_ts = source->connected + writer->time.clock_offset;
    if (!hello->is_recording && connected_ts > writer->time.follows_from) {
        writer_record_loss(writer, process, LOSS_NOT_CONNECTED, process->seen.first_ts,
                           connected_ts, 0);
        stream->until = CLAMP(connected_ts - 1, stream->until, writer->time.stop_ts);
    }
    return stream;
}

/* The daemon checks a stream's id against those that it knows, and the file knows earlier ones. */
static bool is_impostor(struct writer *writer, const struct stream_source *source)
{
    return SQL_INT(&writer->sql, 0,
                   "SELECT 1 FROM sources JOIN processes USING (process_id)"
                   " WHERE stream_id = ? AND (pid != ? OR uid != ?)",
                   sql_blob(text_of_bytes(source->hello->id)), sql_int(source->pid),
                   sql_int(source->uid));
}

struct stream_state *stream_state_for(struct writer *writer, const struct stream_source *source)
{
    writer_begin(writer);
    writer->work.shift = shift_of(writer, source);
    struct stream_state **known = hash_map_get(&writer->live.streams, stream_key_of(source));
    if (LIKELY(known && (*known)->is_attached))
        return *known;
    if (is_impostor(writer, source))
        return NULL;
    struct stream_state *stream = known ? *known : add_stream(writer, source);
    if (!stream)
        return NULL;
    stream->is_attached = true;
    if (!known)
        process_row_add_modules(writer, stream->process, source->hello->modules,
                                source->hello->n_modules, writer->work.shift);
    return stream;
}

int writer_add_stream(struct writer *writer, const struct stream_source *source)
{
    if (writer->time.is_finished || stream_state_for(writer, source))
        return 0;
    return is_impostor(writer, source) ? -EPERM : 0;
}

bool stream_is_in_span(const struct stream_state *stream)
{
    MAP_FOR_EACH (struct thread_state *, entry, &stream->threads) {
        if ((*entry.value)->open.count > 0)
            return true;
    }
    return false;
}

struct stream_activity writer_activity(const struct writer *writer,
                                       const struct stream_source *source)
{
    struct stream_activity activity = {0};
    struct stream_state **stream = hash_map_get(&writer->live.streams, stream_key_of(source));
    if (!stream)
        return activity;
    activity.is_in_step = (*stream)->process->step.is_open;
    activity.is_in_span = stream_is_in_span(*stream);
    return activity;
}

void stream_advance(struct writer *writer, struct stream_state *stream, int64_t ts)
{
    ts = MIN(ts, writer->time.stop_ts);
    stream->last_ts = MAX(stream->last_ts, ts);
    stream->process->seen.last_ts = MAX(stream->process->seen.last_ts, ts);
    writer->time.last_ts = MAX(writer->time.last_ts, ts);
    stream->has_changed = true;
    stream->process->has_changed = true;
}

static void stream_free(struct writer *writer, struct stream_state *stream)
{
    MAP_FOR_EACH (struct thread_state *, entry, &stream->threads)
        thread_free(writer, *entry.value);
    hash_map_free(&stream->threads);
    hash_map_remove(&writer->live.streams, stream->key);
    list_remove(&stream->link);
    free(stream);
}

static void stream_store(struct writer *writer, struct stream_state *stream)
{
    if (!stream->has_changed)
        return;
    stream->has_changed = false;
    MAP_FOR_EACH (struct thread_state *, entry, &stream->threads)
        thread_store(writer, stream->process, *entry.value);
    SQL_RUN(&writer->sql, "UPDATE sources SET last_sequence = ?, until_ts = ? WHERE source_id = ?",
            sql_int((int64_t)stream->last_sequence), sql_int(stream->until), sql_int(stream->id));
}

void process_store(struct writer *writer, struct process_state *process)
{
    if (!process->has_changed) {
        statistics_store(writer, process);
        return;
    }
    process->has_changed = false;
    LIST_FOR_EACH (struct stream_state, stream, &process->streams)
        stream_store(writer, stream);
    async_store(writer, process);
    stacks_store(writer, process);
    gpu_store(writer, process);
    for (enum event_kind kind = EVENT_INSTANT; kind < EVENT_KIND_END; kind++) {
        chunks_write(writer, process, kind, 0, &process->points.events[kind]);
        event_list_free(&process->points.events[kind]);
    }
    statistics_store(writer, process);
    memory_checkpoint_if_due(writer, process);
    steps_store(writer, process);
    SQL_RUN(&writer->sql, "UPDATE processes SET last_ts = max(last_ts, ?) WHERE process_id = ?",
            sql_int(process->seen.last_ts), sql_int(process->id));
}

void processes_store(struct writer *writer)
{
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes)
        process_store(writer, process);
    writer->buffers.waiting_bytes = 0;
}

static void close_process(struct writer *writer, struct process_state *process, const char *reason)
{
    async_close_all(writer, process, process->seen.last_ts);
    steps_end(writer, process, process->seen.last_ts, false);
    gpu_close(writer, process, reason != NULL);
    process_store(writer, process);
    statistics_settle(writer, process);
    SQL_RUN(&writer->sql,
            "UPDATE processes SET end_ts = iif(?1 IS NULL, NULL, last_ts), end_reason = ?1,"
            " used_ts = ?2 WHERE process_id = ?3",
            sql_string(reason), sql_int(writer->time.last_ts), sql_int(process->id));
    if (reason && process->tid_threads.may_have_rows)
        SQL_RUN(&writer->sql,
                "UPDATE threads SET end_ts = max(start_ts, ?) WHERE process_id = ?"
                " AND end_ts IS NULL",
                sql_int(process->seen.last_ts), sql_int(process->id));
    SQL_RUN(&writer->sql, "DELETE FROM live_blocks WHERE process_id = ?", sql_int(process->id));
}

void stream_close(struct writer *writer, struct stream_state *stream, const char *reason)
{
    struct process_state *process = stream->process;
    MAP_FOR_EACH (struct thread_state *, entry, &stream->threads) {
        thread_close_spans(writer, process, *entry.value, 0, stream->last_ts);
        if (reason)
            SQL_RUN(&writer->sql,
                    "UPDATE threads SET end_ts = max(start_ts, ?) WHERE thread_id = ?",
                    sql_int(stream->last_ts), sql_int((*entry.value)->id));
    }
    stacks_close(writer, process, stream->last_ts);
    stream_advance(writer, stream, stream->last_ts);
    stream_store(writer, stream);
    SQL_RUN(&writer->sql, "UPDATE sources SET ended = 1 WHERE source_id = ?", sql_int(stream->id));
    stream_free(writer, stream);
    if (list_is_empty(&process->streams))
        close_process(writer, process, reason);
}

void process_free(struct writer *writer, struct process_state *process)
{
    LIST_FOR_EACH (struct stream_state, stream, &process->streams)
        stream_free(writer, stream);
    points_free(&process->points);
    span_stats_free(&process->stats.sums);
    event_list_free(&process->async.open);
    hash_map_free(&process->async.latest);
    gpu_free(&process->gpu);
    stacks_free(&process->stacks);
    hash_map_free(&process->tid_threads.known);
    memory_release(writer, &process->memory);
    list_remove(&process->link);
    if (writer->live.host == process)
        writer->live.host = NULL;
    free(process);
}

static void apply_end(struct writer *writer, struct stream_state *stream,
                      const struct pending_end *end)
{
    struct process_state *process = stream->process;
    if (end->has_status)
        process_row_note_end(&writer->sql, process->id, end->wait_status);
    stream_advance(writer, stream, MAX(end->ts, process->stacks.read_ts + 1));
    stream_close(writer, stream, stream->last_ts < writer->time.stop_ts ? end->reason : NULL);
    if (list_is_empty(&process->streams))
        process_free(writer, process);
}

void streams_apply_ends_again(struct writer *writer)
{
    size_t kept = 0;
    for (size_t index = 0; index < writer->live.end_count; index++) {
        struct pending_end end = writer->live.ends[index];
        struct stream_state **stream = hash_map_get(&writer->live.streams, end.key);
        if (stream)
            apply_end(writer, *stream, &end);
        if (stream || writer->sql.error)
            writer->live.ends[kept++] = end;
    }
    writer->live.end_count = kept;
}

void writer_end_stream(struct writer *writer, const struct stream_source *source,
                       const struct stream_end *end)
{
    if (writer->time.is_finished)
        return;
    struct stream_state *stream = stream_state_for(writer, source);
    hash_map_remove(&writer->counts.by_stream, stream_key_of(source));
    if (stream && !end->is_whole && stream->until < writer->time.stop_ts)
        writer_record_loss(writer, stream->process, LOSS_NOT_SALVAGED, stream->until,
                           writer_advance(writer, end->noticed), 0);
    struct pending_end pending = {
        stream_key_of(source), end->time ? end->time + writer->time.clock_offset : 0, end->reason,
        end->wait_status != NULL, end->wait_status ? *end->wait_status : 0};
    if ((stream || writer->sql.error) &&
        ARRAY_RESERVE(writer->live.ends, writer->live.end_capacity, writer->live.end_count + 1))
        writer->live.ends[writer->live.end_count++] = pending;
    if (stream)
        apply_end(writer, stream, &pending);
}
