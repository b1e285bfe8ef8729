/* A job whose steps have stopped, though none of its spans is stuck. */
#include "client/analysis/doctor/hung/hang.h"

/* Once so many ranks of a job have stalled in one step, the rest in that step are taken to have. */
enum {
    MOST_EXAMINED_ALIKE = 16
};

/* One that has fallen silent may be frozen, and so be the cause. */
static bool shares_stall(struct rows *process, const struct stall *stall)
{
    return row_has(process, "rank") && !stall->is_frozen &&
           row_int(process, "last_ts") >= stall->until - SECOND;
}

static void list_stalls(struct doctor *doctor)
{
    struct stall last = {0};
    size_t alike = 0;
    ROWS(processes, doctor->sql, "SELECT * FROM doctor_stall_candidates");
    while (rows_next(processes)) {
        struct stall stall = last;
        int64_t process_id = row_int(processes, "process_id");
        alike = row_int(processes, "place") == 1 ? 0 : alike;
        bool is_shared = alike >= MOST_EXAMINED_ALIKE && shares_stall(processes, &last);
        if (!is_shared &&
            !doctor_finds_stall(doctor->session, doctor->selection, process_id, &stall))
            continue;
        last = stall;
        alike++;
        SQL_RUN(doctor->sql, "INSERT INTO doctor_stalls VALUES (?, ?, ?, ?, ?, ?)",
                sql_int(process_id), stall.step == NO_LABEL ? sql_null() : sql_int(stall.step),
                sql_int(stall.since), sql_int(stall.until), sql_int_or_null(stall.usual),
                sql_int(stall.is_frozen));
    }
}

static void add_place(struct doctor *doctor, struct finding *finding, struct rows *stall)
{
    ROWS(row, doctor->sql,
         "SELECT substr(name, 1, 120) AS span FROM spans(?1 - 1, ?1) WHERE process_id = ?2"
         " AND +thread_id IN (SELECT thread_id FROM main_threads WHERE process_id = ?2) ORDER BY "
         "depth DESC",
         sql_int(row_int(stall, "moment")), sql_int(row_int(stall, "process_id")));
    bool has_span = rows_next(row);
    finding_add_text(finding, "span", has_span ? row_text(row, "span") : NULL);
    AUTO_SURVEY survey = {doctor->reader};
    struct time_range end = {row_int(stall, "moment") - DOCTOR_LONGEST_DYING,
                             row_int(stall, "moment")};
    if (!has_span && survey_thread(&survey, row_int(stall, "process_id"), 0, end))
        return;
    buffer_printf(&finding->summary, ", and %s %s", row_int(stall, "is_current") ? "is" : "was",
                  row_int(stall, "frozen") ? "frozen " : "");
    if (has_span)
        append_quoted(&finding->summary, "in ", row_text(row, "span"));
    else
        buffer_append_string(&finding->summary, "in no span");
}

static void describe_steps(struct buffer *summary, struct rows *stall)
{
    bool is_current = row_int(stall, "is_current");
    struct short_text dur = format_duration(row_int(stall, "open_dur"));
    buffer_printf(summary, "%s %s no step", who_is(stall).text, is_current ? "has begun" : "began");
    if (row_has(stall, "step"))
        buffer_printf(summary, " for %s since step %s", dur.text, row_text(stall, "step"));
    else
        buffer_printf(summary, ", and %s still for %s", is_current ? "has stood" : "stood",
                      dur.text);
    if (row_int(stall, "usual_dur") > 0)
        buffer_printf(summary, ", against one every %s",
                      format_duration(row_int(stall, "usual_dur")).text);
}

static void report(struct doctor *doctor, struct finding *finding, struct rows *stall)
{
    int64_t ts = row_int(stall, "ts");
    int64_t usual = row_int(stall, "usual_dur");
    finding->is_fatal = true;
    finding->fatal = (struct fatality){row_int(stall, "process_id"), ts};
    finding->cost = row_int(stall, "open_dur");
    finding->window = (struct time_range){ts - MAX(2 * usual, SECOND), ts + finding->cost};
    describe_steps(&finding->summary, stall);
    add_place(doctor, finding, stall);
    finding_add_columns(finding, stall, "rank");
    hang_explain(&(struct hang){doctor, finding, .is_current = row_int(stall, "is_current"),
                                .is_frozen = row_int(stall, "frozen")});
}

void check_stall(struct doctor *doctor)
{
    list_stalls(doctor);
    ROWS(stalls, doctor->sql, "SELECT * FROM doctor_stalled_jobs LIMIT " MOST_FINDINGS);
    while (rows_next(stalls))
        report(doctor, findings_add(doctor->findings, "hang"), stalls);
}
