#include "client/profctl/doctor/doctor.h"

#include "client/profctl/messages.h"

static int compare_findings(const void *first, const void *second)
{
    const struct finding *a = *(const struct finding *const *)first;
    const struct finding *b = *(const struct finding *const *)second;
    if (a->is_fatal != b->is_fatal)
        return a->is_fatal ? -1 : 1;
    if (a->is_fatal && a->fatal_ts != b->fatal_ts)
        return COMPARE(a->fatal_ts, b->fatal_ts);
    if (a->cost != b->cost)
        return COMPARE(b->cost, a->cost);
    return a->window.from != b->window.from ? COMPARE(a->window.from, b->window.from)
                                            : strcmp(a->kind, b->kind);
}

static void run_checks(doctor_check *const *checks, struct view *view, struct findings *findings)
{
    for (; *checks && !view->reader.sql.error; checks++) {
        progress_show("examining", 0, 0);
        (*checks)(view, findings);
    }
}

void doctor_examine(struct view *view, struct findings *findings)
{
    run_checks(process_checks, view, findings);
    run_checks(step_checks, view, findings);
    sql_check_memory(&view->reader.sql, !findings->failed);
    if (findings->count > 1)
        qsort(findings->items, findings->count, sizeof(struct finding *), compare_findings);
}
