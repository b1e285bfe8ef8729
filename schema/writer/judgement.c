/* Dividing a team's time into stretches, a little ahead of the expiry of its detail. */
#include "schema/writer/state.h"

#include "schema/rows/row_conditions.h"
#include "schema/session/step_phases.h"

/* Of a longer step, or gap after one, the rest counts as time without steps. */
#define LONGEST_WHOLE (30 * SECOND)
#define LONGEST_WHOLE_AT_FIRST (2 * MINUTE)

/* Each judgement reads the steps around its own, so it is not worth making a short one. */
#define MOST_AHEAD (4 * SECOND)
#define DELIVERY_TIME SECOND

enum {
    MOST_SUMMED_SPANS = 8 << 20, /* at once, which is about a tenth of a second's work */
};

/* ---- The team ---- */

static void team_free(struct team *team)
{
    for (size_t index = 0; index < team->count; index++)
        free(team->members[index].steps);
    free(team->members);
    reader_release(&team->reader);
}

static void list_members(struct team *team)
{
    struct sql *sql = &team->writer->sql;
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id, share_id, settled_ts, judged_ts, ifnull(used_ts + 1, ?3),"
                  " " HAS_FAILED " FROM share_processes CROSS JOIN processes USING (process_id)"
                  " WHERE team_id = ?1 AND judged_ts < ?2 ORDER BY rank ISNULL, rank, process_id",
                  sql_int(team->id), sql_int(team->horizon), sql_int(INT64_MAX)) {
        struct share share = share_read(team->writer, sqlite3_column_int64(rows, 1));
        struct teammate member = {sqlite3_column_int64(rows, 0),
                                  share,
                                  MAX(sqlite3_column_int64(rows, 2), share.history_ts),
                                  MAX(sqlite3_column_int64(rows, 3), share.history_ts),
                                  sqlite3_column_int64(rows, 4),
                                  sqlite3_column_int(rows, 5)};
        sql_check_memory(sql, ARRAY_PUSH(team->members, team->capacity, team->count, member));
    }
}

/* One step of maintenance may write only so many rows. */
static void limit_horizon(struct team *team)
{
    int64_t from = team->horizon;
    for (size_t index = 0; index < team->count; index++)
        from = MIN(from, team->members[index].judged_ts);
    int64_t rows = space_row_limit(&team->writer->space);
    int64_t crowded =
        SQL_INT(&team->writer->sql, INT64_MAX,
                "SELECT ts FROM steps WHERE ts > ? AND ts < ? ORDER BY ts LIMIT 1 OFFSET ?",
                sql_int(from), sql_int(team->horizon), sql_int(4 * rows));
    int64_t longest = MAX(16 * rows / (int64_t)MAX(team->count, 1), 1) * SECOND;
    team->horizon = MIN(MIN(team->horizon, crowded), from + longest);
}

/* ---- The verdict on a moment ---- */

struct piece {
    struct time_range range; /* it goes on with a stretch that began no earlier */
    struct verdict verdict;
};

/* The gap between two steps is kept with either, as analyses count it for the one or the other. */
static struct piece piece_of_step(const struct judged_step *step, const struct judged_step *before,
                                  int64_t ts)
{
    const struct judged_step *next = step + 1;
    int64_t gap_ts = step->ts + step->dur;
    if (step->is_settled && step->verdict.kept_for)
        return (struct piece){{before ? before->ts + MAX(before->dur, 1) : step->ts, next->ts},
                              step->verdict};
    struct piece piece = {ts < gap_ts ? (struct time_range){step->ts, gap_ts}
                                      : (struct time_range){gap_ts, next->ts}};
    if (!step->is_settled)
        piece.verdict = (struct verdict){KEPT_AS_LATEST, WORTH_OF_LATEST};
    else if (ts >= gap_ts)
        piece.verdict = next->verdict;
    return piece;
}

static bool find_in_steps(const struct team *team, const struct teammate *member, int64_t ts,
                          struct piece *piece)
{
    const struct judged_step *step = teammate_step_at(member, ts);
    if (!step)
        return false;
    if (step + 1 < member->steps + member->count)
        *piece = piece_of_step(step, step > member->steps ? step - 1 : NULL, ts);
    else if (step->is_settled)
        *piece = (struct piece){{step->ts, member->end_ts}, step->verdict};
    else
        *piece = (struct piece){{step->ts, team->horizon}, {KEPT_AS_LATEST, WORTH_OF_LATEST}};
    int64_t longest = step->usual ? MAX(LONGEST_WHOLE, 4 * step->usual) : LONGEST_WHOLE_AT_FIRST;
    piece->range.to = MIN(piece->range.to, step->ts + longest);
    return ts < piece->range.to;
}

