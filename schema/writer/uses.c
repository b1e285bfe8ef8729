/*
 * Names, threads and processes expire with the last thing that refers to them.
 *
 * Each has a `used_ts` that is no earlier than the end of any chunk that has it, so it can go once
 * every chunk ends later. That time is set ahead and remembered, so a name that is in every chunk
 * is written only now and then.
 */
#include "schema/writer/upkeep.h"

#include "common/varint.h"

#define OTHER_NAMES "(other names)"
#define MAX_REMEMBERED (128 * KIB)

enum {
    /* Of names that are in use for less than this, the outline keeps so many a minute apart. */
    SHORT_LIFE_MINUTES = 3,
    SHORT_LIVED_NAMES_KEPT = 1000,
};

enum used {
    USED_NAME,
    USED_THREAD,
};

struct use {
    int64_t until;
    bool is_in_outline;
};

void uses_forget(struct writer *writer)
{
    hash_map_free(&writer->uses.known);
    writer->uses.known = HASH_MAP_OF(struct use);
}

static struct use *use_of(struct writer *writer, enum used what, int64_t id)
{
    if (writer->uses.known.count >= MAX_REMEMBERED)
        uses_forget(writer);
    struct use *use = hash_map_put(&writer->uses.known, MAP_KEY(id, what));
    sql_check_memory(&writer->sql, use);
    return use;
}

int64_t uses_set_ahead(const struct writer *writer, int64_t ts)
{
    return ts + MIN((writer->last_ts - writer->reach.detail_ts) / 16, MINUTE);
}

void uses_note_new_name(struct writer *writer, int64_t name_id, int64_t until)
{
    struct use *use = use_of(writer, USED_NAME, name_id);
    if (use)
        use->until = until;
}

static int64_t name_bytes(int64_t size)
{
    return 2 * (size + SMALL_ROW_BYTES);
}

/* 0 if the outline has it already. */
static int64_t bytes_beyond_outline(struct writer *writer, enum used what, int64_t id)
{
    struct sql *sql = &writer->sql;
    if (what == USED_THREAD)
        return SQL_INT(sql, 0,
                       "SELECT ? + length(name) FROM threads WHERE thread_id = ? AND NOT outline",
                       sql_int(SMALL_ROW_BYTES), sql_int(id));
    int64_t size = SQL_INT(
        sql, -1,
        "SELECT length(name) + length(category) FROM names WHERE name_id = ? AND NOT outline",
        sql_int(id));
    return size < 0 ? 0 : name_bytes(size);
}

static void note(struct writer *writer, enum used what, int64_t id, int64_t ts, bool is_in_outline)
{
    struct use *use = id != 0 ? use_of(writer, what, id) : NULL;
    if (!use || (use->until >= ts && use->is_in_outline >= is_in_outline))
        return;
    if (is_in_outline && !use->is_in_outline)
        writer->uses.new_outline_bytes += bytes_beyond_outline(writer, what, id);
    *use = (struct use){MAX(use->until, uses_set_ahead(writer, ts)),
                        use->is_in_outline || is_in_outline};
    if (what == USED_NAME)
        SQL_RUN(&writer->sql,
                "UPDATE names SET used_ts = max(used_ts, ?), outline = outline | ?"
                " WHERE name_id = ?",
                sql_int(use->until), sql_int(is_in_outline), sql_int(id));
    else
        SQL_RUN(&writer->sql,
                "UPDATE threads SET used_ts = max(used_ts, ?), outline = outline | ?"
                " WHERE thread_id = ?",
                sql_int(use->until), sql_int(is_in_outline), sql_int(id));
}

void uses_note_chunk(struct writer *writer, const struct chunk_lane *lane,
                     const struct event_list *list, int64_t last_ts)
{
    struct byte_reader names = byte_reader_of(buffer_text(&writer->output.name_ids));
    for (uint64_t id = 0; names.at < names.end;) {
        id += varint_read(&names);
        note(writer, USED_NAME, (int64_t)id, last_ts, lane->is_outline);
    }
    if (lane->kind == EVENT_SPAN)
        note(writer, USED_THREAD, lane->thread_id, last_ts, lane->is_outline);
    bool has_two_threads = kind_has_two_threads(lane->kind);
    for (size_t index = 0; lane->kind != EVENT_SPAN && index < list->count; index++) {
        const struct event *event = &list->events[index];
        if (index == 0 || event->thread_id != event[-1].thread_id)
            note(writer, USED_THREAD, event->thread_id, last_ts, lane->is_outline);
        if (lane->kind == EVENT_GPU_WORK)
            note(writer, USED_NAME, event->gpu.launch_name_id, last_ts, lane->is_outline);
        if (has_two_threads && (index == 0 || event->other_thread_id != event[-1].other_thread_id))
            note(writer, USED_THREAD, event->other_thread_id, last_ts, lane->is_outline);
    }
}

void uses_note_error(struct writer *writer, int64_t thread_id, int64_t ts)
{
    if (writer->retention.is_rolling)
        note(writer, USED_THREAD, thread_id, ts, true);
}

