#include "client/analysis/doctor/doctor.h"

#include "client/analysis/doctor/rule.h"
#include "client/analysis/tables/view_scripts.h"

static const struct {
    void (*check)(struct doctor *doctor);
    const char *subject;
} rules[] = {
#define RULE(name, subject) {check_##name, subject},
#include "client/analysis/doctor/rules_table.h"
#undef RULE
};

/* The views that most rules read are worked out once, each before those that are built on it. */
static void prepare_sql(struct doctor *doctor)
{
    for (const char *const *script = doctor_scripts; *script; script++)
        sql_script(doctor->sql, *script);
    CACHE_VIEW(doctor, "warm_ups", "process_id");
    CACHE_VIEW(doctor, "process_parents", "parent_id");
    CACHE_VIEW(doctor, "process_jobs", "process_id", "job_key");
    CACHE_VIEW(doctor, "failed_processes", "process_id", "job_key, ts");
    CACHE_VIEW(doctor, "failures", "process_id");
    CACHE_VIEW(doctor, "window_holes", "process_id, ts");
    if (SQL_INT(doctor->sql, 0, "SELECT 1 FROM gpu_work"))
        doctor_cache_steady_steps(doctor);
    CACHE_VIEW(doctor, "steady_gpu_time");
}

static void restore_sql(struct doctor *doctor)
{
    views_restore(doctor->sql, &doctor->cached_views);
    AUTO_BUFFER script = {0};
    ROWS(own, doctor->sql, "SELECT type, name FROM sqlite_temp_master WHERE name GLOB 'doctor_*'");
    while (rows_next(own))
        buffer_printf(&script, "DROP %s %s;", row_text(own, "type"), row_text(own, "name"));
    sql_script(doctor->sql, buffer_string(&script));
}

static void place_fatal(struct sql *sql, struct findings *findings)
{
    for (size_t index = 0; index < findings->count; index++) {
        const struct finding *finding = findings->items[index];
        if (finding->is_fatal)
            SQL_RUN(sql, "INSERT INTO doctor_fatal VALUES (?, ?, ?, ?, ?)", sql_int((int64_t)index),
                    sql_string(finding->kind), sql_int(finding->fatal.process_id),
                    sql_int(finding->fatal.ts), sql_int(!finding->fatal.is_effect));
    }
    ROWS(order, sql, "SELECT number FROM doctor_fatal_order");
    for (size_t place = 0; rows_next(order); place++)
        findings->items[row_int(order, "number")]->fatal.place = place;
}

static int compare_findings(const void *first, const void *second)
{
    const struct finding *a = *(const struct finding *const *)first;
    const struct finding *b = *(const struct finding *const *)second;
    if (a->is_fatal != b->is_fatal)
        return a->is_fatal ? -1 : 1;
    if (a->fatal.place != b->fatal.place)
        return COMPARE(a->fatal.place, b->fatal.place);
    if (a->is_grave != b->is_grave)
        return a->is_grave ? -1 : 1;
    if (a->cost != b->cost)
        return COMPARE(b->cost, a->cost);
    return a->window.from != b->window.from ? COMPARE(a->window.from, b->window.from)
                                            : strcmp(a->kind, b->kind);
}

static void cut_to_session(struct time_range *window, const struct session_summary *session)
{
    window->from = CLAMP(window->from, session->first_ts, session->last_ts);
    window->to = CLAMP(window->to, window->from, session->last_ts);
}

static void find_rank(struct sql *sql, struct finding *finding)
{
    struct where *where = &finding->where;
    if (where->has_rank)
        return;
    int64_t process_id = where->process_id ? where->process_id : finding->fatal.process_id;
    where->rank = SQL_INT(sql, NO_LABEL,
                          "SELECT rank FROM main.processes WHERE process_id = ? AND rank NOTNULL",
                          sql_int(process_id));
    where->has_rank = where->rank != NO_LABEL;
}

int doctor_run(struct session *session, const struct selection *selection,
               struct findings *findings, struct notices *notices)
{
    struct sql *sql = &session->reader.sql;
    struct doctor doctor = {session, &session->reader, sql, selection, findings};
    session_enable_sql(session, selection);
    prepare_sql(&doctor);
    account_find(&findings->account, &session->reader, selection);
    for (size_t index = 0; index < COUNT_OF(rules) && !sql->error; index++) {
        notices_progress(notices, "examining", 0, 0);
        doctor.obstacle = NULL;
        rules[index].check(&doctor);
        if (rules[index].subject)
            doctor_note_check(&doctor, rules[index].subject, doctor.obstacle);
        findings_drop_withdrawn(findings);
    }
    sql_check_memory(sql, !findings->failed);
    if (findings->count > 1) {
        place_fatal(sql, findings);
        qsort(findings->items, findings->count, sizeof(struct finding *), compare_findings);
    }
    for (size_t index = 0; index < findings->count; index++) {
        cut_to_session(&findings->items[index]->window, &session->summary);
        find_rank(sql, findings->items[index]);
    }
    restore_sql(&doctor);
    return sql->error;
}

bool doctor_finds_death(struct session *session, int64_t process_id)
{
    return SQL_INT(&session->reader.sql, 0,
                   "SELECT 1 FROM bad_ends CROSS JOIN deaths USING (process_id)"
                   " WHERE bad_ends.process_id = ?1 AND deaths.process_id = ?1",
                   sql_int(process_id));
}
