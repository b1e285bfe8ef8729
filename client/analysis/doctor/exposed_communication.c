/* NCCL's kernels with no computation beside them. */
#include "client/analysis/doctor/step_checks.h"

enum {
    LEAST_PERCENT_OF_TIME = 5,
    LEAST_PERCENT_OF_COMMUNICATION = 33,
};

#define LEAST_EXPOSED MILLISECOND

static void add_kernels(struct sql *sql, struct finding *finding, sqlite3_stmt *gpu)
{
    SQL_ROWS kernels =
        SQL_QUERY(sql,
                  "SELECT substr(name, 1, min(instr(name || '(', '(') - 1, 120)) AS kernel,"
                  " count(*) AS count, sum(dur) AS dur FROM kernels"
                  " WHERE process_id = ? AND ts >= ? AND ts < ? AND name GLOB 'nccl*Kernel*'"
                  " AND gpu_id = ? GROUP BY 1 ORDER BY 3 DESC LIMIT 5",
                  sql_int(row_int(gpu, "process_id")), sql_int(finding->window.from),
                  sql_int(finding->window.to), sql_int(row_int(gpu, "gpu_id")));
    finding_add_rows(finding, "kernels_in_the_window_shown", sql, kernels);
}

void check_exposed_communication(struct view *view, struct findings *findings)
{
    struct sql *sql = &view->session.reader.sql;
    SQL_ROWS gpu = SQL_QUERY(
        sql,
        "SELECT " WHO " AS who, process_id, gpu_id, shown_ts, shown_dur,"
        " rank, pid, device, dur, communication AS communication_dur, exposed AS exposed_dur,"
        " round(100 - 100.0 * exposed / communication, 1) AS overlap_percent,"
        " count(*) OVER () AS exposed_gpus, min(exposed) OVER () AS least_exposed_dur"
        " FROM doctor_gpus"
        " WHERE 100.0 * exposed >= max(? * 1.0 * dur, ? * 1.0 * communication) AND exposed >= ?"
        " ORDER BY exposed DESC",
        sql_int(LEAST_PERCENT_OF_TIME), sql_int(LEAST_PERCENT_OF_COMMUNICATION),
        sql_int(LEAST_EXPOSED));
    if (!sql_next(sql, gpu))
        return;
    struct finding *finding = findings_add(findings, "exposed_communication");
    int64_t exposed = row_int(gpu, "exposed_dur");
    int64_t shown = row_int(gpu, "shown_ts");
    finding->cost = exposed;
    finding->window = (struct time_range){shown, shown + row_int(gpu, "shown_dur")};
    buffer_printf(&finding->summary,
                  "GPU %lld of %s computes nothing during %s of its %s in NCCL's kernels, which is "
                  "%.0f%% of its time",
                  (long long)row_int(gpu, "device"), row_text(gpu, "who"),
                  format_duration(exposed).text,
                  format_duration(row_int(gpu, "communication_dur")).text,
                  percent(exposed, row_int(gpu, "dur")));
    buffer_append_string(&finding->advice,
                         "rule out a straggler, as waiting counts here too; then start collectives "
                         "earlier and wait for them later (async_op=True, DDP's bucket_cap_mb, "
                         "FSDP's prefetching), or send less (bf16 gradients, no_sync while "
                         "accumulating)");
    finding_add_row_from(finding, gpu, "rank");
    add_kernels(sql, finding, gpu);
}