/* ---- What only the writer's memory refers to ---- */

void uses_hold_name(struct writer *writer, int64_t name_id)
{
    note(writer, USED_NAME, name_id, writer->last_ts, false);
}

static void hold_open(struct writer *writer, const struct event_list *open)
{
    for (size_t index = 0; index < open->count; index++) {
        uses_hold_name(writer, open->events[index].name_id);
        note(writer, USED_THREAD, open->events[index].thread_id, writer->last_ts, false);
    }
}

static void hold_process(struct writer *writer, const struct process_state *process)
{
    hold_open(writer, &process->async.open);
    memory_hold_names(writer, &process->memory);
    size_t position = 0;
    for (struct map_key key; hash_map_next(&process->held_counters, &position, &key);)
        uses_hold_name(writer, (int64_t)key.first);
    position = 0;
    for (struct map_key key; hash_map_next(&process->stats, &position, &key);)
        uses_hold_name(writer, (int64_t)key.first);
    LIST_FOR_EACH (struct stream_state, stream, &process->streams) {
        position = 0;
        for (struct thread_state **thread;
             (thread = hash_map_next(&stream->threads, &position, NULL));)
            hold_open(writer, &(*thread)->open);
    }
}

/* ---- Sweeping ---- */

struct old_name {
    int64_t id;
    int64_t first_ts;
    int64_t used_ts;
    int64_t size;
};

static bool find_old_name(struct writer *writer, bool is_in_outline, int64_t floor,
                          struct old_name *name)
{
    SQL_ROWS row = SQL_QUERY(&writer->sql,
                             "SELECT name_id, first_ts, used_ts, length(name) + length(category)"
                             " FROM names WHERE outline = ? AND used_ts < ?",
                             sql_int(is_in_outline), sql_int(floor));
    if (!sql_next(&writer->sql, row))
        return false;
    *name = (struct old_name){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                              sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)};
    return true;
}

static void remove_name(struct writer *writer, const struct old_name *name, int64_t first_bucket)
{
    for (int64_t bucket = first_bucket; bucket <= name->used_ts; bucket += STATS_BUCKET)
        SQL_RUN(&writer->sql, "DELETE FROM name_stats WHERE bucket_ts = ? AND name_id = ?",
                sql_int(bucket), sql_int(name->id));
    SQL_RUN(&writer->sql, "DELETE FROM names WHERE name_id = ?", sql_int(name->id));
    writer->uses.has_removed_names = true;
}

static bool has_statistics(struct writer *writer, const struct old_name *name, int64_t first_bucket)
{
    bool has_any = false;
    for (int64_t bucket = first_bucket; bucket <= name->used_ts && !has_any; bucket += STATS_BUCKET)
        has_any =
            SQL_INT(&writer->sql, 0, "SELECT 1 FROM name_stats WHERE bucket_ts = ? AND name_id = ?",
                    sql_int(bucket), sql_int(name->id));
    return has_any;
}

static bool may_keep_another(struct writer *writer, const struct old_name *name)
{
    if (stats_bucket_of(name->used_ts) > writer->uses.quota_minute) {
        writer->uses.quota_minute = stats_bucket_of(name->used_ts);
        writer->uses.quota_used = 0;
    }
    int64_t fitting = writer->space.outline_share / (64 * SMALL_ROW_BYTES);
    return writer->uses.quota_used++ < MIN(fitting, SHORT_LIVED_NAMES_KEPT);
}

static void fold_statistics(struct writer *writer, const struct old_name *name,
                            int64_t first_bucket)
{
    int64_t other_id = writer_name_id(writer, text_of("profd"), text_of(OTHER_NAMES));
    note(writer, USED_NAME, other_id, writer->last_ts, true);
    for (int64_t bucket = first_bucket; bucket <= name->used_ts; bucket += STATS_BUCKET)
        SQL_RUN(
            &writer->sql,
            "INSERT INTO name_stats SELECT bucket_ts, ?, process_id, count, total, self, min,"
            " max, histogram FROM name_stats WHERE bucket_ts = ? AND name_id = ?" SPAN_STATS_ADD_UP,
            sql_int(other_id), sql_int(bucket), sql_int(name->id));
}

/* Its detail is gone. Returns the bytes by which the outline grows if it keeps the name. */
static int64_t retire_name(struct writer *writer, const struct old_name *name)
{
    int64_t first_bucket = stats_bucket_of(name->first_ts - SECOND);
    bool is_short_lived = name->used_ts - name->first_ts < SHORT_LIFE_MINUTES * MINUTE;
    bool is_counted = !is_short_lived || has_statistics(writer, name, first_bucket);
    if (!is_short_lived || (is_counted && may_keep_another(writer, name))) {
        SQL_RUN(&writer->sql, "UPDATE names SET outline = 1 WHERE name_id = ?", sql_int(name->id));
        return name_bytes(name->size);
    }
    if (is_counted)
        fold_statistics(writer, name, first_bucket);
    remove_name(writer, name, is_counted ? first_bucket : INT64_MAX);
    return 0;
}

