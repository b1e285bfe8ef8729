#include "client/analysis/stats/top_location.h"

#include "schema/session/scan.h"

static bool touches(const struct chunk_ref *ref, int64_t from, int64_t to)
{
    return ref->first_ts <= to && ref->last_ts >= from;
}

struct whereabouts whereabouts_find(struct reader *reader, const struct plan *spans,
                                    int64_t process_id, int64_t moment)
{
    struct whereabouts place = {.since = moment, .moment = moment};
    int64_t depth = 0;
    for (size_t index = 0; index < spans->count; index++) {
        const struct chunk_ref *ref = &spans->chunks[index];
        if (ref->process_id != process_id || !touches(ref, moment, moment) ||
            (place.name_id != 0 && ref->thread_id != place.thread_id &&
             reader_tid(reader, ref->thread_id) != reader_pid(reader, process_id)))
            continue;
        CLEANUP(loaded_chunk_release)
        struct loaded_chunk *chunk = plan_load(reader, spans, index, false);
        for (size_t at = 0; chunk && at < chunk->list.count; at++) {
            const struct event *span = &chunk->list.events[at];
            if (!span_is_running_at(span, moment) ||
                (ref->thread_id == place.thread_id && span->depth < depth))
                continue;
            place = (struct whereabouts){ref->thread_id, span->name_id, span->ts, moment};
            depth = span->depth;
        }
    }
    return place;
}
