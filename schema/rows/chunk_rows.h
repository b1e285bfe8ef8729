/* Putting a list of events in a file as a chunk, with the plain rows that summarise it. */
#pragma once

#include "schema/codec/chunk_codec.h"
#include "schema/codec/stack_event.h"
#include "schema/rows/span_stats.h"

enum {
    CHUNK_EVENTS = 4096,
    SMALL_CHUNK_EVENTS = 400, /* under this, a row costs about as much as its events */
};

/* Zeroed memory is ready for use, once `sql` is set. Failures are left there. */
struct chunk_output {
    struct sql *sql;
    struct chunk_codec codec;
    struct buffer data;
    struct buffer name_ids; /* of the chunk that was inserted last */
};

/* The values of `chunks.outline`. A stretch that history keeps whole has a stage of its own, which
 * is STAGE_HISTORY plus its id. */
enum {
    STAGE_DETAIL,
    STAGE_OUTLINE,
    STAGE_HISTORY,
};

/* Only chunks of one track can be compacted into one. */
struct chunk_track {
    int64_t process_id;
    int64_t thread_id;
    enum event_kind kind;
    int64_t stage;
};

struct chunk_bounds {
    int64_t first_ts;
    int64_t last_ts;
    int64_t first_id;
    int64_t last_id;
    int64_t longest;
    int64_t flags; /* of all events together */
};

#define CHUNK_NO_BOUNDS ((struct chunk_bounds){INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN, 0, 0})

static inline bool chunk_is_full(const struct event_list *list)
{
    return list->count >= CHUNK_EVENTS || list->strings.bytes.size >= MIB ||
           list->arg_count >= (size_t)16 * CHUNK_EVENTS;
}

/* Whether an event may stay when its time's detail expires. A counter keeps some of its samples,
 * and stacks are summed. */
static inline bool outline_keeps(enum event_kind kind, int64_t dur, int64_t flags)
{
    const struct kind_traits *traits = kind_traits(kind);
    if (kind == EVENT_STACK_DUMP)
        return flags & DUMP_IS_LASTING;
    return traits->is_level || traits->has_stack ||
           (traits->has_length &&
            (dur >= 100 * MILLISECOND || (flags & (EVENT_OPEN | EVENT_ERROR))));
}

struct chunk_bounds chunk_bounds_of(const struct event_list *list);

/* Leaves the chunk in `output->data`. */
bool chunk_output_encode(struct chunk_output *output, enum event_kind kind,
                         const struct event_list *list);

/* The list must not be empty. Returns the chunk's `last_ts`. */
int64_t chunk_insert(struct chunk_output *output, const struct chunk_track *track,
                     const struct event_list *list, bool is_loose);

/* The same for the chunk that `output` holds, with its `name_ids`. */
void chunk_insert_encoded(struct chunk_output *output, const struct chunk_track *track,
                          struct chunk_bounds bounds, size_t count, bool is_loose);

void chunk_output_free(struct chunk_output *output);

enum mark_change {
    MARKS_ADD,
    MARKS_REMOVE,
    MARKS_BECOME_OPENINGS,
};

/* Acts on the last sample of each counter in a chunk. */
void counter_marks_change(struct sql *sql, int64_t process_id, const struct event_list *samples,
                          enum mark_change change);
