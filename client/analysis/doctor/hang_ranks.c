/* What each rank of a hung job is in, and which never entered the collective. */
#include "client/analysis/doctor/hang.h"

#include "client/analysis/doctor/sampled_line.h"

enum {
    MOST_NAMED = 8
};

static struct sql_value value_of(const struct rows *row, const char *name)
{
    return row ? row_value_at(row, row_column(row, name)) : sql_null();
}

static void list_ranks(struct doctor *doctor, const struct finding *finding,
                       const struct rows *span)
{
    struct sql *sql = doctor->sql;
    SQL_RUN(sql, "INSERT INTO doctor_hangs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            sql_int(finding->fatal.process_id), sql_int(finding->is_fatal),
            sql_int(finding->window.from), sql_int(finding->fatal.ts), sql_int(finding->cost),
            value_of(span, "name"), value_of(span, "is_collective"), value_of(span, "group_name"),
            value_of(span, "seq"));
    sql_script(sql, "DELETE FROM doctor_moments; DELETE FROM doctor_ranks");
    ROWS(ranks, sql, "SELECT * FROM doctor_rank_moments");
    while (rows_next(ranks)) {
        if (selection_has_process(doctor->selection, row_int(ranks, "process_id")))
            SQL_RUN(sql, "INSERT INTO doctor_moments VALUES (?, ?, ?)",
                    value_of(ranks, "process_id"), value_of(ranks, "moment"),
                    value_of(ranks, "until"));
    }
    SQL_RUN(sql, "INSERT INTO doctor_ranks SELECT * FROM doctor_rank_states");
}

enum absence {
    NONE_ABSENT,
    ABSENT_ALIVE,
    ABSENT_ENDED,
    ABSENT_UNRECORDED,
};

/* The query is at its first row. */
static void name_absent(struct finding *finding, struct rows *absent)
{
    int64_t count = row_int(absent, "count");
    finding_add_number(finding, "missing_rank", AS_INTEGER, row_int(absent, "rank"));
    finding_add_number(finding, "missing_ranks", AS_COUNT, count);
    buffer_printf(&finding->summary, "; %s %s", plural(count, "rank", "ranks"),
                  row_text(absent, "rank"));
    int64_t named = 1;
    for (; named < MIN(count, MOST_NAMED) && rows_next(absent); named++)
        buffer_printf(&finding->summary, "%s%s", named + 1 == count ? " and " : ", ",
                      row_text(absent, "rank"));
    if (named < count)
        buffer_printf(&finding->summary, " and %lld more", (long long)(count - named));
}

/* A rank that ended early in the wait is its cause, though the others began to wait before. So is
 * one that was on its way out for all of a short wait. */
static void place_after_end(struct sql *sql, struct finding *finding)
{
    int64_t end_ts = SQL_INT(sql, INT64_MIN,
                             "SELECT min(early_end_ts) FROM doctor_ranks"
                             " WHERE state IS NOT 'entered' AND end_reason NOTNULL");
    finding->fatal.ts = MAX(finding->fatal.ts, end_ts + 1);
}

/* At a rendezvous every rank of the world is awaited, even one that never started. */
static enum absence describe_unrecorded(struct sql *sql, struct finding *finding)
{
    ROWS(absent, sql, "SELECT * FROM doctor_unrecorded_ranks");
    if (!rows_next(absent))
        return NONE_ABSENT;
    name_absent(finding, absent);
    buffer_append_string(&finding->summary, " did not arrive, or ran on another host");
    return ABSENT_UNRECORDED;
}

/* One that has ended says most. */
#define FROM_ABSENT_RANKS                                                                          \
    " FROM doctor_ranks WHERE state = 'never entered' ORDER BY end_reason ISNULL, rank"

