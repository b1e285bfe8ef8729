/*
 * Names and threads expire with the last thing that refers to them.
 *
 * A thread, and each share's use of a name, has a `used_ts` that is no earlier than the end of any
 * chunk that has it, so it can go once every chunk ends later. That time is set ahead and
 * remembered, so a name that is in every chunk is written only now and then.
 */
#include "schema/writer/state.h"

#define MAX_REMEMBERED (128 * KIB)
#define MORE_REMEMBERED_PER_STREAM KIB

enum used {
    USED_NAME,
    USED_THREAD,
};

struct use {
    int64_t until;
    int32_t lead_ms; /* by which it was last set ahead */
    bool is_in_outline;
};

/* A copy of a name's `until`. Names that are used together have ids in a row, and so lie together
 * here, where a hash map would scatter them over more than the caches hold. */
struct recent_use {
    int64_t name_id;
    int64_t share_id;
    int64_t until;
};

enum {
    RECENT_USES = 8192,
    RECENT_USES_PER_SHARE = 1021,
};

/* What refers to a name or a thread. */
struct user {
    const struct share *share;
    int64_t ts;
    bool is_in_outline;
    int64_t first_ts; /* if the name is new to the share; 0 if it may be old */
};

void references_forget(struct writer *writer)
{
    hash_map_free(&writer->references.known);
    writer->references.known = HASH_MAP_OF(struct use);
    free(writer->references.recent);
    writer->references.recent = NULL;
}

/* NULL until a name has been noted. */
static inline struct recent_use *recent_place(const struct writer *writer, int64_t share_id,
                                              int64_t name_id)
{
    uint64_t place = (uint64_t)name_id + (uint64_t)share_id * RECENT_USES_PER_SHARE;
    return writer->references.recent ? &writer->references.recent[place % RECENT_USES] : NULL;
}

static struct map_key key_of(int64_t share_id, enum used what, int64_t id)
{
    return MAP_KEY(id, share_id * 2 + what);
}

void references_forget_name(struct writer *writer, int64_t share_id, int64_t name_id)
{
    hash_map_remove(&writer->references.known, key_of(share_id, USED_NAME, name_id));
    struct recent_use *recent = recent_place(writer, share_id, name_id);
    if (recent)
        *recent = (struct recent_use){0};
}

static struct use *use_of(struct writer *writer, struct map_key key)
{
    if (writer->references.known.count >=
        MAX_REMEMBERED + writer->live.streams.count * MORE_REMEMBERED_PER_STREAM)
        references_forget(writer);
    return check_allocated(writer, hash_map_put(&writer->references.known, key));
}

int64_t references_name_bytes(int64_t size)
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
    int64_t size =
        SQL_INT(sql, -1,
                "SELECT length(name) + length(category) FROM names WHERE name_id = ?1"
                " AND NOT EXISTS (SELECT 1 FROM name_uses WHERE name_id = ?1 AND +outline)",
                sql_int(id));
    return size < 0 ? 0 : references_name_bytes(size);
}

/* Each job has its own row for a name, so one that stays in use is set ahead ever further. */
static int64_t lead_for(struct writer *writer, const struct user *user, enum used what,
                        const struct use *use)
{
    int64_t lead = share_detail_extent(writer, user->share) / 16;
    if (what == USED_NAME && use->until < user->ts)
        lead = MAX(lead, 2 * (use->lead_ms * MILLISECOND));
    return MIN(lead, MINUTE);
}

/* False if the share has no row for the name. Unlike an upsert, it runs no trigger. */
static bool renew_name(struct writer *writer, const struct user *user, int64_t id, int64_t until)
{
    SQL_RUN(&writer->sql,
            "UPDATE name_uses SET used_ts = max(used_ts, ?) WHERE name_id = ? AND share_id = ?",
            sql_int(until), sql_int(id), sql_int(user->share->id));
    return sql_changes(&writer->sql) > 0;
}

/* False if there is no such name any more. */
static bool note(struct writer *writer, const struct user *user, enum used what, int64_t id)
{
    struct use *use = id != 0 ? use_of(writer, key_of(user->share->id, what, id)) : NULL;
    if (!use || (use->until >= user->ts && use->is_in_outline >= user->is_in_outline))
        return true;
    if (user->is_in_outline && !use->is_in_outline)
        writer->references.new_outline_bytes += bytes_beyond_outline(writer, what, id);
    int64_t lead = lead_for(writer, user, what, use);
    bool is_renewal = use->until != 0 && !user->is_in_outline;
    *use = (struct use){MAX(use->until, user->ts + lead), (int32_t)(lead / MILLISECOND),
                        use->is_in_outline || user->is_in_outline};
    struct sql *sql = &writer->sql;
    if (what == USED_THREAD) {
        SQL_RUN(sql,
                "UPDATE threads SET used_ts = max(used_ts, ?), outline = outline | ?"
                " WHERE thread_id = ?",
                sql_int(use->until), sql_int(user->is_in_outline), sql_int(id));
        return true;
    }
    if (is_renewal && renew_name(writer, user, id, use->until))
        return true;
    SQL_RUN(sql,
            "INSERT INTO name_uses SELECT name_id, ?2, ?3, ?4, ?5 FROM names WHERE name_id = ?1"
            " ON CONFLICT DO UPDATE SET used_ts = max(used_ts, ?4), outline = outline | ?5",
            sql_int(id), sql_int(user->share->id), sql_int(user->first_ts), sql_int(use->until),
            sql_int(user->is_in_outline));
    if (sql_changes(sql) > 0)
        return true;
    references_forget_name(writer, user->share->id, id);
    return false;
}

