/* A thread is busy while it runs or waits for a CPU. */
#include "client/analysis/doctor/host/oversubscription.h"

#include <inttypes.h>

/* Neighbours keep workers busy that would otherwise be idle, so then the job must have had most of
 * the CPUs. A team of threads is as large without them, and is the cause if it slows the job more.
 */
bool is_oversubscribed(const struct cpu_loss *loss, const struct cpu_rivals *rivals)
{
    double cpus = (double)loss->cpus.count;
    double own_share = rivals->running / cpus;
    if (outnumber(rivals->team, loss->cpus) && rivals->team / cpus * own_share >= 1)
        return true;
    bool are_many = outnumber(rivals->running + rivals->waiting, loss->cpus);
    return own_share >= (are_many ? 0.55 : 0.85) && rivals->running > rivals->neighbour.use;
}

void advise_fewer_threads(struct buffer *advice, const struct cpu_loss *loss,
                          const struct cpu_rivals *rivals)
{
    int64_t processes = MAX(rivals->busy_processes, 1);
    int64_t loops = MAX(processes - rivals->busy_workers, 1);
    int64_t cpus = loss->cpus.count;
    if (rivals->team >= 1.9)
        buffer_printf(advice,
                      "set OMP_NUM_THREADS=%" PRId64 ", and MKL_NUM_THREADS, OPENBLAS_NUM_THREADS"
                      " and torch.set_num_threads alike",
                      MAX(cpus / processes, 1));
    else if (rivals->busy_workers > MAX(cpus - loops, loops))
        buffer_printf(advice, "lower num_workers to %" PRId64, MAX(cpus / loops - 1, 1));
    else if (loops > cpus)
        buffer_printf(advice, "start %" PRId64 " %s there instead of %" PRId64, cpus,
                      plural(cpus, "process", "processes"), loops);
}

static void add_thread_settings(struct finding *finding, struct sql *sql, int64_t process_id)
{
    ROWS(rows, sql,
         "SELECT key AS name, value FROM main.processes, json_each(iif("
         "json_valid(environment), environment, '{}')) WHERE process_id = ?"
         " AND key GLOB '*THREADS' LIMIT 8",
         sql_int(process_id));
    finding_add_list(finding, "environment", rows);
}

void describe_oversubscription(struct finding *finding, struct doctor *doctor,
                               const struct cpu_loss *loss, const struct cpu_rivals *rivals,
                               int64_t core_sets)
{
    double busy = rivals->running + rivals->waiting;
    double share = rivals->waiting / busy;
    int64_t cpus = loss->cpus.count;
    finding_name_process(finding, doctor, loss->loop->process_id, MAX(rivals->busy_processes, 1));
    buffer_printf(&finding->summary,
                  " had too few CPUs: %.1f threads were busy on %" PRId64
                  " core%s for %s, and spent"
                  " %.0f%% of that time waiting for one",
                  busy, cpus, cpus > 1 ? "s" : "", format_duration(loss->dur).text, 100 * share);
    if (core_sets > 1)
        buffer_printf(&finding->summary, "; %" PRId64 " sets of cores were crowded", core_sets);
    advise_fewer_threads(&finding->advice, loss, rivals);
    buffer_printf(&finding->advice,
                  "%sgive the job more cores: widen its affinity (taskset, --cpus-per-task)",
                  finding->advice.size > 0 ? "; or " : "");
    finding_add_number(finding, "cores", AS_COUNT, cpus);
    finding_add_number(finding, "busy_threads", AS_COUNT, (int64_t)(busy + 0.5));
    finding_add_number(finding, "waiting_percent", AS_INTEGER, (int64_t)(100 * share + 0.5));
    finding_add_number(finding, "dur", AS_DURATION, loss->dur);
    finding_add_number(finding, "crowded_core_sets", AS_COUNT, core_sets);
    add_thread_settings(finding, doctor->sql, loss->loop->process_id);
}
