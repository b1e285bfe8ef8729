/* What each rank of a hung job is in, and which never entered the collective. */
#include "client/analysis/doctor/hang.h"

#include "client/profctl/cli/messages.h"

enum {
    MOST_NAMED = 8
};

#define LOOK_BACK (2 * SECOND)

/* A status from 128 on stands for a signal. */
#define LEFT_BY_THEMSELVES(before)                                                                 \
    "SELECT process_id FROM doctor_failures WHERE is_cause AND ts < " before                       \
    " AND (error_ts NOTNULL OR exit_status < 128)"

/* A rank's workers have its number too, so take the process with steps, or else the first. One that
 * ended before the window may be the very one that is missed. */
static void list_ranks(struct reader *reader, sqlite3_stmt *stuck)
{
    struct sql *sql = &reader->sql;
    sql_script(sql,
               "DELETE FROM doctor_ranks; DELETE FROM doctor_inside; DELETE FROM doctor_entered");
    SQL_ROWS rows = SQL_QUERY(
        sql,
        "SELECT process_id, last_ts FROM (SELECT peer.process_id, peer.last_ts, row_number() OVER"
        "  (PARTITION BY peer.rank ORDER BY peer.process_id = ?1 DESC, peer.last_ts >= "
        "own.start_ts DESC,"
        "   EXISTS (SELECT 1 FROM main.steps WHERE process_id = peer.process_id) DESC,"
        "   peer.start_ts) AS place FROM main.processes AS own JOIN doctor_jobs AS job"
        "  USING (process_id) JOIN doctor_jobs AS member USING (job_key) JOIN main.processes AS "
        "peer"
        "  ON peer.process_id = member.process_id AND peer.attempt IS own.attempt"
        "  WHERE own.process_id = ?1"
        "  AND (peer.rank + own.rank NOTNULL OR peer.process_id = ?1)) WHERE place = 1",
        sql_int(row_int(stuck, "process_id")));
    /* A little before its end, when a job that is being killed still has all its ranks. */
    int64_t until = row_int(stuck, "ts") + row_int(stuck, "open_dur");
    int64_t moment = until - MIN(row_int(stuck, "open_dur") / 4, SECOND);
    while (sql_next(sql, rows)) {
        int64_t process_id = row_int(rows, "process_id");
        if (!selection_has_process(&reader->selection, process_id))
            continue;
        hang_look_inside(reader, process_id, MIN(moment, row_int(rows, "last_ts")), until);
        SQL_RUN(sql,
                "INSERT INTO doctor_ranks SELECT ?1, rank, pid, host, last_ts,"
                " iif(end_ts < ?2 OR inside.name ISNULL AND process_id IN (" LEFT_BY_THEMSELVES(
                    "?3") "),"
                          " end_reason, NULL), substr(inside.name, 1, 120), age,"
                          " (SELECT step FROM main.steps WHERE process_id = ?1 AND ts <= ?2 ORDER "
                          "BY ts DESC),"
                          " NULL, NULL FROM main.processes LEFT JOIN (SELECT name, age FROM "
                          "doctor_inside"
                          "  WHERE process_id = ?1 ORDER BY is_collective DESC, is_main DESC, "
                          "depth DESC LIMIT 1)"
                          " AS inside WHERE process_id = ?1",
                sql_int(process_id), sql_int(moment),
                sql_int(row_int(stuck, "ts") + DOCTOR_LONGEST_DYING));
    }
}

/* With NCCL the call returns at once and the rank stops later, so closed calls count as well. */
static void list_latest_collectives(struct reader *reader, const struct finding *finding)
{
    struct selection whole = reader->selection;
    reader->selection = (struct selection){finding->window.from - LOOK_BACK, finding->window.to + 1,
                                           whole.processes};
    SQL_RUN(&reader->sql,
            "INSERT INTO doctor_entered SELECT process_id, group_name, max(seq), group_size, ts"
            " FROM collectives WHERE seq NOTNULL AND +process_id IN (SELECT process_id FROM "
            "doctor_ranks)"
            " GROUP BY 1, 2");
    reader->selection = whole;
}