/* A counter's name stays for its opening value, and is looked at again later. */
static void drop_outline_name(struct writer *writer, const struct old_name *name, int64_t floor)
{
    if (SQL_INT(&writer->sql, 0, "SELECT 1 FROM counter_openings WHERE name_id = ?",
                sql_int(name->id)))
        SQL_RUN(&writer->sql, "UPDATE names SET used_ts = ? WHERE name_id = ?",
                sql_int(floor + (writer->last_ts - floor) / 4), sql_int(name->id));
    else
        remove_name(writer, name, stats_bucket_of(name->used_ts));
}

static void sweep_names(struct writer *writer, int64_t detail_floor, int64_t outline_floor)
{
    int64_t bytes = 0;
    struct old_name name;
    for (int64_t left = upkeep_row_limit(writer); left > 0; left--) {
        if (find_old_name(writer, false, detail_floor, &name))
            bytes += retire_name(writer, &name);
        else if (find_old_name(writer, true, outline_floor, &name))
            drop_outline_name(writer, &name, outline_floor);
        else
            break;
    }
    if (bytes > 0)
        expiry_add_to_outline(writer, 0, bytes);
    if (writer->uses.has_removed_names)
        names_forget(&writer->name_cache);
    writer->uses.has_removed_names = false;
}

static void remove_process(struct writer *writer, int64_t id)
{
    struct sql *sql = &writer->sql;
    SQL_RUN(sql, "DELETE FROM gpu_status WHERE process_id = ?", sql_int(id));
    SQL_RUN(sql, "DELETE FROM modules WHERE process_id = ?", sql_int(id));
    SQL_RUN(sql, "DELETE FROM counter_marks WHERE process_id = ?", sql_int(id));
    SQL_RUN(sql, "DELETE FROM processes WHERE process_id = ?", sql_int(id));
}

/* Their rows in tables that are not keyed by process go in one pass over each. */
static void sweep_processes(struct writer *writer, int64_t floor)
{
#define OLD_PROCESSES                                                                              \
    "(SELECT process_id FROM processes WHERE used_ts < ?1 ORDER BY used_ts, process_id LIMIT ?2)"
    struct sql *sql = &writer->sql;
    int64_t most = upkeep_row_limit(writer) / 16;
    SQL_RUN(sql, "DELETE FROM sources WHERE process_id IN " OLD_PROCESSES, sql_int(floor),
            sql_int(most));
    SQL_RUN(sql, "DELETE FROM counter_openings WHERE process_id IN " OLD_PROCESSES, sql_int(floor),
            sql_int(most));
    SQL_RUN(sql, "DELETE FROM name_stats WHERE bucket_ts < ?1 AND process_id IN " OLD_PROCESSES,
            sql_int(floor), sql_int(most));
    for (int64_t id; most-- > 0 && (id = SQL_INT(sql, 0, "SELECT * FROM " OLD_PROCESSES,
                                                 sql_int(floor), sql_int(1))) != 0;)
        remove_process(writer, id);
}

static int64_t earliest_chunk_end(struct writer *writer, bool is_outline)
{
    return SQL_INT(&writer->sql, INT64_MAX, "SELECT min(last_ts) FROM chunks WHERE outline = ?",
                   sql_int(is_outline));
}

bool uses_sweep(struct writer *writer)
{
#define OLD_THREADS                                                                                \
    "SELECT thread_id FROM threads WHERE outline = 0 AND max(end_ts, used_ts) < ?1 UNION ALL"      \
    " SELECT thread_id FROM threads WHERE outline = 1 AND max(end_ts, used_ts) < ?2"
    struct sql *sql = &writer->sql;
    int64_t first_detail = earliest_chunk_end(writer, false);
    int64_t first_outline = earliest_chunk_end(writer, true);
    int64_t detail_floor = MIN(first_detail, writer->reach.detail_ts);
    int64_t outline_floor = MIN(MIN(first_outline, detail_floor), writer->reach.outline_ts);
    struct old_name name;
    if (find_old_name(writer, false, detail_floor, &name) ||
        find_old_name(writer, true, outline_floor, &name) ||
        SQL_INT(sql, 0, OLD_THREADS, sql_int(detail_floor), sql_int(outline_floor))) {
        LIST_FOR_EACH (struct process_state, process, &writer->processes)
            hold_process(writer, process);
        sweep_names(writer, detail_floor, outline_floor);
        SQL_RUN(sql, "DELETE FROM threads WHERE thread_id IN (" OLD_THREADS " LIMIT ?3)",
                sql_int(detail_floor), sql_int(outline_floor), sql_int(upkeep_row_limit(writer)));
        return true;
    }
    /* Outline threads are set ahead, and may outlast their process's row by a little. */
    if (!SQL_INT(sql, 0, "SELECT 1 FROM processes WHERE used_ts < ?", sql_int(outline_floor)))
        return false;
    sweep_processes(writer, outline_floor);
    return true;
}
