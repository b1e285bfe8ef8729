/* Rebuilds the writer's state from the file, after a restart or a failed commit. */
#include "schema/writer/state.h"

void writer_forget_state(struct writer *writer)
{
    LIST_FOR_EACH (struct process_state, process, &writer->live.processes)
        process_free(writer, process);
    names_forget(writer);
    writer->maintenance.payers.listed_ts = 0;
    references_forget(writer);
}

static void load_open(struct writer *writer, const struct process_state *process, int64_t thread_id,
                      enum event_kind kind, struct event_list *list)
{
    SQL_ROWS row = SQL_QUERY(
        &writer->sql,
        "SELECT data FROM open_chunks WHERE process_id = ? AND thread_id = ? AND kind = ?",
        sql_int(process->id), sql_int(thread_id), sql_int(kind));
    if (sql_next(&writer->sql, row))
        chunks_decode(writer, kind, sql_column_blob(row, 0), list);
}

static struct process_state *load_process(struct writer *writer, sqlite3_stmt *row)
{
    struct process_state *process =
        process_state_new(writer, sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1));
    if (!process)
        return NULL;
    process->seen.first_ts = process->seen.last_ts = sqlite3_column_int64(row, 2);
    process->seen.last_gap_ts = writer->time.last_ts;
    load_open(writer, process, 0, EVENT_ASYNC, &process->async.open);
    async_reindex(writer, &process->async);
    load_open(writer, process, 0, EVENT_SAMPLES, &process->stacks.open);
    stacks_reindex(writer, &process->stacks);
    process->tid_threads.may_have_rows = true;
    steps_reload(writer, process);
    statistics_reload(writer, process);
    gpu_reload(writer, process);
    memory_reload(writer, process);
    return process;
}

static void load_streams(struct writer *writer, struct hash_map *by_id)
{
    SQL_ROWS rows =
        SQL_QUERY(&writer->sql,
                  "SELECT process_id, pid, last_ts, source_id, stream_id, last_sequence, until_ts"
                  " FROM sources JOIN processes USING (process_id) WHERE NOT ended"
                  " ORDER BY 1");
    struct process_state *process = NULL;
    while (sql_next(&writer->sql, rows)) {
        if (!process || process->id != sqlite3_column_int64(rows, 0))
            process = load_process(writer, rows);
        struct stream_state *stream =
            process ? stream_state_new(writer, process, sql_column_blob(rows, 4)) : NULL;
        if (!stream)
            return;
        stream->id = sqlite3_column_int64(rows, 3);
        stream->last_sequence = (uint64_t)sqlite3_column_int64(rows, 5);
        stream->until = sqlite3_column_int64(rows, 6);
        struct stream_state **entry =
            check_allocated(writer, hash_map_put(by_id, MAP_KEY(stream->id, 0)));
        if (entry)
            *entry = stream;
    }
}

static void load_threads(struct writer *writer, const struct hash_map *streams_by_id)
{
    SQL_FOR_EACH (rows, &writer->sql,
                  "SELECT source_id, serial, thread_id, tid FROM threads"
                  " WHERE outline IN (0, 1)"
                  " AND max(end_ts, used_ts) IS NULL ORDER BY +thread_id DESC") {
        struct stream_state **stream =
            hash_map_get(streams_by_id, MAP_KEY(sqlite3_column_int64(rows, 0), 0));
        uint64_t serial = (uint64_t)sqlite3_column_int64(rows, 1);
        if (!stream || hash_map_get(&(*stream)->threads, MAP_KEY(serial, 0)))
            continue;
        struct thread_state *thread = thread_state_new(writer, *stream, serial);
        if (!thread)
            return;
        thread->id = sqlite3_column_int64(rows, 2);
        thread->tid = sqlite3_column_int64(rows, 3);
        thread->flushed_ts = (*stream)->last_ts;
        load_open(writer, (*stream)->process, thread->id, EVENT_SPAN, &thread->open);
        thread->committed_depth = thread->open.count;
        thread->open_is_stored = thread->open.count > 0;
    }
}

void reload_state(struct writer *writer)
{
    int64_t stored = SQL_META(&writer->sql, "next_span_id", 1);
    writer->live.next_span_id = MAX(writer->live.next_span_id, stored);
    CLEANUP(hash_map_free) struct hash_map streams_by_id = HASH_MAP_OF(struct stream_state *);
    load_streams(writer, &streams_by_id);
    load_threads(writer, &streams_by_id);
}