/* The clock's seconds stand in for steps. Hosts agree about their numbers too. */
static struct piece find_by_clock(struct team *team, const struct teammate *member, int64_t ts)
{
    int64_t from = ts - ts % SECOND;
    struct piece piece = {{from, MIN(from + SECOND, team->horizon)},
                          verdict_of_sample(ts / SECOND)};
    if (member->has_failed && member->end_ts - from < 3 * SECOND)
        piece.verdict = (struct verdict){"last", WORTH_OF_FAILURE};
    else if (team_first_error(team, from - SECOND, from + 2 * SECOND) != INT64_MAX &&
             team_first_error(team, from - LONGEST_WHOLE, from - SECOND) == INT64_MAX)
        piece.verdict = (struct verdict){"error", WORTH_OF_FAILURE};
    return piece;
}

static int64_t next_step_start(const struct teammate *member, int64_t ts)
{
    const struct judged_step *step = teammate_step_at(member, ts);
    size_t next = step ? (size_t)(step - member->steps) + 1 : 0;
    return next < member->count ? member->steps[next].ts : INT64_MAX;
}

/* A process that makes no steps, such as a loader's worker, goes by those of the nearest before it,
 * which is of its own rank if it has one. */
static struct piece find_piece(struct team *team, const struct teammate *member, int64_t ts)
{
    struct piece piece;
    int64_t next_step = INT64_MAX;
    size_t place = (size_t)(member - team->members) + team->count;
    for (size_t back = 0; back < (member->count > 0 ? 1 : team->count); back++) {
        const struct teammate *leader = &team->members[(place - back) % team->count];
        if (find_in_steps(team, leader, ts, &piece))
            return piece;
        next_step = MIN(next_step, next_step_start(leader, ts));
    }
    piece = find_by_clock(team, member, ts);
    piece.range.to = MIN(piece.range.to, next_step);
    return piece;
}

static bool is_latest(struct verdict verdict)
{
    return verdict.kept_for && strcmp(verdict.kept_for, KEPT_AS_LATEST) == 0;
}

/* What has just had to make room is not worth writing again. */
static struct verdict within_means(const struct teammate *member, struct verdict verdict)
{
    return verdict.worth >= member->share.least_worth ? verdict : (struct verdict){0};
}

/* ---- Stretches ---- */

static void settle_stretches(struct team *team, const struct teammate *member)
{
    struct sql *sql = &team->writer->sql;
    for (int64_t ts = member->settled_ts - 1;
         (ts = SQL_INT(sql, INT64_MAX,
                       "SELECT ts FROM stretches WHERE process_id = ? AND ts > ?"
                       " AND kept_for = '" KEPT_AS_LATEST "' ORDER BY ts",
                       sql_int(member->process_id), sql_int(ts))) < team->horizon;) {
        struct verdict verdict = within_means(member, find_piece(team, member, ts).verdict);
        if (is_latest(verdict))
            return;
        int64_t id = SQL_INT(sql, 0,
                             "UPDATE stretches SET kept_for = ifnull(?, kept_for), worth = ?"
                             " WHERE process_id = ? AND ts = ? RETURNING stretch_id",
                             sql_string(verdict.kept_for), sql_int(verdict.worth),
                             sql_int(member->process_id), sql_int(ts));
        if (!verdict.kept_for)
            stretch_thin(team->writer, id);
    }
}

/* Until then it has nothing that thinning would take, as far as its next few chunks tell. */
static int64_t end_of_quiet(struct team *team, const struct teammate *member, int64_t ts)
{
    return SQL_INT(&team->writer->sql, INT64_MAX,
                   "SELECT min(first_ts) FROM (SELECT first_ts FROM chunks INDEXED BY"
                   " chunks_by_process WHERE process_id = ? AND outline = 0 AND last_ts >= ?"
                   " AND kind NOT IN (?, ?) ORDER BY last_ts LIMIT 16)",
                   sql_int(member->process_id), sql_int(ts), sql_int(EVENT_SAMPLES),
                   sql_int(member->count > 0 ? 0 : EVENT_COUNTER));
}

/* Returns the time that they then reach. */
static int64_t add_stretches(struct team *team, const struct teammate *member)
{
    int64_t ts = member->judged_ts;
    int64_t thinned_from = ts;
    int64_t end = MIN(team->horizon, member->end_ts);
    while (ts < end && !team->writer->sql.error) {
        struct piece piece = find_piece(team, member, ts);
        struct verdict verdict = within_means(member, piece.verdict);
        int64_t to = MIN(piece.range.to, member->end_ts);
        int64_t quiet_until =
            verdict.kept_for && !is_latest(verdict) ? end_of_quiet(team, member, ts) : ts;
        if (quiet_until >= to) {
            to = member->count > 0 ? to : MAX(to, MIN(quiet_until, end));
        } else if (verdict.kept_for) {
            stretch_add(team->writer, member, (struct time_range){thinned_from, ts}, 0,
                        (struct verdict){0});
            stretch_add(team->writer, member, (struct time_range){ts, to}, piece.range.from,
                        verdict);
            thinned_from = to;
        }
        ts = to;
    }
    stretch_add(team->writer, member, (struct time_range){thinned_from, ts}, 0,
                (struct verdict){0});
    return ts;
}

