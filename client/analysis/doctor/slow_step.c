/* Steps that took far longer than their process's median, grouped by the span that grew. */
#include "client/analysis/doctor/step_checks.h"

enum {
    LEAST_STEPS = 5,
    MOST_EXAMINED = 12,
    MOST_CAUSES = 3,
};

/* Less than this is what a busy host's scheduler does to any program. */
#define LEAST_EXCESS (50 * MILLISECOND)

#define EXAMINED "doctor_causes JOIN doctor_slow ON doctor_slow.rowid = id"

/* A step must take twice the median, or one and a half times where that is half a second more. */
static void list_outliers(struct sql *sql)
{
    SQL_RUN(
        sql,
        "CREATE TEMP TABLE doctor_slow AS SELECT process_id, coalesce(job, '') AS job, rank, pid,"
        " step, step AS episode, ts, dur, norm.median, norm.median_ts, dur - norm.median AS excess,"
        " norm.count, pace.total, 0 AS waited FROM doctor_steps"
        " JOIN doctor_norms AS norm USING (process_id) JOIN doctor_paces AS pace USING (process_id)"
        " JOIN main.processes USING (process_id) WHERE norm.count >= ?"
        " AND excess >= max(?, 5 * norm.spread, min(norm.median, max(norm.median / 2, 500000000)))",
        sql_int(LEAST_STEPS), sql_int(LEAST_EXCESS));
    SQL_RUN(sql, "DELETE FROM doctor_slow WHERE process_id IN (SELECT process_id FROM doctor_slow"
                 " GROUP BY 1 HAVING sum(excess) < total / 50 AND max(excess) < 1000000000)");
}

/* A rank that is held up after a step's last collective makes the others wait in their next step.
 * That is one delay, and `episode` becomes the step in which it began. It is known by its time, or,
 * since the clocks of hosts may differ, by its length. */
static void join_episodes(struct sql *sql)
{
    sql_script(
        sql, "CREATE INDEX temp.doctor_slow_by_time ON doctor_slow (job, ts);"
             "CREATE INDEX temp.doctor_slow_by_step ON doctor_slow (job, step, process_id);"
             "UPDATE doctor_slow SET episode = coalesce("
             " (SELECT step FROM doctor_slow AS other WHERE job = doctor_slow.job AND rank NOTNULL"
             "  AND ts BETWEEN doctor_slow.ts - doctor_slow.dur AND doctor_slow.ts"
             "  AND rank != doctor_slow.rank AND ts + dur > doctor_slow.ts + doctor_slow.dur / 2"
             "  AND step - doctor_slow.step NOT IN (0, 1) ORDER BY ts LIMIT 1),"
             " (SELECT step FROM doctor_slow AS other WHERE job = doctor_slow.job AND rank NOTNULL"
             "  AND step = doctor_slow.step - 1 AND abs(excess - doctor_slow.excess) < excess / 10"
             "  AND NOT EXISTS (SELECT 1 FROM doctor_slow AS own WHERE job = doctor_slow.job"
             "   AND step = doctor_slow.step - 1 AND process_id = doctor_slow.process_id)),"
             " step) WHERE rank NOTNULL");
}

/* A typical step may lie outside the user's window, so each query is given one of its own. */
static void look_at(struct reader *reader, int64_t from, int64_t to)
{
    reader->selection.from = from;
    reader->selection.to = to;
}

static sqlite3_stmt *growth_of(struct reader *reader, struct step_place slow,
                               struct step_place usual)
{
    look_at(reader, INT64_MIN, INT64_MAX);
    return step_growth(&reader->sql, slow, usual);
}

static int64_t time_in_collectives(struct reader *reader, struct step_place place, int64_t dur)
{
    look_at(reader, place.ts, place.ts + dur);
    return SQL_INT(&reader->sql, 0,
                   "SELECT sum(dur) FROM collectives WHERE process_id = ?1 AND +ts >= ?2",
                   sql_int(place.process_id), sql_int(place.ts));
}

