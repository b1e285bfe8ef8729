#include "schema/session/scan.h"

const struct event *scan_next(struct scan *scan)
{
    while (!scan->chunk || scan->next_event == scan->chunk->list.count) {
        loaded_chunk_release(&scan->chunk);
        if (scan->next_chunk == scan->plan->count || scan->reader->sql.error)
            return NULL;
        scan->chunk = plan_load(scan->reader, scan->plan, scan->next_chunk++, false);
        scan->next_event = 0;
    }
    return &scan->chunk->list.events[scan->next_event++];
}

void scan_end(struct scan *scan)
{
    loaded_chunk_release(&scan->chunk);
}

/* ---- Spans in order ---- */

size_t spans_first_from(const struct event_list *spans, int64_t ts)
{
    size_t low = 0;
    size_t high = spans->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (spans->events[middle].ts < ts)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void drop_exhausted(struct span_walk *walk)
{
    for (size_t index = walk->source_count; index-- > 0;) {
        struct walk_source *source = &walk->sources[index];
        if (source->next < source->chunk->list.events + source->chunk->list.count)
            continue;
        loaded_chunk_release(&source->chunk);
        *source = walk->sources[--walk->source_count];
    }
}

static size_t earliest_source(const struct span_walk *walk)
{
    size_t earliest = 0;
    for (size_t index = 1; index < walk->source_count; index++) {
        const struct event *a = walk->sources[index].next;
        const struct event *b = walk->sources[earliest].next;
        int kinds = COMPARE(walk->sources[index].chunk->kind, walk->sources[earliest].chunk->kind);
        if (a->ts < b->ts || (a->ts == b->ts && (kinds != 0 ? kinds < 0 : a->id < b->id)))
            earliest = index;
    }
    return earliest;
}

/* The plan's next chunk, if it is of the thread that is being walked. */
static const struct chunk_ref *next_of_thread(const struct span_walk *walk)
{
    if (walk->next_chunk == walk->plan->count)
        return NULL;
    const struct chunk_ref *next = &walk->plan->chunks[walk->next_chunk];
    const struct chunk_ref *current = &walk->sources[0].chunk->ref;
    bool is_same = next->thread_id == current->thread_id && next->process_id == current->process_id;
    return is_same || walk->mixes_threads ? next : NULL;
}

static bool needs_next_chunk(const struct span_walk *walk)
{
    if (walk->source_count == 0)
        return walk->next_chunk < walk->plan->count;
    const struct chunk_ref *next = next_of_thread(walk);
    return next && next->first_ts <= walk->sources[earliest_source(walk)].next->ts;
}

static int64_t next_rival_ts(const struct span_walk *walk)
{
    const struct chunk_ref *next = next_of_thread(walk);
    int64_t ts = next ? next->first_ts : INT64_MAX;
    for (size_t index = 0; index < walk->source_count; index++) {
        if (index != walk->current)
            ts = MIN(ts, walk->sources[index].next->ts);
    }
    return ts;
}

/* A rival within the chunk is mostly near, and the walk is about to read the spans before it. */
static const struct event *first_from(const struct walk_source *source, int64_t ts)
{
    const struct event *end = source->chunk->list.events + source->chunk->list.count;
    if (end[-1].ts < ts)
        return end;
    const struct event *span = source->next;
    while (span->ts < ts)
        span++;
    return span;
}

const struct event *span_walk_choose(struct span_walk *walk)
{
    struct sql *sql = &walk->reader->sql;
    walk->chunk = NULL;
    for (drop_exhausted(walk); !sql->error && needs_next_chunk(walk); drop_exhausted(walk)) {
        if (!sql_check_memory(
                sql, ARRAY_RESERVE(walk->sources, walk->source_capacity, walk->source_count + 1)))
            break;
        struct loaded_chunk *chunk =
            plan_load(walk->reader, walk->plan, walk->next_chunk++, walk->keeps_chunks);
        if (chunk)
            walk->sources[walk->source_count++] = (struct walk_source){chunk, chunk->list.events};
    }
    if (sql->error || walk->source_count == 0)
        return NULL;
    walk->current = earliest_source(walk);
    struct walk_source *source = &walk->sources[walk->current];
    walk->chunk = source->chunk;
    walk->unrivalled_end = first_from(source, next_rival_ts(walk));
    return source->next++;
}

void span_walk_end(struct span_walk *walk)
{
    for (size_t index = 0; index < walk->source_count; index++)
        loaded_chunk_release(&walk->sources[index].chunk);
    free(walk->sources);
}
