#include "client/formats/export/timeline/tracks.h"

#include "common/redact.h"
#include "schema/session/members.h"

#include <inttypes.h>

/* Above any pid that Linux gives out. */
#define FIRST_SPARE_ID 5000001

#define SHARED_TRACK_NAME "short threads"

void tracks_init(struct tracks *tracks, struct reader *reader, track_namer *name_track,
                 void *context)
{
    *tracks = (struct tracks){.reader = reader,
                              .name_track = name_track,
                              .context = context,
                              .pid_of_process = HASH_MAP_OF(int64_t),
                              .tid_of_thread = HASH_MAP_OF(int64_t),
                              .spare_id = FIRST_SPARE_ID};
}

void tracks_free(struct tracks *tracks)
{
    hash_map_free(&tracks->pid_of_process);
    hash_map_free(&tracks->tid_of_thread);
    hash_map_free(&tracks->taken);
    short_threads_free(&tracks->short_threads);
    buffer_free(&tracks->label.name);
}

/* A pid of 0 claims a pid; any other, a tid within that process. */
static int64_t claim(struct tracks *tracks, int64_t pid, int64_t wanted)
{
    if (wanted < 1 || wanted >= FIRST_SPARE_ID ||
        hash_map_get(&tracks->taken, MAP_KEY(pid, wanted)))
        return tracks->spare_id++;
    sql_check_memory(&tracks->reader->sql, hash_map_put(&tracks->taken, MAP_KEY(pid, wanted)));
    return wanted;
}

static void write_name(struct tracks *tracks, int64_t pid, int64_t tid, struct buffer *name)
{
    struct text text = name->size > 0 ? buffer_text(name) : text_of(tid ? "thread" : "process");
    tracks->name_track(tracks->context, (struct track){(int32_t)pid, (int32_t)tid}, text);
}

static int64_t remember(struct tracks *tracks, struct hash_map *map, int64_t key, int64_t id)
{
    int64_t *entry = hash_map_put(map, MAP_KEY(key, 0));
    if (sql_check_memory(&tracks->reader->sql, entry))
        *entry = id;
    return id;
}

/* Appends the name in the row's second column, and returns the id in its first. */
static int64_t read_label(struct sql *sql, sqlite3_stmt *row, struct buffer *name)
{
    if (!sql_next(sql, row))
        return 0;
    redact(name, sql_column_text(row, 1), FORM_TEXT);
    return sqlite3_column_int64(row, 0);
}

static void append_host(struct tracks *tracks, int64_t process_id, struct buffer *name)
{
    struct sql *sql = &tracks->reader->sql;
    SQL_ROWS row =
        process_id < 0
            ? SQL_QUERY(sql,
                        "SELECT 0, ' on ' || coalesce(host, session) FROM main.gpus"
                        " WHERE gpu_id = ?",
                        sql_int(-process_id))
            : SQL_QUERY(sql,
                        "SELECT 0, iif(process_id >= ?2, ' ', ' on ') || coalesce(host, session)"
                        " FROM main.processes WHERE process_id = ?1",
                        sql_int(process_id), sql_int(FIRST_HOST_ID));
    read_label(sql, row, name);
}

int32_t tracks_pid(struct tracks *tracks, int64_t process_id)
{
    const int64_t *known = hash_map_get(&tracks->pid_of_process, MAP_KEY(process_id, 0));
    if (known)
        return (int32_t)*known;
    struct sql *sql = &tracks->reader->sql;
    SQL_ROWS row = process_id < 0
                       ? SQL_QUERY(sql,
                                   "SELECT 0, 'GPU ' || coalesce(number, '?') || coalesce(' (' || "
                                   "name || coalesce(', ' || uuid, '') || ')', '')"
                                   " FROM main.gpus WHERE gpu_id = ?",
                                   sql_int(-process_id))
                       : SQL_QUERY(sql,
                                   "SELECT pid, name || coalesce(' (rank ' || rank || ')', '')"
                                   " FROM main.processes WHERE process_id = ?",
                                   sql_int(process_id));
    AUTO_BUFFER name = {0};
    int64_t real = read_label(sql, row, &name);
    int64_t pid = claim(tracks, 0, real);
    if (process_id == 0)
        buffer_append_string(&name, tracks->reader->members ? "all hosts" : "host");
    if (tracks->reader->members)
        append_host(tracks, process_id, &name);
    if (process_id > 0 && pid != real &&
        reader_label(tracks->reader, LABEL_PID, process_id) != NO_LABEL)
        buffer_printf(&name, " (pid %" PRId64 ")", real);
    write_name(tracks, pid, 0, &name);
    return (int32_t)remember(tracks, &tracks->pid_of_process, process_id, pid);
}

static int64_t read_thread_label(struct tracks *tracks, int64_t thread_id, struct buffer *name)
{
    struct sql *sql = &tracks->reader->sql;
    SQL_ROWS row = SQL_QUERY(sql, "SELECT tid, name FROM main.threads WHERE thread_id = ?",
                             sql_int(thread_id));
    return read_label(sql, row, name);
}

