/* Async spans: an end answers the latest begin of its category and id. */
#include "client/formats/import/state.h"

enum {
    FURTHEST_SEARCH = 256
};

struct open_async {
    struct open_async *earlier;
    struct imported_thread *thread;
    int64_t span_id;
    struct import_record record; /* and its arguments */
};

static struct event *append(struct import *import, struct imported_thread *thread,
                            const struct import_record *begin, int64_t end_ts,
                            const struct import_record *end)
{
    struct pending_chunk *chunk = pending_chunk_find(import, EVENT_ASYNC, thread->process->id, 0);
    struct event *span = pending_chunk_append(import, chunk, begin);
    if (!span)
        return NULL;
    if (end)
        pending_chunk_add_args(import, chunk, end);
    span->dur = end_ts - span->ts;
    span->id = begin->id;
    span->thread_id = thread->id;
    mark_thread_used(thread, span->ts, end_ts);
    return span;
}

static void begin(struct import *import, struct imported_thread *thread,
                  const struct import_record *record)
{
    if (import->trace.held_bytes > MAX_HELD_BYTES) {
        import->problems->skips[LOSS_TOO_MANY_OPEN]++;
        return;
    }
    struct open_async **latest = hash_map_put(&import->trace.open_async, MAP_KEY(record->key, 0));
    struct open_async *open = latest ? malloc(sizeof *open + record->size) : NULL;
    if (!import_has_memory(import, open))
        return;
    *open = (struct open_async){*latest, thread,
                                spans_innermost_id(thread, record->ts + import->trace.shift)};
    memcpy((char *)open + offsetof(struct open_async, record), record, record->size);
    *latest = open;
    import->trace.held_bytes += 2 * sizeof *open + record->size;
}

/* Ranks use the same ids, so a begin in the end's own process comes first; then one of its name. */
static struct open_async **best_match(struct open_async **link,
                                      const struct imported_thread *thread,
                                      const struct import_record *end)
{
    struct open_async **best = link;
    int best_score = -1;
    for (int count = 0; *link && count < FURTHEST_SEARCH && best_score < 3; count++) {
        int score = 2 * ((*link)->thread->process == thread->process) +
                    (end->name_id == 0 || (*link)->record.name_id == end->name_id);
        best = score > best_score ? link : best;
        best_score = MAX(best_score, score);
        link = &(*link)->earlier;
    }
    return best;
}

static void end(struct import *import, struct imported_thread *thread,
                const struct import_record *record)
{
    struct open_async **latest = hash_map_get(&import->trace.open_async, MAP_KEY(record->key, 0));
    if (!latest || !*latest) {
        import->problems->skips[LOSS_UNMATCHED_END]++;
        return;
    }
    struct open_async **link = best_match(latest, thread, record);
    AUTO_FREE struct open_async *open = *link;
    *link = open->earlier;
    if (!*latest)
        hash_map_remove(&import->trace.open_async, MAP_KEY(record->key, 0));
    import->trace.held_bytes -= 2 * sizeof *open + open->record.size;
    int64_t ts = record->ts + import->trace.shift;
    struct event *span = append(import, open->thread, &open->record, ts, record);
    if (!span)
        return;
    span->span_id = open->span_id;
    if (thread->process != open->thread->process)
        return;
    span->other_thread_id = thread->id;
    span->other_span_id = spans_innermost_id(thread, ts);
    mark_thread_used(thread, ts, ts);
}

void async_add(struct import *import, struct imported_thread *thread,
               const struct import_record *record)
{
    if (record->kind != RECORD_OF_ASYNC_SPAN) {
        (record->kind == RECORD_OF_ASYNC_BEGIN ? begin : end)(import, thread, record);
        return;
    }
    struct event *span =
        append(import, thread, record, record->ts + record->dur + import->trace.shift, NULL);
    if (!span)
        return;
    span->span_id = spans_innermost_id(thread, span->ts);
    span->other_thread_id = thread->id;
}

void async_end_all(struct import *import, int64_t ts)
{
    MAP_FOR_EACH (struct open_async *, entry, &import->trace.open_async) {
        struct open_async **latest = entry.value;
        while (*latest) {
            AUTO_FREE struct open_async *open = *latest;
            *latest = open->earlier;
            struct event *span =
                ts < 0 ? NULL : append(import, open->thread, &open->record, ts, NULL);
            if (!span)
                continue;
            span->span_id = open->span_id;
            span->flags |= EVENT_OPEN;
            import->problems->repairs[REPAIR_NO_END]++;
        }
    }
    hash_map_free(&import->trace.open_async);
}