static NOINLINE bool note_and_remember(struct writer *writer, const struct user *user, int64_t id)
{
    if (!note(writer, user, USED_NAME, id))
        return false;
    struct references *references = &writer->references;
    const struct use *use =
        hash_map_get(&references->known, key_of(user->share->id, USED_NAME, id));
    if (use && !references->recent)
        references->recent = calloc(RECENT_USES, sizeof *references->recent);
    struct recent_use *recent = recent_place(writer, user->share->id, id);
    if (use && recent)
        *recent = (struct recent_use){id, user->share->id, use->until};
    return true;
}

static inline bool note_name(struct writer *writer, const struct user *user, int64_t id)
{
    const struct recent_use *recent = recent_place(writer, user->share->id, id);
    return LIKELY(recent && recent->name_id == id && recent->share_id == user->share->id &&
                  recent->until >= user->ts && !user->is_in_outline) ||
           note_and_remember(writer, user, id);
}

bool references_note_name(struct writer *writer, const struct process_state *user, int64_t name_id)
{
    const struct batch_work *work = &writer->work;
    int64_t from = work->batch ? work->from_ts : writer->time.last_ts;
    int64_t to = work->batch ? (int64_t)work->batch->until + work->shift : writer->time.last_ts;
    return !writer->retention.is_rolling ||
           note_name(writer, &(struct user){&user->share, to, false, from}, name_id);
}

void references_note_outline_name(struct writer *writer, const struct share *share, int64_t name_id)
{
    note(writer, &(struct user){share, writer->time.last_ts, true}, USED_NAME, name_id);
}

static void note_names(struct writer *writer, const struct user *user, struct text name_ids)
{
    struct chunk_names names = chunk_names_of(name_ids);
    for (int64_t id; (id = chunk_names_next(&names));)
        note_name(writer, user, id);
}

void references_note_spans(struct writer *writer, const struct process_state *process,
                           int64_t thread_id, struct text name_ids, int64_t last_ts)
{
    if (!writer->retention.is_rolling)
        return;
    const struct user user = {&process->share, last_ts};
    note_names(writer, &user, name_ids);
    note(writer, &user, USED_THREAD, thread_id);
}

void references_note_chunk(struct writer *writer, const struct chunk_track *track,
                           const struct event_list *list, int64_t last_ts)
{
    struct share share = share_of_process(writer, track->process_id);
    const struct user *user = &(struct user){&share, last_ts, track->stage != STAGE_DETAIL};
    note_names(writer, user, buffer_text(&writer->buffers.output.name_ids));
    const struct kind_traits *traits = kind_traits(track->kind);
    if (traits->is_by_thread)
        note(writer, user, USED_THREAD, track->thread_id);
    for (size_t index = 0; !traits->is_by_thread && index < list->count; index++) {
        const struct event *event = &list->events[index];
        if (index == 0 || event->thread_id != event[-1].thread_id)
            note(writer, user, USED_THREAD, event->thread_id);
        if (traits->has_launch)
            note_name(writer, user, event->gpu.launch_name_id);
        if (traits->has_two_threads &&
            (index == 0 || event->other_thread_id != event[-1].other_thread_id))
            note(writer, user, USED_THREAD, event->other_thread_id);
    }
}

void references_note_error(struct writer *writer, int64_t thread_id, int64_t ts)
{
    const struct share *share = &writer->work.stream->process->share;
    if (writer->retention.is_rolling)
        note(writer, &(struct user){share, ts, true}, USED_THREAD, thread_id);
}

/* ---- What only the writer's memory refers to ---- */

void references_hold_name(struct writer *writer, const struct process_state *user, int64_t name_id)
{
    note_name(writer, &(struct user){&user->share, writer->time.last_ts}, name_id);
}

static void hold_open(struct writer *writer, const struct process_state *process,
                      const struct event_list *open)
{
    for (size_t index = 0; index < open->count; index++) {
        references_hold_name(writer, process, open->events[index].name_id);
        note(writer, &(struct user){&process->share, writer->time.last_ts}, USED_THREAD,
             open->events[index].thread_id);
    }
}

struct holder {
    struct writer *writer;
    const struct process_state *process;
};

static void hold_frame(void *context, int64_t name_id)
{
    const struct holder *holder = context;
    references_hold_name(holder->writer, holder->process, name_id);
}

void references_hold_all(struct writer *writer, const struct process_state *process, int64_t floor)
{
    hold_open(writer, process, &process->async.open);
    hold_open(writer, process, &process->stacks.open);
    sql_check_memory(&writer->sql, event_list_visit_frames(&process->stacks.open, hold_frame,
                                                           &(struct holder){writer, process}));
    memory_hold_names(writer, process);
    MAP_FOR_EACH (void, entry, &process->points.held_counters)
        references_hold_name(writer, process, (int64_t)entry.key.first);
    /* Held until now, these would outlast their spans, and newer ones would go to make room. */
    const struct user sums = {&process->share, MIN(floor, writer->time.last_ts)};
    MAP_FOR_EACH (void, entry, &process->stats.sums)
        note_name(writer, &sums, (int64_t)entry.key.first);
    LIST_FOR_EACH (struct stream_state, stream, &process->streams) {
        MAP_FOR_EACH (struct thread_state *, entry, &stream->threads)
            hold_open(writer, process, &(*entry.value)->open);
    }
}