int32_t tracks_add(struct tracks *tracks, int64_t process_id, const char *kind, size_t number)
{
    int64_t pid = tracks_pid(tracks, process_id);
    int64_t tid = claim(tracks, pid, 0);
    AUTO_BUFFER name = {0};
    buffer_append_string(&name, kind);
    if (number > 1)
        buffer_printf(&name, " (%zu)", number);
    write_name(tracks, pid, tid, &name);
    return (int32_t)tid;
}

const struct thread_label *tracks_true_thread(struct tracks *tracks, int64_t thread_id)
{
    const int64_t *tid = hash_map_get(&tracks->tid_of_thread, MAP_KEY(thread_id, 0));
    if (!tid || *tid >= 0)
        return NULL;
    struct thread_label *label = &tracks->label;
    if (tracks->labelled_thread_id != thread_id) {
        buffer_clear(&label->name);
        label->tid = read_thread_label(tracks, thread_id, &label->name);
        sql_check_memory(&tracks->reader->sql, !label->name.failed);
        tracks->labelled_thread_id = thread_id;
    }
    return label;
}

int32_t tracks_add_chart(struct tracks *tracks, int64_t thread_id, struct buffer *name)
{
    if (tracks_true_thread(tracks, thread_id)) {
        buffer_append_string(name, SHARED_TRACK_NAME " (stacks)");
    } else {
        int64_t tid = read_thread_label(tracks, thread_id, name);
        buffer_printf(name, "%s (stacks of %" PRId64 ")", name->size > 0 ? "" : "thread", tid);
    }
    return (int32_t)tracks->spare_id++;
}

/* The tid of a shared track is remembered as its negative. */
static int64_t find_tid(struct tracks *tracks, int64_t process_id, int64_t thread_id)
{
    const int64_t *known = hash_map_get(&tracks->tid_of_thread, MAP_KEY(thread_id, 0));
    if (known)
        return llabs(*known);
    size_t number = 0;
    struct shared_track *shared =
        short_threads_find_track(&tracks->short_threads, process_id, thread_id, &number);
    if (shared && shared->tid == 0)
        shared->tid = tracks_add(tracks, process_id, SHARED_TRACK_NAME, number);
    if (shared)
        return -remember(tracks, &tracks->tid_of_thread, thread_id, -shared->tid);
    int64_t pid = tracks_pid(tracks, process_id);
    AUTO_BUFFER name = {0};
    int64_t real = read_thread_label(tracks, thread_id, &name);
    int64_t tid = claim(tracks, pid, real);
    if (tid != real && reader_label(tracks->reader, LABEL_TID, thread_id) != NO_LABEL)
        buffer_printf(&name, " (tid %" PRId64 ")", real);
    write_name(tracks, pid, tid, &name);
    return remember(tracks, &tracks->tid_of_thread, thread_id, tid);
}

struct track tracks_find(struct tracks *tracks, int64_t process_id, int64_t thread_id)
{
    int32_t pid = tracks_pid(tracks, process_id);
    return (struct track){pid, thread_id ? (int32_t)find_tid(tracks, process_id, thread_id) : 0};
}

/* ---- Slices that overlap ---- */

void track_group_reset(struct track_group *group, int64_t process_id, int64_t thread_id,
                       const char *name)
{
    while (group->count > 0)
        free(group->items[--group->count].ends);
    group->process_id = process_id;
    group->thread_id = thread_id;
    group->name = name;
}

void track_group_free(struct track_group *group)
{
    track_group_reset(group, 0, 0, NULL);
    free(group->items);
}

static NOINLINE bool add_slice_track(struct track_group *group, struct tracks *tracks)
{
    struct slice_track slices = {0};
    if (!ARRAY_RESERVE(group->items, group->capacity, group->count + 1) ||
        !ARRAY_RESERVE(slices.ends, slices.capacity, (size_t)2 * ENDS_AT_ONCE))
        return false;
    while (slices.depth < ENDS_AT_ONCE)
        slices.ends[slices.depth++] = INT64_MAX;
    int64_t pid = tracks_pid(tracks, group->process_id);
    int64_t tid = 0;
    if (group->count == 0 && !group->name) {
        tid = find_tid(tracks, group->process_id, group->thread_id);
    } else {
        AUTO_BUFFER name = {0};
        if (group->name)
            buffer_append_string(&name, group->name);
        else
            read_thread_label(tracks, group->thread_id, &name);
        if (group->count > 0)
            buffer_printf(&name, " (%zu)", group->count + 1);
        tid = claim(tracks, pid, group->name && group->count == 0 ? group->thread_id : 0);
        write_name(tracks, pid, tid, &name);
    }
    slices.track = (struct track){(int32_t)pid, (int32_t)tid};
    group->items[group->count++] = slices;
    return true;
}

const struct slice_track *track_group_search(struct track_group *group, struct tracks *tracks,
                                             int64_t start, int64_t end)
{
    for (size_t index = 0; index < group->count || add_slice_track(group, tracks); index++) {
        struct slice_track *slices = &group->items[index];
        if (!slice_track_admits(slices, start, end))
            continue;
        if (!ARRAY_RESERVE(slices->ends, slices->capacity, slices->depth + 1))
            break;
        slices->ends[slices->depth++] = end;
        return slices;
    }
    sql_check_memory(&tracks->reader->sql, false);
    return NULL;
}
