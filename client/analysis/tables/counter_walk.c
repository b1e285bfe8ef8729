#include "client/analysis/tables/counter_walk.h"

#include "schema/session/counter_openings.h"
#include "schema/session/scan.h"

static struct plan_filter filter_for(const struct hash_map *names)
{
    struct plan_filter filter = PLAN_EVERYTHING;
    if (names->count > COUNT_OF(filter.name_ids))
        return filter;
    MAP_FOR_EACH (const char, name, names)
        filter.name_ids[filter.name_count++] = (int64_t)name.key.first;
    return filter;
}

void counters_walk(struct reader *reader, const struct selection *selection,
                   const struct hash_map *names, counter_visitor *take, void *context)
{
    if (names->count == 0)
        return;
    struct plan_filter filter = filter_for(names);
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(reader, selection, EVENT_COUNTER, &filter, &plan);
    CLEANUP(hash_map_free) struct hash_map openings = HASH_MAP_OF(struct counter_opening);
    counters_find_openings(reader, selection, &plan, &openings);
    MAP_FOR_EACH (const struct counter_opening, opening, &openings) {
        if (hash_map_get(names, MAP_KEY(opening.key.second, 0)))
            take(context,
                 &(struct counter_sample){(int64_t)opening.key.first, (int64_t)opening.key.second,
                                          selection->from, opening.value->value});
    }
    CLEANUP(scan_end) struct scan scan = {reader, &plan};
    for (const struct event *event; (event = scan_next(&scan));) {
        if (overlaps_window(event->ts, 0, selection->from, selection->to) &&
            hash_map_get(names, MAP_KEY(event->name_id, 0)))
            take(context, &(struct counter_sample){scan.chunk->ref.process_id, event->name_id,
                                                   event->ts, bits_to_double(event->value)});
    }
}
