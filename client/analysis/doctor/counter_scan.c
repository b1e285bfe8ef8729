#include "client/analysis/doctor/counter_scan.h"

#include "schema/session/counter_openings.h"
#include "schema/session/members.h"
#include "schema/session/scan.h"

#include <math.h>

struct visit {
    struct hash_map names;
    counter_visitor *take;
    void *context;
    bool wants_nan;
};

static void offer(const struct visit *visit, struct counter_sample sample)
{
    if (hash_map_get(&visit->names, MAP_KEY(sample.name_id, 0)) &&
        !process_is_host(sample.process_id) && (visit->wants_nan || isfinite(sample.value)))
        visit->take(visit->context, &sample);
}

static void offer_openings(const struct visit *visit, struct doctor *doctor,
                           const struct plan *plan)
{
    CLEANUP(hash_map_free) struct hash_map openings = HASH_MAP_OF(struct counter_opening);
    counters_find_openings(doctor->reader, doctor->selection, plan, &openings);
    MAP_FOR_EACH (const struct counter_opening, opening, &openings)
        offer(visit,
              (struct counter_sample){(int64_t)opening.key.first, (int64_t)opening.key.second,
                                      doctor->selection->from, opening.value->value});
}

static void scan_counters(struct doctor *doctor, int64_t process_id, struct rows *names,
                          struct visit visit)
{
    struct plan_filter filter = PLAN_EVERYTHING;
    filter.process_id = process_id;
    for (size_t count = 0; rows_next(names); count++) {
        int64_t name_id = row_int(names, "name_id");
        sql_check_memory(doctor->sql, hash_map_put(&visit.names, MAP_KEY(name_id, 0)));
        filter.name_count = count < COUNT_OF(filter.name_ids) ? count + 1 : 0;
        filter.name_ids[count % COUNT_OF(filter.name_ids)] = name_id;
    }
    if (visit.names.count == 0)
        return;
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(doctor->reader, doctor->selection, EVENT_COUNTER, &filter, &plan);
    offer_openings(&visit, doctor, &plan);
    CLEANUP(scan_end) struct scan scan = {doctor->reader, &plan};
    for (const struct event *event; (event = scan_next(&scan));) {
        if (overlaps_window(event->ts, 0, doctor->selection->from, doctor->selection->to))
            offer(&visit, (struct counter_sample){scan.chunk->ref.process_id, event->name_id,
                                                  event->ts, bits_to_double(event->value)});
    }
    hash_map_free(&visit.names);
}

void counters_visit(struct doctor *doctor, struct rows *names, counter_visitor *take, void *context)
{
    counters_visit_process(doctor, 0, names, take, context);
}

void counters_visit_process(struct doctor *doctor, int64_t process_id, struct rows *names,
                            counter_visitor *take, void *context)
{
    scan_counters(doctor, process_id, names, (struct visit){HASH_MAP_OF(bool), take, context});
}

void counters_visit_all(struct doctor *doctor, struct rows *names, counter_visitor *take,
                        void *context)
{
    scan_counters(doctor, 0, names, (struct visit){HASH_MAP_OF(bool), take, context, true});
}
