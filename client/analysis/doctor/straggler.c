/* The rank that the others wait for, step after step. */
#include "client/analysis/doctor/step_checks.h"

enum {
    SAMPLED_STRETCHES = 6,
    LEAST_STRETCH = 3, /* steps */
    MOST_RANK_STEPS = 20000,
    LEAST_LATE = 4,
    LEAST_PERCENT = 10,
};

#define LEAST_DELAY (2 * MILLISECOND)

/* While this table exists it stands in for the real one, so that `collective_waits` reads a sample.
 * That goes by step numbers, which agree between hosts where clocks may not. */
static void sample_collectives(struct view *view)
{
    struct sql *sql = &view->session.reader.sql;
    int64_t count = SQL_INT(sql, 0, "SELECT count(*) FROM doctor_steps");
    double share = steady_state_affordable_share(view);
    share = MIN(share, MOST_RANK_STEPS / (double)MAX(count, 1));
    int64_t numbers = SQL_INT(sql, 0, "SELECT count(DISTINCT step) FROM doctor_steps");
    int64_t length = MAX((int64_t)(share * (double)numbers) / SAMPLED_STRETCHES, LEAST_STRETCH);
    if (share >= 1 || length * SAMPLED_STRETCHES >= numbers) {
        SQL_RUN(sql, "CREATE TEMP TABLE collectives AS SELECT * FROM main.collectives");
        return;
    }
    SQL_RUN(sql, "CREATE TEMP TABLE collectives AS SELECT * FROM main.collectives LIMIT 0");
    for (int64_t stretch = 0; stretch < SAMPLED_STRETCHES; stretch++)
        SQL_RUN(
            sql,
            "WITH chosen AS (SELECT DISTINCT step FROM doctor_steps ORDER BY 1 LIMIT ? OFFSET ?)"
            " INSERT INTO temp.collectives SELECT * FROM main.collectives"
            " WHERE step BETWEEN (SELECT min(step) FROM chosen) AND (SELECT max(step) FROM chosen)",
            sql_int(length), sql_int(stretch * (numbers - length) / (SAMPLED_STRETCHES - 1)));
}

/* A round is a step, or without steps a collective. `behind` is how much longer the others waited
 * in it. A span that is a collective by name alone may enclose one that has a number. */
static void list_rounds(struct sql *sql)
{
    SQL_RUN(sql,
            "DELETE FROM temp.collectives WHERE seq ISNULL AND part <> 'kernel' AND process_id IN"
            " (SELECT process_id FROM temp.collectives WHERE waits_for_all AND seq NOTNULL)");
    SQL_RUN(sql, "CREATE TEMP TABLE doctor_waits AS SELECT * FROM collective_waits");
    SQL_RUN(sql,
            "CREATE TEMP TABLE doctor_rounds AS SELECT process_id, job, rank, pid, host, step,"
            " waits.ts AS ts, sum((mean_wait - wait) * ranks / (ranks - 1)) AS behind,"
            " max((mean_wait - wait) * ranks / (ranks - 1)), name, period,"
            " sum(is_last) AS last, count(*) AS collectives, steps.ts AS step_ts"
            " FROM doctor_waits AS waits JOIN doctor_steps AS steps USING (process_id, step)"
            " WHERE waits.ts >= steps.ts AND (waits.ts < steps.ts + period OR name GLOB 'nccl*')"
            " GROUP BY process_id, steps.ts");
    SQL_RUN(
        sql,
        "INSERT INTO doctor_rounds SELECT * FROM (SELECT process_id, job, rank, pid, host, NULL,"
        " ts, (mean_wait - wait) * ranks / (ranks - 1), NULL, name,"
        " ts + dur - lag(ts + dur) OVER (PARTITION BY process_id ORDER BY ts) AS period,"
        " is_last, 1, NULL FROM doctor_waits WHERE process_id NOT IN"
        " (SELECT process_id FROM main.steps WHERE NOT open)) WHERE period > 0");
}

/* On a busy host ranks take turns at being late, which is no one's fault. */
static void list_stragglers(struct sql *sql)
{
    SQL_RUN(sql,
            "CREATE TEMP TABLE doctor_stragglers AS SELECT process_id, job, rank, pid, host,"
            " count(*) AS rounds, sum(behind >= bar) AS late, sum(behind) AS behind,"
            " sum(period) AS in_all, sum(last) AS last, sum(collectives) AS collectives"
            " FROM (SELECT *, max(?1, period * ?2 / 100) AS bar FROM doctor_rounds) GROUP BY 1"
            " HAVING late >= ?3 AND 3 * late >= rounds AND late >= 5 * sum(-behind >= bar / 2)"
            " AND 100.0 * sum(behind) >= ?2 * in_all AND sum(last) > 0",
            sql_int(LEAST_DELAY), sql_int(LEAST_PERCENT), sql_int(LEAST_LATE));
}