/* ---- Phases ---- */

static bool has_lost_events(struct team *team, const struct teammate *member,
                            struct time_range step)
{
    return step.from < member->judged_ts &&
           SQL_INT(
               &team->writer->sql, 0,
               "SELECT 1 FROM stretches WHERE " STRETCH_OVERLAPS("?1", "?2", "?3") " AND events",
               sql_int(member->process_id), sql_int(step.from), sql_int(step.to));
}

static void store_phases(struct team *team, const struct teammate *member,
                         const struct time_range *steps, size_t count)
{
    struct writer *writer = team->writer;
    CLEANUP(event_list_free) struct event_list phases = {0};
    step_phases_sum(&team->reader, member->process_id, steps, count, MOST_SUMMED_SPANS, &phases);
    /* Damage must not keep a chunk from expiring. */
    sql_check_memory(&writer->sql, team->reader.sql.error != -ENOMEM);
    if (!team->reader.sql.error)
        chunks_insert(writer,
                      &(struct chunk_track){member->process_id, 0, EVENT_PHASE, STAGE_HISTORY},
                      &phases, phases.count < CHUNK_EVENTS / 2);
    team->reader.sql.error = 0;
}

/* Returns the time up to which its steps then have theirs. */
static int64_t sum_phases(struct team *team, const struct teammate *member)
{
    AUTO_FREE struct time_range *steps = calloc(member->count + 1, sizeof *steps);
    if (!check_allocated(team->writer, steps) || !steps)
        return member->settled_ts;
    size_t count = 0;
    size_t index = member->first;
    for (; index < member->count && member->steps[index].ts < team->horizon &&
           member->steps[index].is_settled;
         index++) {
        const struct judged_step *step = &member->steps[index];
        steps[count] = (struct time_range){step->ts, step->ts + step->dur};
        count += !has_lost_events(team, member, steps[count]);
    }
    store_phases(team, member, steps, count);
    return MIN(index < member->count ? member->steps[index].ts : INT64_MAX, team->horizon);
}

/* ---- The whole ---- */

static void judge_member(struct team *team, const struct teammate *member)
{
    struct sql *sql = &team->writer->sql;
    int64_t settled_ts = sum_phases(team, member);
    settle_stretches(team, member);
    int64_t judged_ts = add_stretches(team, member);
    SQL_RUN(sql,
            "UPDATE share_processes SET judged_ts = ?2, settled_ts = max(?4, min(?3, ifnull((SELECT"
            " min(ts) FROM stretches WHERE process_id = ?1 AND ts >= ?4"
            " AND kept_for = '" KEPT_AS_LATEST "'), ?3))) WHERE process_id = ?1",
            sql_int(member->process_id),
            sql_int(team->horizon >= member->end_ts ? INT64_MAX : MAX(judged_ts, team->horizon)),
            sql_int(settled_ts), sql_int(member->settled_ts));
}

static void judge_team(struct writer *writer, int64_t team_id, int64_t horizon)
{
    CLEANUP(team_free) struct team team = {writer, .id = team_id, .horizon = horizon};
    reader_init(&team.reader, writer->sql.db);
    team.reader.codec.may_omit_arguments = true;
    list_members(&team);
    limit_horizon(&team);
    team_judge_steps(&team);
    sql_check_memory(&writer->sql, team.reader.sql.error != -ENOMEM);
    team.reader.sql.error = 0;
    for (size_t index = 0; index < team.count; index++)
        judge_member(&team, &team.members[index]);
}

bool judge_time_of(struct writer *writer, const struct stored_chunks *chunks)
{
    if (chunks->count == 0)
        return false;
    int64_t needed = chunks->items[chunks->count - 1].last_ts + 1;
    int64_t ahead = chunks->is_cut_short ? MIN(4 * (needed - chunks->items[0].last_ts), MOST_AHEAD)
                                         : MOST_AHEAD;
    CLEANUP(hash_map_free) struct hash_map seen = HASH_MAP_OF(bool);
    for (size_t index = chunks->count; index-- > 0;) {
        const struct stored_chunk *chunk = &chunks->items[index];
        size_t known = seen.count;
        if (!check_allocated(writer, hash_map_put(&seen, MAP_KEY(chunk->track.process_id, 0))))
            return false;
        int64_t team_id = seen.count == known
                              ? 0
                              : SQL_INT(&writer->sql, 0,
                                        "SELECT team_id FROM share_processes"
                                        " WHERE process_id = ? AND judged_ts <= ?",
                                        sql_int(chunk->track.process_id), sql_int(chunk->last_ts));
        if (team_id != 0) {
            judge_team(writer, team_id,
                       MAX(needed, MIN(needed + ahead, writer->time.last_ts - DELIVERY_TIME)));
            return true;
        }
    }
    return false;
}
