#include "client/analysis/doctor/counter_scan.h"

#include "schema/session/members.h"

#include <math.h>

struct visit {
    counter_visitor *take;
    void *context;
    bool wants_nan;
};

static void offer(void *context, const struct counter_sample *sample)
{
    const struct visit *visit = context;
    if (!process_is_host(sample->process_id) && (visit->wants_nan || isfinite(sample->value)))
        visit->take(visit->context, sample);
}

static void visit_named(struct doctor *doctor, const struct selection *selection,
                        struct rows *names, struct visit visit)
{
    CLEANUP(hash_map_free) struct hash_map ids = HASH_MAP_OF(bool);
    while (rows_next(names))
        sql_check_memory(doctor->sql, hash_map_put(&ids, MAP_KEY(row_int(names, "name_id"), 0)));
    counters_walk(doctor->reader, selection, &ids, offer, &visit);
}

void counters_visit(struct doctor *doctor, struct rows *names, counter_visitor *take, void *context)
{
    visit_named(doctor, doctor->selection, names, (struct visit){take, context});
}

void counters_visit_process(struct doctor *doctor, int64_t process_id, struct rows *names,
                            counter_visitor *take, void *context)
{
    CLEANUP(hash_map_free) struct hash_map one = HASH_MAP_OF(bool);
    struct selection selection = *doctor->selection;
    if (selection_has_process(&selection, process_id))
        sql_check_memory(doctor->sql, hash_map_put(&one, MAP_KEY(process_id, 0)));
    selection.processes = &one;
    visit_named(doctor, &selection, names, (struct visit){take, context});
}

void counters_visit_all(struct doctor *doctor, struct rows *names, counter_visitor *take,
                        void *context)
{
    visit_named(doctor, doctor->selection, names, (struct visit){take, context, true});
}
