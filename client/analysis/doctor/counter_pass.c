#include "client/analysis/doctor/counter_pass.h"

#include "schema/session/counter_openings.h"
#include "schema/session/members.h"

#include <math.h>

struct pass {
    struct hash_map names;
    counter_visitor *visit;
    void *context;
};

static void offer(const struct pass *pass, struct counter_sample sample)
{
    if (hash_map_get(&pass->names, MAP_KEY(sample.name_id, 0)) &&
        !process_is_host(sample.process_id) && isfinite(sample.value))
        pass->visit(pass->context, &sample);
}

static void offer_openings(const struct pass *pass, struct reader *reader, const struct plan *plan)
{
    CLEANUP(hash_map_free) struct hash_map openings = HASH_MAP_OF(struct counter_opening);
    counters_find_openings(reader, &reader->selection, plan, &openings);
    size_t position = 0;
    struct map_key key;
    for (const struct counter_opening *opening;
         (opening = hash_map_next(&openings, &position, &key));)
        offer(pass, (struct counter_sample){(int64_t)key.first, (int64_t)key.second,
                                            reader->selection.from, opening->value});
}

void counters_visit(struct reader *reader, sqlite3_stmt *names, counter_visitor *visit,
                    void *context)
{
    struct pass pass = {HASH_MAP_OF(bool), visit, context};
    struct plan_filter filter = PLAN_EVERYTHING;
    for (size_t count = 0; sql_next(&reader->sql, names); count++) {
        int64_t name_id = sqlite3_column_int64(names, 0);
        sql_check_memory(&reader->sql, hash_map_put(&pass.names, MAP_KEY(name_id, 0)));
        filter.name_count = count < COUNT_OF(filter.name_ids) ? count + 1 : 0;
        filter.name_ids[count % COUNT_OF(filter.name_ids)] = name_id;
    }
    if (pass.names.count == 0)
        return;
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make(reader, &reader->selection, EVENT_COUNTER, &filter, &plan);
    offer_openings(&pass, reader, &plan);
    CLEANUP(scan_end) struct scan scan = {reader, &plan};
    for (const struct event *event; (event = scan_next(&scan));) {
        if (overlaps_window(event->ts, 0, reader->selection.from, reader->selection.to))
            offer(&pass, (struct counter_sample){scan.chunk->ref.process_id, event->name_id,
                                                 event->ts, bits_to_double(event->value)});
    }
    hash_map_free(&pass.names);
}