static void measure_waits(struct reader *reader, sqlite3_stmt *episode)
{
    struct sql *sql = &reader->sql;
    look_at(reader, row_int(episode, "from_ts"), row_int(episode, "to_ts"));
    sql_script(sql, "DELETE FROM doctor_parts");
    SQL_RUN(sql,
            "INSERT INTO doctor_parts SELECT process_id, part.ts, part.dur FROM"
            " (SELECT DISTINCT step FROM doctor_slow WHERE episode = ? AND job = ?) AS own"
            " CROSS JOIN collectives AS part WHERE part.step = own.step",
            sql_int(row_int(episode, "episode")), sql_string(row_text(episode, "job")));
    SQL_RUN(sql,
            "UPDATE doctor_slow SET waited = (SELECT total(dur) FROM doctor_parts"
            " WHERE process_id = doctor_slow.process_id"
            " AND ts BETWEEN doctor_slow.ts AND doctor_slow.ts + doctor_slow.dur)"
            " WHERE episode = ? AND job = ?",
            sql_int(row_int(episode, "episode")), sql_string(row_text(episode, "job")));
}

/* Where ranks are slow together, most were waiting. The cause is on the one that waited least, and
 * if even that one waited, it is on a rank whose steps do not show it. */
static void examine_episode(struct reader *reader, sqlite3_stmt *episode)
{
    struct sql *sql = &reader->sql;
    if (row_int(episode, "processes") > 1)
        measure_waits(reader, episode);
    SQL_ROWS culprit = SQL_QUERY(
        sql,
        "SELECT rowid AS id, process_id, ts, dur, median, median_ts, excess FROM doctor_slow"
        " WHERE episode = ? AND job = ? ORDER BY excess - waited DESC",
        sql_int(row_int(episode, "episode")), sql_string(row_text(episode, "job")));
    if (!sql_next(sql, culprit))
        return;
    struct step_place slow = {row_int(culprit, "process_id"), row_int(culprit, "ts")};
    struct step_place usual = {slow.process_id, row_int(culprit, "median_ts")};
    int64_t more_waiting = time_in_collectives(reader, slow, row_int(culprit, "dur")) -
                           time_in_collectives(reader, usual, row_int(culprit, "median"));
    SQL_ROWS grown = growth_of(reader, slow, usual);
    bool has_grown = sql_next(sql, grown);
    SQL_RUN(sql, "INSERT INTO doctor_causes VALUES (?1, ?2, ?2, ?3, ?4, ?5)",
            sql_int(row_int(culprit, "id")),
            sql_string(has_grown ? row_text(grown, "span") : OUTSIDE_SPANS),
            sql_int(has_grown ? row_int(grown, "more_dur") : 0),
            sql_int(row_int(episode, "processes")),
            sql_int(more_waiting > row_int(culprit, "excess") / 2));
}

static void examine_worst(struct reader *reader)
{
    struct sql *sql = &reader->sql;
    sql_script(sql, "CREATE TEMP TABLE doctor_causes (id, cause, span, more, processes, is_wait);"
                    "CREATE TEMP TABLE doctor_parts (process_id INTEGER, ts INTEGER, dur INTEGER);"
                    "CREATE INDEX temp.doctor_parts_by_process ON doctor_parts (process_id, ts)");
    SQL_ROWS episodes =
        SQL_QUERY(sql,
                  "SELECT job, episode, count(DISTINCT process_id) AS processes,"
                  " min(ts) AS from_ts, max(ts + dur) AS to_ts"
                  " FROM doctor_slow GROUP BY 1, 2 ORDER BY max(excess) DESC LIMIT ?",
                  sql_int(MOST_EXAMINED));
    while (sql_next(sql, episodes))
        examine_episode(reader, episodes);
}

/* Delays that fall in another span each time have one cause, which is none of those spans. */
static void merge_scattered(struct sql *sql)
{
    if (SQL_INT(sql, 0, "SELECT count(DISTINCT span) FROM doctor_causes") > MOST_CAUSES)
        SQL_RUN(sql,
                "UPDATE doctor_causes SET cause = NULL WHERE span IN (SELECT span FROM " EXAMINED
                " GROUP BY 1 HAVING total(excess) < 0.4 * (SELECT total(excess) FROM " EXAMINED
                "))");
}

