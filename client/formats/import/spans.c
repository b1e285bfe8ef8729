/* A thread's spans, in order of start, become a tree. One that outlasts another is not its child.
 */
#include "client/formats/import/state.h"

#include "proto/wire/wire_limits.h"

enum {
    ID_BLOCK = 1024, /* a thread's ids come in runs, which chunks store in next to nothing */
};

static struct event *span_at(const struct imported_thread *thread, size_t place)
{
    return &thread->spans->list.events[thread->stack[place].index];
}

void spans_forget_ended(struct imported_thread *thread, int64_t ts)
{
    size_t kept = 0;
    for (size_t place = 0; place < thread->depth; place++) {
        if (thread->stack[place].end > ts)
            thread->stack[kept++] = thread->stack[place];
    }
    thread->depth = kept;
}

static struct event *innermost_around(const struct imported_thread *thread, int64_t ts, int64_t end)
{
    for (size_t place = thread->depth; place-- > 0;) {
        if (thread->stack[place].end > ts && thread->stack[place].end >= end)
            return span_at(thread, place);
    }
    return NULL;
}

int64_t spans_innermost_id(const struct imported_thread *thread, int64_t ts)
{
    const struct event *span = innermost_around(thread, ts, ts);
    return span ? span->id : 0;
}

static int64_t new_span_id(struct import *import, struct imported_thread *thread)
{
    if (thread->next_span_id == thread->span_ids_end) {
        thread->next_span_id = import->last_span_id + 1;
        thread->span_ids_end = (import->last_span_id += ID_BLOCK) + 1;
    }
    return thread->next_span_id++;
}

static bool has_room_on_stack(struct import *import, struct imported_thread *thread, int64_t ts)
{
    while (thread->depth > 0 && thread->stack[thread->depth - 1].end <= ts)
        thread->depth--;
    if (UNLIKELY(thread->depth == MAX_SPAN_DEPTH))
        spans_forget_ended(thread, ts);
    return thread->depth < MAX_SPAN_DEPTH &&
           import_has_memory(
               import, ARRAY_RESERVE(thread->stack, thread->stack_capacity, thread->depth + 1));
}

/* Chrome writes a span that was still running as an X without a length. */
static void mark_open(struct import *import, struct event *span, int64_t end)
{
    span->dur = end - span->ts;
    span->flags |= EVENT_OPEN;
    import->problems->repairs[REPAIR_NO_END]++;
}

void spans_begin(struct import *import, struct imported_thread *thread,
                 const struct import_record *record)
{
    int64_t ts = record->ts + import->trace.shift;
    bool awaits_end = record->kind == RECORD_OF_BEGIN;
    bool has_room = has_room_on_stack(import, thread, ts);
    if (UNLIKELY(awaits_end && (!has_room || thread->skipped_begins > 0 ||
                                import->trace.held_bytes > MAX_HELD_BYTES))) {
        import->problems->skips[LOSS_TOO_MANY_OPEN]++;
        thread->skipped_begins++;
        return;
    }
    if (UNLIKELY(!thread->spans)) {
        thread->spans = pending_chunk_find(import, EVENT_SPAN, thread->process->id, thread->id);
        if (!thread->spans)
            return;
        thread->spans->thread = thread;
    }
    struct event *span = pending_chunk_append(import, thread->spans, record);
    if (!span)
        return;
    if (UNLIKELY(!awaits_end && !(record->flags & TRACE_HAS_DUR)))
        mark_open(import, span, import->trace.last_ts + import->trace.shift);
    span->id = new_span_id(import, thread);
    struct event *parent = innermost_around(thread, ts, ts + span->dur);
    if (parent) {
        span->span_id = parent->id;
        span->depth = parent->depth + 1;
        parent->child_dur = MIN(parent->child_dur + span->dur, MAX_MONOTONIC_TIME);
    }
    int64_t end = awaits_end ? INT64_MAX : ts + span->dur;
    uint32_t held = awaits_end ? record->size + (uint32_t)sizeof *span : 0;
    import->trace.held_bytes += held;
    if (has_room)
        thread->stack[thread->depth++] =
            (struct stacked_span){end, (uint32_t)thread->spans->list.count - 1, held};
    thread->latest = (struct latest_span){span->id, ts, end};
    mark_thread_used(thread, ts, ts + span->dur);
    if (UNLIKELY(thread->waiting_count > 0 || (record->flags & (TRACE_FLOWS_IN | TRACE_FLOWS_OUT))))
        flows_bind_to_latest(import, thread, record);
}

