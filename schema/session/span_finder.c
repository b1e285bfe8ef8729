#include "schema/session/span_finder.h"

#include "common/clock.h"
#include "schema/session/scan.h"

#define BEFORE (20 * MILLISECOND)
#define AFTER (200 * MILLISECOND)

static void stretch_free(struct stretch *stretch)
{
    for (size_t index = 0; stretch->chunks && index < stretch->plan.count; index++)
        loaded_chunk_release(&stretch->chunks[index]);
    free(stretch->chunks);
    plan_free(&stretch->plan);
    *stretch = (struct stretch){0};
}

void span_finder_free(struct span_finder *finder)
{
    for (size_t index = 0; index < COUNT_OF(finder->stretches); index++)
        stretch_free(&finder->stretches[index]);
}

static void plan_stretch(struct stretch *stretch, struct reader *reader, int64_t thread_id,
                         int64_t ts)
{
    stretch_free(stretch);
    *stretch = (struct stretch){thread_id, saturating_add(ts, -BEFORE), saturating_add(ts, AFTER)};
    plan_make(reader, &SELECT_ALL, EVENT_SPAN,
              &(struct plan_filter){stretch->from, stretch->to, .thread_id = thread_id},
              &stretch->plan);
    stretch->chunks = calloc(stretch->plan.count + 1, sizeof(struct loaded_chunk *));
    sql_check_memory(&reader->sql, stretch->chunks);
}

static struct stretch *stretch_for(struct span_finder *finder, struct reader *reader,
                                   int64_t thread_id, int64_t ts)
{
    struct stretch *stretch = finder->stretches;
    const struct stretch *end = stretch + COUNT_OF(finder->stretches);
    while (stretch < end && stretch->thread_id != thread_id)
        stretch++;
    if (stretch == end)
        stretch = &finder->stretches[finder->next_to_replace++ % COUNT_OF(finder->stretches)];
    if (stretch->thread_id != thread_id || ts < stretch->from || ts > stretch->to)
        plan_stretch(stretch, reader, thread_id, ts);
    return stretch;
}

/* Spans nest, so none before an outermost one that has ended can still be running. */
static const struct event *innermost_in(const struct event_list *spans, int64_t ts)
{
    for (size_t index = spans_first_from(spans, saturating_add(ts, 1)); index-- > 0;) {
        const struct event *span = &spans->events[index];
        if (span->ts + span->dur + (span->flags & EVENT_OPEN) > ts)
            return span;
        if (span->depth == 0)
            break;
    }
    return NULL;
}

const struct event *span_finder_innermost(struct span_finder *finder, struct reader *reader,
                                          int64_t thread_id, int64_t ts)
{
    if (thread_id == 0)
        return NULL;
    struct stretch *stretch = stretch_for(finder, reader, thread_id, ts);
    const struct event *innermost = NULL;
    int64_t process_id = 0;
    for (size_t index = 0; stretch->chunks && index < stretch->plan.count; index++) {
        const struct chunk_ref *ref = &stretch->plan.chunks[index];
        if (ref->first_ts > ts || ref->last_ts < ts)
            continue;
        process_id = ref->process_id;
        if (!stretch->chunks[index])
            stretch->chunks[index] = plan_load(reader, &stretch->plan, index, true);
        const struct event *span =
            stretch->chunks[index] ? innermost_in(&stretch->chunks[index]->list, ts) : NULL;
        if (span && (!innermost || span->depth > innermost->depth))
            innermost = span;
    }
    /* Where the detail has expired, the innermost that is left need not be the one that it was in.
     */
    return innermost && reader_is_whole(reader, process_id, ts, ts) ? innermost : NULL;
}
