/* Ranks whose calls stopped matching, in a job that failed of it before any wait grew long. */
#include "client/analysis/doctor/hung/hang.h"

/* What led up to the failure, in which the ranks are looked at. */
#define LOOKED_AT SECOND

static void try_job(struct doctor *doctor, struct rows *failure)
{
    struct finding *finding = findings_add(doctor->findings, "hang");
    int64_t ts = row_int(failure, "ts");
    finding->is_fatal = true;
    finding->fatal = (struct fatality){row_int(failure, "process_id"), ts - LOOKED_AT};
    finding->cost = LOOKED_AT;
    finding->window = window_leading_to(ts);
    finding_add_columns(finding, failure, "rank");
    struct hang hang = {doctor, finding};
    hang_begin(&hang);
    finding->is_withdrawn = !hang_blame_calls(&hang);
    if (!finding->is_withdrawn) {
        buffer_printf(&finding->summary, "%s, and the job failed", buffer_string(&hang.cause));
        hang_absorb_effects(&hang);
    }
    finding->cost = 0;
    hang_end(&hang);
}

void check_divergence(struct doctor *doctor)
{
    CACHE_VIEW(doctor, "doctor_broken_jobs");
    ROWS(failures, doctor->sql, "SELECT * FROM doctor_broken_jobs LIMIT " MOST_FINDINGS);
    while (rows_next(failures))
        try_job(doctor, failures);
}