static enum absence describe_absent(struct sql *sql, struct finding *finding, bool is_rendezvous)
{
    ROWS(absent, sql, "SELECT *, count(*) OVER () AS count" FROM_ABSENT_RANKS);
    if (!rows_next(absent))
        return is_rendezvous ? describe_unrecorded(sql, finding) : NONE_ABSENT;
    bool has_ended = row_has(absent, "end_reason");
    AUTO_BUFFER place = {0};
    if (row_int(absent, "count") > 1)
        buffer_printf(&place, "rank %s ", row_text(absent, "rank"));
    const char *verb = row_int(absent, "is_frozen") ? "is frozen" : "is";
    if (has_ended)
        buffer_append_string(&place, "has ended");
    else if (row_has(absent, "span"))
        buffer_printf(&place, "%s in '%s'", verb, row_text(absent, "span"));
    else
        buffer_printf(&place, "%s in no span", verb);
    name_absent(finding, absent);
    buffer_printf(&finding->summary, " %s, and %s",
                  is_rendezvous ? "did not arrive" : "never entered the collective",
                  buffer_string(&place));
    return has_ended ? ABSENT_ENDED : ABSENT_ALIVE;
}

/* NULL if no other rank has a part in it. */
static const char *advice_for(enum absence absence, bool is_collective)
{
    if (absence == ABSENT_ENDED)
        return "find why that rank ended, from its `error` finding or its last output; the others "
               "only wait for it, so have the launcher end the job when a rank ends";
    if (absence == ABSENT_UNRECORDED)
        return "check that the launcher started WORLD_SIZE ranks, and that all can reach "
               "MASTER_ADDR and MASTER_PORT; with the other hosts' sessions, the doctor tells "
               "which are there";
    if (absence == ABSENT_ALIVE)
        return "look at the rank that never entered, not at those that wait: a branch or an "
               "exception that only it took, a loader that ran out sooner, or what it is stuck in";
    if (is_collective)
        return "no recorded rank is known to be missing, so read the other hosts' sessions with "
               "this one; if all have entered, check that they call with the same sizes, and the "
               "network (NCCL_DEBUG=INFO)";
    return NULL;
}

static void advise_on_stack(struct doctor *doctor, struct finding *finding, int64_t process_id,
                            int64_t thread_id)
{
    struct sampled_time time = {
        process_id, thread_id, {finding->fatal.ts, finding->fatal.ts + finding->cost}};
    if (finding_name_line(finding, doctor, time) != LINE_NAMED)
        buffer_append_string(&finding->advice,
                             "take the stack with `profctl stacks` while it hangs, with --pid if "
                             "sampling is off");
}

static void advise(struct doctor *doctor, struct finding *finding, const struct rows *span,
                   enum absence absence)
{
    const char *advice = advice_for(absence, span && row_int(span, "is_collective"));
    if (!advice) {
        advise_on_stack(doctor, finding, finding->fatal.process_id,
                        span ? row_int(span, "thread_id") : 0);
        buffer_append_string(&finding->advice, ", and see what it waits for: a lock, a worker that "
                                               "died, a file system or the GPU");
        return;
    }
    buffer_append_string(&finding->advice, advice);
    if (absence != ABSENT_ALIVE)
        return;
    ROWS(absent, doctor->sql, "SELECT *" FROM_ABSENT_RANKS);
    if (!rows_next(absent))
        return;
    buffer_printf(&finding->advice, "; in rank %s, ", row_text(absent, "rank"));
    advise_on_stack(doctor, finding, row_int(absent, "process_id"), 0);
}

void hang_add_ranks(struct doctor *doctor, struct finding *finding, const struct rows *span)
{
    struct sql *sql = doctor->sql;
    list_ranks(doctor, finding, span);
    ROWS(awaited, sql, "SELECT group_name, seq, group_size FROM doctor_ranks WHERE seq NOTNULL");
    if (rows_next(awaited))
        finding_add_columns(finding, awaited, "group_name");
    bool is_rendezvous = span && strcmp(row_text(span, "name"), RENDEZVOUS_SPAN) == 0;
    enum absence absence = describe_absent(sql, finding, is_rendezvous);
    advise(doctor, finding, span, absence);
    place_after_end(sql, finding);
    ROWS(groups, sql, "SELECT * FROM doctor_rank_groups");
    finding_add_list(finding, "ranks", groups);
}