/* Only a list's last event can take arguments, so a copy does, and hands them over. */
static void add_end_args(struct import *import, struct pending_chunk *chunk, size_t index,
                         const struct import_record *record)
{
    struct event_list *list = &chunk->list;
    size_t count = list->events[index].arg_count;
    if (!import_has_memory(import,
                           ARRAY_RESERVE(list->args, list->arg_capacity, list->arg_count + count) &&
                               event_list_append(list)))
        return;
    memcpy(list->args + list->arg_count, list->args + list->events[index].first_arg,
           count * sizeof *list->args);
    list->arg_count += count;
    list->events[list->count - 1].arg_count = (uint32_t)count;
    pending_chunk_add_args(import, chunk, record);
    const struct event *copy = &list->events[--list->count];
    list->events[index].first_arg = copy->first_arg;
    list->events[index].arg_count = copy->arg_count;
}

/* The spans that began inside `from` and end inside `to` go over to that. */
static void hand_over_children(struct event_list *list, struct event *from, struct event *to)
{
    to->child_dur = from->child_dur;
    from->child_dur = to->dur;
    for (struct event *child = to + 1; child < list->events + list->count; child++) {
        if (child->span_id != from->id)
            continue;
        if (child->ts + child->dur <= to->ts + to->dur) {
            child->span_id = to->id;
        } else {
            to->child_dur -= MIN(child->dur, to->child_dur);
            from->child_dur = MIN(from->child_dur + child->dur, MAX_MONOTONIC_TIME);
        }
    }
}

/* Only its end shows that a begin is inside the whole spans that start with it. Gives the one that
 * takes its place in the tree. */
static const struct event *move_into_longer(struct imported_thread *thread, size_t place)
{
    struct event *span = span_at(thread, place);
    struct event *outer = span;
    struct event *inner = span;
    while (++place < thread->depth && span_at(thread, place)->ts == span->ts) {
        struct event *other = span_at(thread, place);
        if (other->span_id != inner->id || other->dur <= span->dur)
            continue;
        outer = outer == span ? other : outer;
        inner = other;
        inner->depth--;
    }
    if (inner == span)
        return span;
    hand_over_children(&thread->spans->list, inner, span);
    outer->span_id = span->span_id;
    span->span_id = inner->id;
    span->depth = inner->depth + 1;
    return outer;
}

static void close_span(struct import *import, struct imported_thread *thread, size_t place,
                       int64_t ts)
{
    struct event *span = span_at(thread, place);
    span->dur = ts - span->ts;
    import->trace.held_bytes -= thread->stack[place].held_bytes;
    thread->stack[place].end = ts;
    thread->latest.end = thread->latest.id == span->id ? ts : thread->latest.end;
    mark_thread_used(thread, ts, ts);
    const struct event *child = move_into_longer(thread, place);
    while (place-- > 0) {
        struct event *parent = span_at(thread, place);
        if (parent->id != child->span_id)
            continue;
        parent->child_dur = MIN(parent->child_dur + child->dur, MAX_MONOTONIC_TIME);
        break;
    }
}

/* An end closes the innermost begin of its name, and failing that the innermost of any. */
void spans_end(struct import *import, struct imported_thread *thread,
               const struct import_record *record)
{
    if (thread->skipped_begins > 0) {
        thread->skipped_begins--;
        return;
    }
    size_t chosen = SIZE_MAX;
    for (size_t place = thread->depth; place-- > 0;) {
        if (thread->stack[place].end != INT64_MAX)
            continue;
        bool is_match = record->name_id == 0 || span_at(thread, place)->name_id == record->name_id;
        chosen = is_match || chosen == SIZE_MAX ? place : chosen;
        if (is_match)
            break;
    }
    if (chosen == SIZE_MAX) {
        import->problems->skips[LOSS_UNMATCHED_END]++;
        return;
    }
    if (record->arg_count > 0)
        add_end_args(import, thread->spans, thread->stack[chosen].index, record);
    close_span(import, thread, chosen, record->ts + import->trace.shift);
}

void spans_end_all(struct import *import, struct imported_thread *thread, int64_t ts)
{
    for (size_t place = thread->depth; place-- > 0;) {
        if (thread->stack[place].end != INT64_MAX)
            continue;
        mark_open(import, span_at(thread, place), ts);
        close_span(import, thread, place, ts);
    }
    thread->depth = 0;
    thread->skipped_begins = 0;
    thread->latest.id = 0;
}
