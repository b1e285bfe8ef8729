#include "schema/session/reader.h"

#include "common/json.h"
#include "schema/session/birth_stacks.h"
#include "schema/session/members.h"

#include <errno.h>
#include <stdio.h>

/* The caches start over past these. */
#define NAME_CACHE_BYTES (8 * MIB)
#define NAMES_READ_AHEAD 64
#define LABEL_CACHE_COUNT (64 * KIB)

void reader_init(struct reader *reader, sqlite3 *db)
{
    *reader = (struct reader){
        .known_until = INT64_MAX,
        .names = HASH_MAP_OF(struct name *),
        .labels = HASH_MAP_OF(int64_t),
    };
    sql_init(&reader->sql, db);
}

static void forget_names(struct reader *reader)
{
    MAP_FOR_EACH (struct name *, name, &reader->names)
        free(*name.value);
    if (reader->names.count > 0)
        memset(reader->recent_names, 0, sizeof reader->recent_names);
    hash_map_free(&reader->names);
    reader->name_bytes = 0;
}

void reader_shed_memory(struct reader *reader)
{
    forget_names(reader);
    hash_map_free(&reader->labels);
    reader_forget_chunks(reader);
    chunk_codec_free(&reader->codec);
}

void reader_release(struct reader *reader)
{
    sql_forget_statements(&reader->sql);
    reader_shed_memory(reader);
    hash_map_free(&reader->retained_by_process);
    birth_stacks_forget(reader);
    symbols_close(&reader->symbols);
    lease_release(&reader->lease);
}

sqlite3_stmt *reader_pin(struct reader *reader)
{
    sqlite3_stmt *pin = SQL_QUERY(&reader->sql, "SELECT 1 FROM main.meta");
    sql_next(&reader->sql, pin);
    reader_note_retained(reader);
    return pin;
}

void reader_summarise(struct reader *reader, struct session_summary *summary)
{
    *summary = (struct session_summary){.start_ts = -1};
    SQL_FOR_EACH (rows, &reader->sql, "SELECT key, value FROM main.meta") {
        const char *key = sql_column_text(rows, 0).data;
        if (strcmp(key, "name") == 0)
            snprintf(summary->name, sizeof summary->name, "%s", sql_column_text(rows, 1).data);
        else if (strcmp(key, "state") == 0)
            snprintf(summary->state, sizeof summary->state, "%s", sql_column_text(rows, 1).data);
        else if (strcmp(key, "start_ts") == 0)
            summary->start_ts = sqlite3_column_int64(rows, 1);
        else if (strcmp(key, "last_ts") == 0)
            summary->last_ts = sqlite3_column_int64(rows, 1);
    }
    reader_note_retained(reader);
    summary->first_ts = CLAMP(reader->retained.outline_ts, summary->start_ts, summary->last_ts);
    if (summary->start_ts < 0 || summary->last_ts < summary->start_ts)
        sql_fail(&reader->sql, -EBADMSG,
                 "the file is damaged, or is a copy of a session that was still recording; copy "
                 "that with `profctl save`");
}

int64_t reader_ts_at_wall_time(struct reader *reader, int64_t wall_time)
{
    /* A time that the clock jumped over maps to the jump; one that it showed twice, to the later.
     */
    return SQL_INT(&reader->sql, wall_time,
                   "SELECT coalesce((SELECT min(ts + (?1 - wall_ts), coalesce((SELECT min(ts)"
                   " FROM main.wall_clock WHERE ts > sample.ts), 9223372036854775807))"
                   " FROM main.wall_clock AS sample WHERE wall_ts <= ?1 ORDER BY ts DESC),"
                   " (SELECT ts + (?1 - wall_ts) FROM main.wall_clock ORDER BY ts))",
                   sql_int(wall_time));
}

int64_t reader_wall_time_at(struct reader *reader, int64_t ts)
{
    return SQL_INT(
        &reader->sql, ts,
        "SELECT wall_ts + (?1 - ts) FROM main.wall_clock WHERE ts <= ?1 ORDER BY ts DESC",
        sql_int(ts));
}

int64_t reader_resolve_time(struct reader *reader, const struct session_summary *session,
                            struct typed_time time)
{
    if (time.base == TIME_AFTER_START)
        return saturating_add(session->start_ts, time.nanoseconds);
    if (time.base == TIME_BEFORE_END)
        return saturating_add(session->last_ts, -MAX(time.nanoseconds, -INT64_MAX));
    return time.base == TIME_WALL_CLOCK ? reader_ts_at_wall_time(reader, time.nanoseconds)
                                        : time.nanoseconds;
}

void selection_add_process(struct reader *reader, struct hash_map *processes, int64_t process_id)
{
    const struct members *members = reader->members;
    int64_t host_id = members ? members_host_of(members, members_find(members, process_id)) : 0;
    sql_check_memory(&reader->sql, hash_map_put(processes, MAP_KEY(process_id, 0)) &&
                                       (!members || hash_map_put(processes, MAP_KEY(host_id, 1))));
}

bool reader_selects_name(struct reader *reader, const struct selection *selection, int64_t name_id)
{
    const struct name *name = reader_name(reader, name_id);
    for (size_t index = 0; index < selection->category_count; index++) {
        if (text_equal(name->category, text_of(selection->categories[index])))
            return true;
    }
    return selection->category_count == 0 || name->is_expired;
}