/* A rank that was not seen in the group belongs to it only if the group is everyone. */
static void mark_by_number(struct sql *sql, struct finding *finding, sqlite3_stmt *stuck)
{
    SQL_ROWS wanted = SQL_QUERY(
        sql,
        "SELECT group_name, iif(?2, ?4, seq) AS seq, group_size FROM doctor_entered AS own"
        " WHERE process_id = ?1 AND iif(?2, group_name = ?3, seq > (SELECT min(seq)"
        "  FROM doctor_entered WHERE group_name = own.group_name)) ORDER BY ts DESC",
        sql_int(row_int(stuck, "process_id")), sql_int(row_int(stuck, "is_collective")),
        sql_string(row_text(stuck, "group_name")), sql_int(row_int(stuck, "seq")));
    if (!sql_next(sql, wanted))
        return;
    finding_add_row(finding, wanted);
    SQL_RUN(sql,
            "UPDATE doctor_ranks SET last_seq = (SELECT seq FROM doctor_entered"
            " WHERE process_id = doctor_ranks.process_id AND group_name = ?)",
            sql_string(row_text(wanted, "group_name")));
    SQL_RUN(
        sql,
        "UPDATE doctor_ranks SET state = CASE WHEN last_seq >= ?1 THEN 'entered'"
        " WHEN last_seq NOTNULL OR iif(?2 > 0, ?2 >= (SELECT max(max(rank) + 1,"
        "  coalesce(max(world_size), 0)) FROM main.processes WHERE process_id IN"
        "  (SELECT process_id FROM doctor_ranks)),"
        "  (SELECT count(DISTINCT group_name) FROM doctor_entered) = 1) THEN 'never entered' END",
        sql_int(row_int(wanted, "seq")), sql_int(row_int(wanted, "group_size")));
}

static void mark_by_name(struct sql *sql, sqlite3_stmt *stuck)
{
    SQL_RUN(sql,
            "UPDATE doctor_ranks SET state = iif(process_id IN"
            " (SELECT process_id FROM doctor_inside WHERE name = ?), 'entered', 'never entered')",
            sql_string(row_text(stuck, "name")));
}

enum absence {
    NONE_ABSENT,
    ABSENT_ALIVE,
    ABSENT_ENDED,
    ABSENT_UNRECORDED,
};

/* The query is at its first row. */
static void name_absent(struct sql *sql, struct finding *finding, sqlite3_stmt *absent)
{
    int64_t count = row_int(absent, "count");
    finding_add_cell(finding, "missing_rank", cell_number(CELL_INTEGER, row_int(absent, "rank")));
    finding_add_cell(finding, "missing_ranks", cell_number(CELL_COUNT, count));
    buffer_printf(&finding->summary, "; %s %s", plural(count, "rank", "ranks"),
                  row_text(absent, "rank"));
    int64_t named = 1;
    for (; named < MIN(count, MOST_NAMED) && sql_next(sql, absent); named++)
        buffer_printf(&finding->summary, "%s%s", named + 1 == count ? " and " : ", ",
                      row_text(absent, "rank"));
    if (named < count)
        buffer_printf(&finding->summary, " and %lld more", (long long)(count - named));
}

/* A rank that ended early in the wait is its cause, though the others began to wait before. So is
 * one that was on its way out for all of a short wait. */
static void place_after_end(struct sql *sql, struct finding *finding)
{
    int64_t end_ts =
        SQL_INT(sql, INT64_MIN,
                "SELECT end_ts FROM doctor_ranks AS peer JOIN main.processes USING (process_id)"
                " WHERE state IS NOT 'entered' AND process_id <> ?1 AND peer.end_reason NOTNULL"
                " AND (end_ts < ?2 OR process_id IN (" LEFT_BY_THEMSELVES("?3") ")) ORDER BY 1",
                sql_int(finding->fatal.process_id), sql_int(finding->fatal.ts + finding->cost / 2),
                sql_int(finding->fatal.ts + DOCTOR_LONGEST_DYING));
    finding->fatal.ts = MAX(finding->fatal.ts, end_ts + 1);
}

/* At a rendezvous every rank of the world is awaited, even one that never started. */
static enum absence describe_unrecorded(struct sql *sql, struct finding *finding)
{
    SQL_ROWS absent = SQL_QUERY(
        sql,
        "WITH RECURSIVE world (rank, size) AS (SELECT 0, min(world_size, 1000000) FROM"
        "  main.processes WHERE process_id = ?1 AND rank NOTNULL"
        "  UNION ALL SELECT rank + 1, size FROM world WHERE rank + 1 < size)"
        " SELECT rank, count(*) OVER () AS count FROM world WHERE rank NOT IN (SELECT rank"
        "  FROM main.processes JOIN doctor_jobs USING (process_id) WHERE rank NOTNULL AND job_key ="
        "  (SELECT job_key FROM doctor_jobs WHERE process_id = ?1)) AND rank < size ORDER BY 1",
        sql_int(finding->fatal.process_id));
    if (!sql_next(sql, absent))
        return NONE_ABSENT;
    name_absent(sql, finding, absent);
    buffer_append_string(&finding->summary, " did not arrive, or ran on another host");
    return ABSENT_UNRECORDED;
}

