#include "client/analysis/doctor/step_checks.h"

/* The thread that leads a step is the process's first, if that has spans in it, and else the one
 * with the most time in spans. PyTorch's own span for the step has a new name each time. */
sqlite3_stmt *step_growth(struct sql *sql, struct step_place step, struct step_place usual)
{
    sql_script(sql, "CREATE TEMP TABLE IF NOT EXISTS doctor_ops (is_usual, name, tid, leads, self);"
                    "DELETE FROM doctor_ops");
    for (int is_usual = 0; is_usual < 2; is_usual++) {
        struct step_place place = is_usual ? usual : step;
        SQL_RUN(sql,
                "INSERT INTO doctor_ops SELECT ?3, name, tid,"
                " dense_rank() OVER (ORDER BY is_main DESC, of_thread DESC, thread_id) = 1, self"
                " FROM (SELECT step_ops.name, tid, thread_id, self, " IS_MAIN_THREAD " AS is_main,"
                "  sum(self) OVER (PARTITION BY thread_id) AS of_thread"
                "  FROM step_ops CROSS JOIN main.processes USING (process_id)"
                "  WHERE step_ops.process_id = ?1 AND step_ts = ?2"
                "  AND step = (SELECT step FROM main.steps WHERE process_id = ?1 AND ts = ?2)"
                "  AND step_ops.name NOT GLOB 'ProfilerStep#*')",
                sql_int(place.process_id), sql_int(place.ts), sql_int(is_usual));
        SQL_RUN(sql,
                "INSERT INTO doctor_ops SELECT ?3, '" OUTSIDE_SPANS "', NULL, 1, max(0, dur -"
                " (SELECT coalesce(sum(self), 0) FROM doctor_ops WHERE leads AND is_usual = ?3))"
                " FROM main.steps WHERE process_id = ?1 AND ts = ?2",
                sql_int(place.process_id), sql_int(place.ts), sql_int(is_usual));
    }
    return SQL_QUERY(
        sql, "SELECT span, tid, self_dur - usual_dur AS more_dur, self_dur, usual_dur FROM"
             " (SELECT *, leads AND self_dur - usual_dur = max(self_dur - usual_dur)"
             "   OVER (PARTITION BY leads) AS is_cause,"
             "  max(self_dur - usual_dur) OVER () AS most FROM"
             "  (SELECT substr(name, 1, 120) AS span, leads, max(iif(is_usual, NULL, tid)) AS tid,"
             "   sum(self * (NOT is_usual)) AS self_dur, sum(self * is_usual) AS usual_dur"
             "   FROM doctor_ops GROUP BY name, leads))"
             " WHERE more_dur > most / 50 ORDER BY is_cause DESC, more_dur DESC LIMIT 5");
}