static struct text copy_to(char **place, struct text text)
{
    struct text copy = {memcpy(*place, text.data, text.size), text.size};
    *place += text.size;
    *(*place)++ = '\0';
    return copy;
}

static struct name *make_name(struct reader *reader, struct text category, struct text text)
{
    AUTO_BUFFER json = {0};
    buffer_append_string(&json, "\"cat\":");
    json_append_string(&json, category);
    buffer_append_string(&json, ",\"name\":");
    json_append_string(&json, text);
    size_t size = sizeof(struct name) + category.size + text.size + json.size + 3;
    struct name *name = json.failed ? NULL : malloc(size);
    if (!name)
        return NULL;
    char *place = (char *)(name + 1);
    name->category = copy_to(&place, category);
    name->text = copy_to(&place, text);
    name->json = copy_to(&place, buffer_text(&json));
    name->is_expired = false;
    reader->name_bytes += size + 64;
    return name;
}

static const struct name *remember_name(struct reader *reader, sqlite3_stmt *row)
{
    int64_t name_id = sqlite3_column_int64(row, 0);
    reader->next_name_id = name_id < INT64_MAX ? name_id + 1 : 0;
    struct name **known = hash_map_get(&reader->names, MAP_KEY(name_id, 0));
    if (known)
        return *known;
    struct name *name = make_name(reader, sql_column_text(row, 1), sql_column_text(row, 2));
    struct name **entry = name ? hash_map_put(&reader->names, MAP_KEY(name_id, 0)) : NULL;
    if (!entry) {
        sql_check_memory(&reader->sql, false);
        free(name);
        return NULL;
    }
    *entry = name;
    return name;
}

/* Names are numbered as they first appear, so more than the cache holds tend to be asked for in
 * order. Reading ahead spares them a transaction each. */
static NOINLINE const struct name *load_name(struct reader *reader, int64_t name_id)
{
    static const struct name placeholder = {{"", 0}, {"", 0}, {"", 0}, false};
    if (reader->name_bytes > NAME_CACHE_BYTES)
        forget_names(reader);
    int ahead = name_id == reader->next_name_id ? NAMES_READ_AHEAD : 0;
    SQL_ROWS row = SQL_QUERY(&reader->sql,
                             "SELECT name_id, category, name FROM main.names"
                             " WHERE name_id BETWEEN ?1 AND ?1 + ?2 ORDER BY name_id",
                             sql_int(name_id), sql_int(ahead));
    static const struct name expired = {
        {"profd", 5}, {"(expired)", 9}, {"\"cat\":\"profd\",\"name\":\"(expired)\"", 32}, true};
    bool is_there = sql_next(&reader->sql, row) && sqlite3_column_int64(row, 0) == name_id;
    if (!is_there && reader_retained_now(reader).expiries != reader->retained.expiries) {
        reader->expired_while_read = -1;
        return &expired;
    }
    if (!is_there) {
        sql_fail(&reader->sql, -EBADMSG, "the file is damaged (a name is gone); use another copy");
        return &placeholder;
    }
    const struct name *name = remember_name(reader, row);
    while (name && reader->name_bytes <= NAME_CACHE_BYTES && sql_next(&reader->sql, row))
        remember_name(reader, row);
    return name ? name : &placeholder;
}

const struct name *reader_find_name(struct reader *reader, int64_t name_id)
{
    struct name **known = hash_map_get(&reader->names, MAP_KEY(name_id, 0));
    if (!known)
        return load_name(reader, name_id);
    reader->recent_names[(uint64_t)name_id % COUNT_OF(reader->recent_names)] =
        (struct recent_name){name_id, *known};
    return *known;
}

static int64_t load_label(struct sql *sql, enum label_kind kind, int64_t id)
{
    if (kind == LABEL_PID)
        return SQL_INT(sql, NO_LABEL, "SELECT pid FROM main.processes WHERE process_id = ?",
                       sql_int(id));
    if (kind == LABEL_TID)
        return SQL_INT(sql, NO_LABEL, "SELECT tid FROM main.threads WHERE thread_id = ?",
                       sql_int(id));
    return SQL_INT(sql, NO_LABEL,
                   "SELECT process_id FROM main.threads JOIN main.processes USING (process_id)"
                   " WHERE thread_id = ?",
                   sql_int(id));
}

int64_t reader_label(struct reader *reader, enum label_kind kind, int64_t id)
{
    int64_t *known = hash_map_get(&reader->labels, MAP_KEY(id, kind));
    if (known)
        return *known;
    if (reader->labels.count >= LABEL_CACHE_COUNT)
        hash_map_free(&reader->labels);
    int64_t label = load_label(&reader->sql, kind, id);
    known = reader->sql.error ? NULL : hash_map_put(&reader->labels, MAP_KEY(id, kind));
    if (known)
        *known = label;
    return label;
}

static int64_t label_or_zero(struct reader *reader, enum label_kind kind, int64_t id)
{
    int64_t label = reader_label(reader, kind, id);
    return label == NO_LABEL ? 0 : label;
}

int64_t reader_pid(struct reader *reader, int64_t process_id)
{
    return label_or_zero(reader, LABEL_PID, process_id);
}

int64_t reader_tid(struct reader *reader, int64_t thread_id)
{
    return label_or_zero(reader, LABEL_TID, thread_id);
}

int64_t reader_process_of_thread(struct reader *reader, int64_t thread_id)
{
    return label_or_zero(reader, LABEL_PROCESS, thread_id);
}