/* Compares a round in which it is late by the usual amount with that of the rank that waits most.
 */
static void add_cause(struct sql *sql, struct finding *finding, sqlite3_stmt *straggler)
{
    int64_t process_id = row_int(straggler, "process_id");
    SQL_ROWS round =
        SQL_QUERY(sql,
                  "SELECT own.ts, own.period, own.step_ts, substr(own.name, 1, instr(own.name || "
                  "'(', '(') - 1)"
                  " AS name, peer.process_id AS peer_id, peer.step_ts AS peer_ts FROM (SELECT * "
                  "FROM doctor_rounds"
                  "  WHERE process_id = ? ORDER BY behind DESC LIMIT 1 OFFSET ?) AS own"
                  " LEFT JOIN doctor_rounds AS peer ON peer.step = own.step AND peer.job IS own.job"
                  " ORDER BY peer.behind LIMIT 1",
                  sql_int(process_id), sql_int(row_int(straggler, "late_rounds") / 2));
    if (!sql_next(sql, round))
        return;
    int64_t ts = row_int(round, "ts");
    int64_t period = row_int(round, "period");
    finding->window = (struct time_range){ts - 2 * period, ts + period};
    buffer_printf(&finding->summary, " at '%.120s'", row_text(round, "name"));
    if (row_int(round, "peer_id") == 0)
        return;
    SQL_ROWS grown =
        step_growth(sql, (struct step_place){process_id, row_int(round, "step_ts")},
                    (struct step_place){row_int(round, "peer_id"), row_int(round, "peer_ts")});
    if (sql_next(sql, grown) && strcmp(row_text(grown, "span"), OUTSIDE_SPANS) != 0)
        buffer_printf(&finding->summary, ", as it spends %s more in '%s'",
                      format_duration(row_int(grown, "more_dur")).text, row_text(grown, "span"));
    sqlite3_reset(grown);
    finding_add_rows(finding, "longer_than_on_a_waiting_rank", sql, grown);
}

static void report(struct sql *sql, struct finding *finding, sqlite3_stmt *row)
{
    finding->cost = row_int(row, "cost");
    buffer_printf(&finding->summary, "the other ranks wait for %s for %s of each %s (%.0f%%)",
                  row_text(row, "who"), format_duration(row_int(row, "delay_dur")).text,
                  format_duration(row_int(row, "round_dur")).text,
                  percent(row_int(row, "delay_dur"), row_int(row, "round_dur")));
    buffer_append_string(
        &finding->advice,
        "see whether that rank has more to do (longer samples, logging, "
        "checkpoints) and spread it; if not, look at its host's load and its GPU's "
        "clocks, and see whether the delay follows the rank to another host");
    finding_add_row_from(finding, row, "rank");
    add_cause(sql, finding, row);
    SQL_ROWS all =
        SQL_QUERY(sql,
                  "SELECT rank, host, behind / rounds AS delay_dur FROM doctor_stragglers"
                  " WHERE coalesce(job, '') = ? ORDER BY 3 DESC LIMIT 8",
                  sql_string(row_text(row, "job")));
    if (row_int(row, "late_ranks") > 1)
        finding_add_rows(finding, "ranks", sql, all);
}

static void report_jobs(struct sql *sql, struct findings *findings)
{
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT " WHO " AS who, process_id, job, behind / rounds * coalesce(count, rounds) AS cost,"
        " rank, pid, host, max(behind / rounds) AS delay_dur, in_all / rounds AS round_dur,"
        " rounds AS examined_rounds, late AS late_rounds, collectives, last AS came_last,"
        " count(*) AS late_ranks FROM doctor_stragglers"
        " LEFT JOIN doctor_paces USING (process_id) GROUP BY job ORDER BY cost DESC LIMIT 5");
    while (sql_next(sql, rows))
        report(sql, findings_add(findings, "straggler"), rows);
}

void check_straggler(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    if (SQL_INT(sql, 0, "SELECT count(DISTINCT coalesce(rank, -process_id)) FROM processes") < 2)
        return;
    sample_collectives(view);
    list_rounds(sql);
    SQL_RUN(sql, "DROP TABLE temp.collectives");
    list_stragglers(sql);
    report_jobs(sql, findings);
    sql_script(sql,
               "DROP TABLE doctor_waits; DROP TABLE doctor_rounds; DROP TABLE doctor_stragglers");
}