/* One that has ended says most. */
static enum absence describe_absent(struct sql *sql, struct finding *finding, bool is_rendezvous)
{
    SQL_ROWS absent =
        SQL_QUERY(sql,
                  "SELECT rank, span, end_reason, count(*) OVER () AS count,"
                  " last_ts < ? AS is_frozen"
                  " FROM doctor_ranks WHERE state = 'never entered' "
                  " ORDER BY end_reason ISNULL, rank",
                  sql_int(finding->window.to - MAX(finding->cost / 2, DOCTOR_SILENCE)));
    if (!sql_next(sql, absent))
        return is_rendezvous ? describe_unrecorded(sql, finding) : NONE_ABSENT;
    bool has_ended = row_text(absent, "end_reason")[0];
    AUTO_BUFFER place = {0};
    if (row_int(absent, "count") > 1)
        buffer_printf(&place, "rank %s ", row_text(absent, "rank"));
    const char *verb = row_int(absent, "is_frozen") ? "is frozen" : "is";
    if (has_ended)
        buffer_append_string(&place, "has ended");
    else if (row_text(absent, "span")[0])
        buffer_printf(&place, "%s in '%s'", verb, row_text(absent, "span"));
    else
        buffer_printf(&place, "%s in no span", verb);
    name_absent(sql, finding, absent);
    buffer_printf(&finding->summary, " %s, and %s",
                  is_rendezvous ? "did not arrive" : "never entered the collective",
                  buffer_string(&place));
    return has_ended ? ABSENT_ENDED : ABSENT_ALIVE;
}

static const char *advice_for(enum absence absence, bool is_collective)
{
    if (absence == ABSENT_ENDED)
        return "find why that rank ended, from its `error` finding or its last output; the others "
               "only wait for it, so have the launcher end the job when a rank ends";
    if (absence == ABSENT_UNRECORDED)
        return "check that the launcher started WORLD_SIZE ranks, and that all can reach "
               "MASTER_ADDR "
               "and MASTER_PORT; with the other hosts' sessions, the doctor tells which are there";
    if (absence == ABSENT_ALIVE)
        return "look at the rank that never entered, not at those that wait: a branch or an "
               "exception that only it took, a loader that ran out sooner, or what it is stuck in; "
               "py-spy dump or gdb -p shows its stack";
    if (is_collective)
        return "no recorded rank is known to be missing, so read the other hosts' sessions with "
               "this one; if all have entered, check that they call with the same sizes, and the "
               "network (NCCL_DEBUG=INFO)";
    return "take the thread's stack with py-spy dump or gdb -p, and see what it waits for: a lock, "
           "a worker that died, a file system or the GPU";
}

/* Ranks in the same state are one row, so that a thousand stay short. */
void hang_add_ranks(struct reader *reader, struct finding *finding, sqlite3_stmt *stuck)
{
    struct sql *sql = &reader->sql;
    bool is_collective = row_int(stuck, "is_collective");
    list_ranks(reader, stuck);
    list_latest_collectives(reader, finding);
    if (is_collective && !row_text(stuck, "seq")[0])
        mark_by_name(sql, stuck);
    else
        mark_by_number(sql, finding, stuck);
    bool is_rendezvous = strcmp(row_text(stuck, "name"), RENDEZVOUS_SPAN) == 0;
    buffer_append_string(&finding->advice,
                         advice_for(describe_absent(sql, finding, is_rendezvous), is_collective));
    place_after_end(sql, finding);
    SQL_ROWS ranks = SQL_QUERY(
        sql,
        "SELECT group_concat(iif(place <= 8, rank, iif(place = 9, '...', NULL)), ' ') AS ranks,"
        " count(*) AS count, state, coalesce(span, '" OUTSIDE_SPANS "') AS span,"
        " max(open_dur) AS open_dur, step, last_seq, end_reason FROM (SELECT *, row_number() OVER"
        "  (PARTITION BY state, span, step, last_seq, end_reason ORDER BY rank) AS place"
        "  FROM doctor_ranks WHERE rank NOTNULL) GROUP BY state, span, step, last_seq, end_reason"
        " ORDER BY state IS 'never entered' DESC, count, min(rank) LIMIT 16");
    finding_add_rows(finding, "ranks", sql, ranks);
}