static const char *advice_for(bool is_scattered, bool is_wait, bool is_outside)
{
    if (is_scattered)
        return "delays that fall anywhere come from outside the code: look at the host's load, a "
               "container's CPU limit, swapping, and other threads that hold Python's GIL";
    if (is_wait)
        return "look at what the other ranks did just before, also between their steps, and give "
               "the sessions of all of them; if every rank waited, look at the network";
    if (is_outside)
        return "put spans around what the loop does only now and then, such as checkpoints, "
               "evaluation and logging, and look at the host's load at that time";
    return "if that span is periodic work, such as a checkpoint or an evaluation, do it less often "
           "or in the background; if not, compare its arguments and the host's load with those of "
           "a typical step";
}

static void describe(struct finding *finding, sqlite3_stmt *row)
{
    const char *span = row_text(row, "span");
    bool is_outside = strcmp(span, OUTSIDE_SPANS) == 0;
    buffer_printf(&finding->summary, "step %lld of %s took %s against a typical %s, with %s more ",
                  (long long)row_int(row, "step"), row_text(row, "who"),
                  format_duration(row_int(row, "dur")).text,
                  format_duration(row_int(row, "typical_dur")).text,
                  format_duration(row_int(row, "more")).text);
    if (is_outside)
        buffer_append_string(&finding->summary, "outside any span");
    else
        buffer_printf(&finding->summary, "in '%s'", span);
    bool is_wait = row_int(row, "is_wait");
    if (is_wait)
        buffer_append_string(&finding->summary, ", where it waited for other ranks");
    bool is_scattered = !row_text(row, "cause")[0];
    if (row_int(row, "alike") > 1)
        buffer_printf(&finding->summary, "; it is the worst of at least %lld slow steps %s",
                      (long long)row_int(row, "alike"),
                      is_scattered ? "whose delays fall in various spans" : "of that kind");
    buffer_append_string(&finding->advice, advice_for(is_scattered, is_wait, is_outside));
}

static void report(struct reader *reader, struct finding *finding, sqlite3_stmt *row)
{
    struct sql *sql = &reader->sql;
    int64_t ts = row_int(row, "ts");
    int64_t typical = row_int(row, "typical_dur");
    finding->cost = row_int(row, "cost");
    finding->window = (struct time_range){ts - typical, ts + row_int(row, "dur") + typical};
    describe(finding, row);
    finding_add_row_from(finding, row, "step");
    int64_t process_id = row_int(row, "process_id");
    SQL_ROWS grown = growth_of(reader, (struct step_place){process_id, ts},
                               (struct step_place){process_id, row_int(row, "median_ts")});
    finding_add_rows(finding, "grown", sql, grown);
    SQL_ROWS steps = SQL_QUERY(sql,
                               "SELECT step, rank, dur, span FROM " EXAMINED
                               " WHERE coalesce(cause, '') = ? ORDER BY step",
                               sql_string(row_text(row, "cause")));
    finding_add_rows(finding, "steps", sql, steps);
}

/* The steps that were not examined are supposed to have the same causes, in proportion. */
static void report_causes(struct reader *reader, struct findings *findings)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS causes = SQL_QUERY(
        sql,
        "SELECT " WHO
        " AS who, process_id, ts, median_ts, more, cause, is_wait, count(*) AS alike, max(excess),"
        " sum(excess) * all_excess / (SELECT total(excess) FROM " EXAMINED ") AS cost,"
        " step, rank, pid, dur, median AS typical_dur, span, processes AS slow_processes,"
        " count AS steady_steps, all_slow AS slow_steps_of_any_cause FROM " EXAMINED ","
        " (SELECT count(*) AS all_slow, total(most) AS all_excess FROM"
        "  (SELECT max(excess) AS most FROM doctor_slow GROUP BY job, episode))"
        " GROUP BY cause ORDER BY cost DESC");
    while (sql_next(sql, causes))
        report(reader, findings_add(findings, "slow_step"), causes);
}

void check_slow_step(struct view *view, struct findings *findings)
{
    struct reader *reader = &view->session.reader;
    struct sql *sql = &reader->sql;
    struct time_range window = {reader->selection.from, reader->selection.to};
    list_outliers(sql);
    join_episodes(sql);
    examine_worst(reader);
    merge_scattered(sql);
    report_causes(reader, findings);
    look_at(reader, window.from, window.to);
    sql_script(sql, "DROP TABLE doctor_slow; DROP TABLE doctor_causes; DROP TABLE doctor_parts");
}
