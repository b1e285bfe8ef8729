#include "schema/session/members.h"

#include "schema/codec/stack_event.h"

bool renumbering_add(struct renumbering *renumbering, int64_t own, int64_t merged)
{
    return ARRAY_PUSH(renumbering->pairs, renumbering->capacity, renumbering->count,
                      (struct id_pair){own, merged});
}

int64_t renumbering_get(const struct renumbering *renumbering, int64_t own)
{
    /* Until something expires, ids count up from 1. */
    size_t usual = (size_t)own - 1;
    if (LIKELY(usual < renumbering->count && renumbering->pairs[usual].own == own))
        return renumbering->pairs[usual].merged;
    const struct id_pair *pair = renumbering->count == 0
                                     ? NULL
                                     : bsearch(&own, renumbering->pairs, renumbering->count,
                                               sizeof *renumbering->pairs, compare_int64);
    return pair ? pair->merged : 0;
}

void member_free(struct member *member)
{
    free(member->path);
    free(member->names.pairs);
    free(member->gpus.pairs);
    free(member->sampled_gpus.pairs);
}

const struct member *members_find(const struct members *members, int64_t process_id)
{
    if (process_id >= FIRST_HOST_ID)
        return &members->items[MIN((size_t)(process_id - FIRST_HOST_ID), members->count - 1)];
    size_t low = 0;
    for (size_t high = members->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (members->items[middle].offsets.process < process_id)
            low = middle;
        else
            high = middle;
    }
    return &members->items[low];
}

/* ---- Translating ---- */

static inline void move_id(int64_t *id, int64_t offset)
{
    *id = *id != 0 ? (int64_t)((uint64_t)*id + (uint64_t)offset) : 0;
}

static void translate_rest(const struct member *member, enum event_kind kind, struct event *event)
{
    const struct id_offsets *offsets = &member->offsets;
    move_id(&event->thread_id, offsets->thread);
    if (kind_traits(kind)->has_launch) {
        event->gpu.launch_name_id = renumbering_get(&member->names, event->gpu.launch_name_id);
        return;
    }
    move_id(&event->span_id, offsets->span);
    move_id(&event->other_span_id, offsets->span);
    move_id(&event->other_thread_id,
            kind_traits(kind)->has_two_threads ? offsets->thread : offsets->span);
}

static int64_t merged_name(const void *member, int64_t own)
{
    return renumbering_get(&((const struct member *)member)->names, own);
}

static bool translate(const struct member *member, enum event_kind kind, struct event_list *list)
{
    bool is_sound = true;
    for (struct event *event = list->events; event < list->events + list->count; event++) {
        event->ts += member->shift;
        is_sound &= event->ts <= CHUNK_MAX_TIME && event->ts >= -CHUNK_MAX_TIME;
        event->name_id = renumbering_get(&member->names, event->name_id);
        if (kind == EVENT_SPAN) {
            move_id(&event->id, member->offsets.span);
            move_id(&event->span_id, member->offsets.span);
        } else {
            translate_rest(member, kind, event);
        }
    }
    return is_sound;
}

/* ---- Fetching ---- */

static void blame(struct reader *reader, size_t index, const struct chunk_ref *ref,
                  const char *reason)
{
    struct members *members = reader->members;
    struct member *member = &members->items[index];
    if (!members->skip) {
        sql_fail(&reader->sql, -EBADMSG, "%s: %s, or go on with --skip-unreadable", member->path,
                 reason);
        return;
    }
    if (!member->is_damaged)
        members->skip(member, reason);
    member->is_damaged = true;
    bool is_first = members->skipped.events == 0;
    members->skipped.from = is_first ? ref->first_ts : MIN(members->skipped.from, ref->first_ts);
    members->skipped.to = is_first ? ref->last_ts : MAX(members->skipped.to, ref->last_ts);
    members->skipped.events += MAX(ref->events, 1);
}

static bool unpack(struct reader *reader, size_t index, const struct chunk_ref *ref,
                   struct text data, struct event_list *list)
{
    int result = chunk_decode(&reader->codec, ref->kind, data, list);
    const struct member *member = &reader->members->items[index];
    if (result == 0 && kind_traits(ref->kind)->has_stack &&
        !event_list_rename_frames(list, merged_name, member))
        result = -ENOMEM;
    if (result == 0 && translate(member, ref->kind, list))
        return true;
    if (sql_check_memory(&reader->sql, result != -ENOMEM))
        blame(reader, index, ref,
              "the file is damaged (some events fail their checksum); use another copy");
    return false;
}

bool members_decode(struct reader *reader, const struct chunk_ref *ref, struct text data,
                    struct event_list *list)
{
    struct members *members = reader->members;
    const struct member *member = members_find(members, ref->process_id);
    size_t index = (size_t)(member - members->items);
    if (ref->id < 0)
        return unpack(reader, index, ref, data, list);
    struct reader *own = members->open(members, index);
    struct chunk_ref own_ref = {.id = ref->id - member->offsets.chunk,
                                .last_ts = ref->last_ts - member->shift};
    SQL_ROWS row = chunk_find_stored(own, &own_ref);
    if (row)
        return unpack(reader, index, ref, sql_column_blob(row, 0), list);
    if (own->sql.error) {
        blame(reader, index, ref, own->sql.failure.message);
    } else {
        reader->expired_while_read += ref->events;
        members->expired_until = MAX(members->expired_until, ref->last_ts);
    }
    return false;
}

struct home reader_home_of(struct reader *reader, int64_t process_id)
{
    struct members *members = reader->members;
    if (!members)
        return (struct home){&reader->sql, process_id};
    const struct member *member = members_find(members, process_id);
    size_t index = (size_t)(member - members->items);
    return (struct home){&members->open(members, index)->sql, process_id - member->offsets.process,
                         member->shift, index};
}

void reader_leave_home(struct reader *reader, const struct selection *selection,
                       const struct home *home)
{
    if (!reader->members || !home->sql->error)
        return;
    struct chunk_ref window = {.first_ts = selection->from, .last_ts = selection->to};
    blame(reader, home->member, &window, home->sql->failure.message);
    home->sql->error = 0;
}
