#include "schema/writer/state.h"

void chunks_insert(struct writer *writer, const struct chunk_track *track,
                   const struct event_list *list, bool is_loose)
{
    if (list->count == 0)
        return;
    int64_t last_ts = chunk_insert(&writer->buffers.output, track, list, is_loose);
    if (writer->retention.is_rolling && !writer->sql.error)
        references_note_chunk(writer, track, list, last_ts);
}

void chunks_write(struct writer *writer, struct process_state *process, enum event_kind kind,
                  int64_t thread_id, struct event_list *list)
{
    chunks_insert(writer, &(struct chunk_track){process->id, thread_id, kind, false}, list,
                  list->count < SMALL_CHUNK_EVENTS && !chunk_is_full(list));
    if (kind == EVENT_SPAN && list->count > 0) {
        sql_check_memory(&writer->sql,
                         span_stats_add(&process->stats.sums, list->events, list->count));
        process->stats.has_new = true;
    }
    if (kind == EVENT_ALLOCATION && list->count > 0)
        process->memory.chunks_since_checkpoint++;
    size_t size = list->count * sizeof(struct event) + list->arg_count * sizeof(struct arg) +
                  list->strings.bytes.size;
    writer->buffers.waiting_bytes -= MIN(size, writer->buffers.waiting_bytes);
    event_list_clear(list);
}

void chunks_write_open(struct writer *writer, const struct process_state *process,
                       enum event_kind kind, int64_t thread_id, const struct event_list *list)
{
    if (list->count == 0)
        SQL_RUN(&writer->sql,
                "DELETE FROM open_chunks WHERE process_id = ? AND thread_id = ? AND kind = ?",
                sql_int(process->id), sql_int(thread_id), sql_int(kind));
    else if (chunk_output_encode(&writer->buffers.output, kind, list))
        SQL_RUN(&writer->sql, "INSERT OR REPLACE INTO open_chunks VALUES (?, ?, ?, ?, ?)",
                sql_int(process->id), sql_int(thread_id), sql_int(kind),
                sql_int(chunk_bounds_of(list).first_ts),
                sql_blob(buffer_text(&writer->buffers.output.data)));
}

bool chunks_decode(struct writer *writer, enum event_kind kind, struct text chunk,
                   struct event_list *list)
{
    int result = chunk_decode(&writer->buffers.output.codec, kind, chunk, list);
    if (result < 0)
        sql_fail(&writer->sql, result, "cannot decode stored events: %s", strerror(-result));
    return result == 0;
}

bool chunks_load(struct writer *writer, enum event_kind kind, int64_t chunk_id,
                 struct event_list *list)
{
    event_list_clear(list);
    SQL_ROWS row =
        SQL_QUERY(&writer->sql, "SELECT data FROM chunks WHERE chunk_id = ?", sql_int(chunk_id));
    int result = sql_next(&writer->sql, row) ? chunk_decode(&writer->buffers.output.codec, kind,
                                                            sql_column_blob(row, 0), list)
                                             : -ENOENT;
    sql_check_memory(&writer->sql, result != -ENOMEM);
    return result == 0;
}

void chunks_remove(struct writer *writer, int64_t chunk_id)
{
    SQL_RUN(&writer->sql, "DELETE FROM chunks WHERE chunk_id = ?", sql_int(chunk_id));
}

/* The rows are copied first, as they are about to be removed. */
void chunks_list(struct writer *writer, sqlite3_stmt *rows, size_t most_bytes,
                 struct stored_chunks *chunks)
{
    chunks->count = 0;
    chunks->is_cut_short = false;
    for (size_t bytes = 0; sql_next(&writer->sql, rows);) {
        chunks->is_cut_short = bytes >= most_bytes;
        if (chunks->is_cut_short ||
            !sql_check_memory(&writer->sql,
                              ARRAY_RESERVE(chunks->items, chunks->capacity, chunks->count + 1)))
            break;
        struct stored_chunk *chunk = &chunks->items[chunks->count++];
        *chunk = (struct stored_chunk){
            .id = sqlite3_column_int64(rows, 0),
            .track = {sqlite3_column_int64(rows, 1), sqlite3_column_int64(rows, 2),
                      (enum event_kind)sqlite3_column_int(rows, 3), sqlite3_column_int64(rows, 4)},
            .first_ts = sqlite3_column_int64(rows, 5),
            .last_ts = sqlite3_column_int64(rows, 6),
            .events = sqlite3_column_int64(rows, 7),
            .has_outline = sqlite3_column_int(rows, 8),
            .bytes = (size_t)sqlite3_column_int64(rows, 9) + CHUNK_ROW_BYTES,
        };
        bytes += chunk->bytes;
    }
    sqlite3_reset(rows);
}

int64_t chunks_list_oldest(struct writer *writer, const struct share *share, int64_t stage,
                           int64_t before_ts, struct stored_chunks *chunks)
{
    /* A share's come from one index for each process, and are sorted before the first is given. */
    const size_t most_sorted = 256;
    struct sql *sql = &writer->sql;
    sqlite3_stmt *rows =
        share ? SQL_QUERY(sql,
                          STORED_CHUNKS " WHERE chunk_id IN (SELECT chunk_id FROM share_processes"
                                        " CROSS JOIN chunks INDEXED BY chunks_by_process"
                                        " USING (process_id) WHERE outline = ? AND last_ts < ? AND"
                                        " share_id = ? ORDER BY last_ts LIMIT ?) ORDER BY last_ts",
                          sql_int(stage), sql_int(before_ts), sql_int(share->id),
                          sql_int((int64_t)most_sorted))
              : SQL_QUERY(sql, STORED_CHUNKS " WHERE outline = ? AND last_ts < ? ORDER BY last_ts",
                          sql_int(stage), sql_int(before_ts));
    chunks_list(writer, rows, writer->space.step_bytes, chunks);
    bool has_more = chunks->is_cut_short || (share && chunks->count == most_sorted);
    return has_more ? chunks->items[chunks->count - 1].last_ts + 1 : before_ts;
}

void stored_chunks_free(struct stored_chunks *chunks)
{
    free(chunks->items);
}
