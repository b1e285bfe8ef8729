/* GPUs without work, and the causes on the one that is idle for longest. */
#include "client/analysis/doctor/step_checks.h"

enum {
    LEAST_PERCENT = 25,
    MOST_TRIED = 4,
};

#define LEAST_IDLE (5 * MILLISECOND)

static const struct cause {
    const char *name;
    const char *phrase;
    const char *advice;
} causes[] = {
    {"host", "waiting for the host",
     "move that work off the thread that launches: load and prepare the next batch in the "
     "background, and queue the GPU's work before it rather than after a synchronisation"},
    {"launch", "launch-bound, with kernels that end before the next is launched",
     "launch fewer and larger kernels: a larger batch, fused operators or torch.compile, or CUDA "
     "graphs"},
    {"sync", "after blocking copies and synchronisation",
     "keep values on the GPU and read them less often (.item(), .cpu() and printing a tensor all "
     "wait), copy from pinned memory with non_blocking=True, and reuse allocations"},
    {"queued", "between pieces of work that were already queued",
     "fuse small kernels or use CUDA graphs, and look for streams that wait for events, and for "
     "other processes on the same GPU"},
    {"unknown", "before work whose launch was not recorded",
     "record with PROFD_GPU=full, which keeps the launches and so shows the cause"},
};

static const struct cause *cause_named(const char *name)
{
    size_t index = 0;
    while (index + 1 < COUNT_OF(causes) && strcmp(causes[index].name, name) != 0)
        index++;
    return &causes[index];
}

static void sum_gaps(struct sql *sql, sqlite3_stmt *gpu)
{
    SQL_RUN(sql, "DELETE FROM doctor_gaps");
    SQL_RUN(sql,
            "INSERT INTO doctor_gaps SELECT cause, substr(span_name, 1, 120), call_name, count(*),"
            " sum(dur), max(dur) FROM gpu_gaps AS gap WHERE process_id = ?1 AND gpu_id = ?2"
            " AND ts >= ?3 AND ts < ?4 AND NOT EXISTS (SELECT 1 FROM doctor_losses AS lost"
            "  WHERE lost.process_id = ?1 AND lost.ts < gap.ts + gap.dur AND end_ts > gap.ts)"
            " GROUP BY 1, 2, 3",
            sql_int(row_int(gpu, "process_id")), sql_int(row_int(gpu, "gpu_id")),
            sql_int(row_int(gpu, "from_ts")), sql_int(row_int(gpu, "to_ts")));
}

/* One long gap is a pause or a slow step, and not how the job runs. */
static bool is_habitual(struct sql *sql, sqlite3_stmt *gpu)
{
    int64_t longest = SQL_INT(sql, 0, "SELECT max(longest) FROM doctor_gaps");
    int64_t rest = row_int(gpu, "idle_dur") - longest;
    return longest > 0 && rest >= LEAST_IDLE &&
           percent(rest, row_int(gpu, "dur") - longest) >= LEAST_PERCENT;
}

static void describe(struct sql *sql, struct finding *finding, sqlite3_stmt *gpu)
{
    SQL_ROWS top =
        SQL_QUERY(sql, "SELECT cause, span, call, max(dur), dur * 4 > sum(dur) AS stands_out"
                       " FROM doctor_gaps GROUP BY 1 ORDER BY sum(dur) DESC");
    if (!sql_next(sql, top))
        return;
    const struct cause *cause = cause_named(row_text(top, "cause"));
    buffer_printf(&finding->summary, "GPU %lld of %s is idle for %s of %s (%.0f%%), above all %s",
                  (long long)row_int(gpu, "device"), row_text(gpu, "who"),
                  format_duration(row_int(gpu, "idle_dur")).text,
                  format_duration(row_int(gpu, "dur")).text,
                  percent(row_int(gpu, "idle_dur"), row_int(gpu, "dur")), cause->phrase);
    if (row_int(top, "stands_out") && row_text(top, "span")[0])
        buffer_printf(&finding->summary, " in '%s'", row_text(top, "span"));
    if (row_int(top, "stands_out") && row_text(top, "call")[0])
        buffer_printf(&finding->summary, " (following %s)", row_text(top, "call"));
    buffer_append_string(&finding->advice, cause->advice);
    finding_add_cell(finding, "cause", cell_string(cause->name));
}

static void report(struct sql *sql, struct finding *finding, sqlite3_stmt *gpu)
{
    int64_t shown = row_int(gpu, "shown_ts");
    finding->cost = row_int(gpu, "idle_dur");
    finding->window = (struct time_range){shown, shown + row_int(gpu, "shown_dur")};
    describe(sql, finding, gpu);
    finding_add_row_from(finding, gpu, "rank");
    SQL_ROWS by_cause = SQL_QUERY(sql, "SELECT cause, sum(gaps) AS gaps, sum(dur) AS dur"
                                       " FROM doctor_gaps GROUP BY 1 ORDER BY 3 DESC");
    finding_add_rows(finding, "causes", sql, by_cause);
    SQL_ROWS places =
        SQL_QUERY(sql, "SELECT cause, span, call, gaps, dur FROM doctor_gaps"
                       " WHERE coalesce(span, call) NOTNULL ORDER BY dur DESC LIMIT 5");
    finding_add_rows(finding, "places", sql, places);
}

static void examine(struct sql *sql, struct findings *findings)
{
    SQL_ROWS gpus =
        SQL_QUERY(sql,
                  "SELECT " WHO " AS who, process_id, gpu_id, from_ts, to_ts, shown_ts, shown_dur,"
                  " rank, pid, device, dur, busy AS busy_dur, idle AS idle_dur,"
                  " round(100.0 * idle / dur, 1) AS idle_percent, kernels, count(*) OVER () AS "
                  "idle_gpus FROM doctor_gpus"
                  " WHERE 100.0 * idle >= ? * dur AND idle >= ? ORDER BY idle DESC LIMIT ?",
                  sql_int(LEAST_PERCENT), sql_int(LEAST_IDLE), sql_int(MOST_TRIED));
    while (sql_next(sql, gpus)) {
        sum_gaps(sql, gpus);
        if (is_habitual(sql, gpus)) {
            report(sql, findings_add(findings, "gpu_idle"), gpus);
            return;
        }
    }
}

void check_gpu_idle(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_RUN(sql, "CREATE TEMP TABLE doctor_gaps (cause, span, call, gaps, dur, longest)");
    examine(sql, findings);
    SQL_RUN(sql, "DROP TABLE doctor_gaps");
}
