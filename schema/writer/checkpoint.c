/* A copy of a process's live blocks in the file, from which a writer can start over. */
#include "schema/writer/state.h"

/* A copy is made once the chunks since the last are many, and outweigh it. */
enum {
    LEAST_CHUNKS = 40,
    BLOCKS_PER_CHUNK = 1000,
};

static void write_part(struct writer *writer, const struct process_state *process,
                       struct event_list *blocks)
{
    if (chunk_output_encode(&writer->buffers.output, EVENT_ALLOCATION, blocks))
        SQL_RUN(&writer->sql, "INSERT INTO live_blocks VALUES (?, ?, ?)", sql_int(process->id),
                sql_int(process->memory.last_ts),
                sql_blob(buffer_text(&writer->buffers.output.data)));
    event_list_clear(blocks);
}

static void checkpoint(struct writer *writer, struct process_state *process)
{
    struct memory_state *memory = &process->memory;
    SQL_RUN(&writer->sql, "DELETE FROM live_blocks WHERE process_id = ?", sql_int(process->id));
    CLEANUP(event_list_free) struct event_list blocks = {0};
    MAP_FOR_EACH (const struct block, entry, &memory->blocks) {
        if (chunk_is_full(&blocks))
            write_part(writer, process, &blocks);
        struct event *event = check_allocated(writer, event_list_append(&blocks));
        if (!event)
            return;
        event->name_id = (int64_t)entry.key.first;
        event->id = (int64_t)entry.key.second;
        event->value = entry.value->size;
        event->span_id = entry.value->span_id;
    }
    /* Even an empty part is written, as it has the time. */
    sql_check_memory(&writer->sql, ARRAY_RESERVE(blocks.events, blocks.capacity, 1));
    write_part(writer, process, &blocks);
    memory->checkpoint_ts = memory->last_ts;
    memory->chunks_since_checkpoint = 0;
}

void memory_checkpoint_if_due(struct writer *writer, struct process_state *process)
{
    const struct memory_state *memory = &process->memory;
    /* The first is made at once, so that a process without one has never allocated. */
    size_t enough =
        memory->checkpoint_ts == 0 ? 1 : LEAST_CHUNKS + memory->blocks.count / BLOCKS_PER_CHUNK;
    if (memory->chunks_since_checkpoint >= enough)
        checkpoint(writer, process);
}

void memory_cover(struct writer *writer, int64_t process_id, int64_t ts)
{
    struct process_state *process = process_find(writer, process_id);
    if (process && process->memory.checkpoint_ts < MIN(ts, process->memory.last_ts))
        checkpoint(writer, process);
}

int64_t memory_covered_until(struct writer *writer, int64_t process_id)
{
    const struct process_state *process = process_find(writer, process_id);
    return process ? process->memory.checkpoint_ts : INT64_MAX;
}

static void replay(struct writer *writer, struct process_state *process, sqlite3_stmt *rows,
                   int64_t after_ts)
{
    CLEANUP(event_list_free) struct event_list list = {0};
    while (sql_next(&writer->sql, rows) &&
           chunks_decode(writer, EVENT_ALLOCATION, sql_column_blob(rows, 0), &list)) {
        for (size_t index = 0; index < list.count; index++) {
            if (list.events[index].ts > after_ts)
                memory_replay(writer, process, &list.events[index]);
        }
        process->memory.chunks_since_checkpoint += after_ts >= 0;
    }
}

void memory_reload(struct writer *writer, struct process_state *process)
{
    struct sql *sql = &writer->sql;
    struct memory_state *memory = &process->memory;
    memory->checkpoint_ts = memory->last_ts =
        SQL_INT(sql, 0, "SELECT ts FROM live_blocks WHERE process_id = ?", sql_int(process->id));
    if (memory->checkpoint_ts == 0)
        return;
    int64_t part_count = SQL_INT(sql, 0, "SELECT count(*) FROM live_blocks WHERE process_id = ?",
                                 sql_int(process->id));
    sql_check_memory(sql, part_count < 2 ||
                              hash_map_reserve(&memory->blocks, (size_t)part_count * CHUNK_EVENTS));
    SQL_ROWS parts =
        SQL_QUERY(sql, "SELECT data FROM live_blocks WHERE process_id = ?", sql_int(process->id));
    replay(writer, process, parts, -1);
    SQL_ROWS later =
        SQL_QUERY(sql,
                  "SELECT data FROM chunks WHERE chunk_id IN (SELECT chunk_id FROM"
                  " chunks INDEXED BY chunks_by_end WHERE outline = 0 AND last_ts > ?"
                  " AND kind = ? AND process_id = ?) ORDER BY chunk_id",
                  sql_int(memory->checkpoint_ts), sql_int(EVENT_ALLOCATION), sql_int(process->id));
    replay(writer, process, later, memory->checkpoint_ts);
}
