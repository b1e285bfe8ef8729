/* Loops that wait for pages which the kernel took from them for want of memory: from swap, or
 * without any from their mapped files. */
#include "client/analysis/account/curves.h"
#include "client/analysis/doctor/host/storage_waits.h"
#include "schema/rows/usage_counters.h"

#include <math.h>

enum {
    LEAST_SWAPPED_IN = 100 * KIB, /* a second */
    MANY_FAULTS = 50,             /* likewise */
};

/* For each fault, the kernel frees one page and asks for another. */
#define WORK_OF_FAULT (25 * MICROSECOND)

struct memory_state {
    double faults;
    double resident;
    double limit;
    double swap;
    double idle;       /* the share of the time in which it neither ran nor waited for a CPU */
    double swapped_in; /* these are the host's; -1 in a copy that lacks them */
    double pressure;
    double latency;
};

static struct memory_state read_state(struct reader *reader, int64_t id, struct time_range range)
{
    int64_t host_id = host_of_process(reader, id);
    int64_t middle = range.from + range_length(range) / 2;
    CLEANUP(curves_free) struct curves own = {0};
    CLEANUP(curves_free) struct curves host = {0};
    curves_read_one(&own, reader, id, range, CURVES_UP_TO(CURVE_MEMORY_LIMIT));
    curves_read_one(&host, reader, host_id, range, CURVES_UP_TO(CURVE_DISK_LATENCY));
    const struct curve *swapped_in = curves_get(&host, host_id, CURVE_SWAPPED_IN);
    return (struct memory_state){
        curve_mean(curves_get(&own, id, CURVE_MAJOR_FAULTS), range),
        curve_greatest(curves_get(&own, id, CURVE_MEMORY), range),
        curve_mean(curves_get(&own, id, CURVE_MEMORY_LIMIT),
                   (struct time_range){middle, middle + 1}),
        curve_greatest(curves_get(&own, id, CURVE_SWAP), range),
        1 - curve_mean(curves_get(&own, id, CURVE_CPU), range) -
            curves_thread_wait(&own, id, true, range),
        swapped_in ? curve_mean(swapped_in, range) : -1,
        curve_mean(curves_get(&host, host_id, CURVE_MEMORY_PRESSURE), range),
        curve_mean(curves_get(&host, host_id, CURVE_DISK_LATENCY), range) * MICROSECOND};
}

static bool uses_swap(const struct memory_state *state)
{
    return state->swap > 0 && (state->swapped_in < 0 || state->swapped_in >= LEAST_SWAPPED_IN);
}

static bool is_near_limit(const struct memory_state *state)
{
    return state->limit > 0 && state->resident >= 0.7 * state->limit;
}

/* The first reading of a mapped file faults too, but is no pressure. */
static bool lacks_memory(const struct memory_state *state)
{
    return state->faults > 0 &&
           (uses_swap(state) || is_near_limit(state) || state->pressure >= 0.1);
}

static void add_finding(struct doctor *doctor, const struct storage_waits *waits,
                        const struct memory_state *state)
{
    struct finding *finding = findings_add(doctor->findings, "swapping");
    finding->cause = CAUSE_SWAPPING;
    finding_describe_storage_wait(finding, doctor, waits, &waits->by_use[STORAGE_FAULTS],
                                  uses_swap(state) ? "swapping" : "paging");
    buffer_printf(&finding->summary, ": it is short of memory, and has %.0f major faults a second",
                  state->faults);
    if (uses_swap(state))
        buffer_printf(&finding->summary, " with %s in swap",
                      format_size((int64_t)state->swap).text);
    else
        buffer_append_string(&finding->summary, " to read mapped files in again");
    if (is_near_limit(state))
        buffer_printf(&finding->advice,
                      "raise its memory limit of %s (memory.max, --memory, --mem)",
                      format_size((int64_t)state->limit).text);
    else
        buffer_append_string(&finding->advice, "free some of the host's memory");
    buffer_append_string(&finding->advice, ", or keep less data in memory");
    finding_add_number(finding, "major_faults_per_second", AS_COUNT, llround(state->faults));
    finding_add_number(finding, "swap_bytes", AS_SIZE, (int64_t)state->swap);
    finding_add_number(finding, "resident_bytes", AS_SIZE, (int64_t)state->resident);
    finding_add_number(finding, "limit_bytes", state->limit > 0 ? AS_SIZE : AS_NULL,
                       (int64_t)state->limit);
}

bool report_swapping(struct doctor *doctor, const struct storage_waits *waits)
{
    const struct storage_wait *faults = &waits->by_use[STORAGE_FAULTS];
    if (!storage_cost_matters(faults->cost, waits->judged))
        return false;
    struct memory_state state = read_state(doctor->reader, faults->process_id, faults->extent);
    if (lacks_memory(&state))
        add_finding(doctor, waits, &state);
    return lacks_memory(&state);
}

/* ---- By the counters alone. From a fast disk, a page comes too soon for a sample to see. ---- */

static bool has_finding(const struct findings *findings)
{
    for (size_t index = 0; index < findings->count; index++) {
        if (findings->items[index]->cause == CAUSE_SWAPPING)
            return true;
    }
    return false;
}

/* NULL if none has many faults. */
static const struct ledger *most_faulting(struct doctor *doctor)
{
    const struct account *account = &doctor->findings->account;
    CLEANUP(curves_free) struct curves curves = {0};
    curves_read_loops(&curves, doctor->reader, doctor->selection, account,
                      CURVES_OF(CURVE_MAJOR_FAULTS));
    const struct ledger *worst = NULL;
    double most = MANY_FAULTS;
    for (size_t index = 0; index < account->count; index++) {
        const struct ledger *ledger = &account->ledgers[index];
        double faults = curve_mean(curves_get(&curves, ledger->process_id, CURVE_MAJOR_FAULTS),
                                   loop_working_range(account, ledger));
        worst = faults >= most ? ledger : worst;
        most = MAX(most, faults);
    }
    return worst;
}

void check_swapping(struct doctor *doctor)
{
    if (!SQL_INT(doctor->sql, 0,
                 "SELECT 1 FROM main.names WHERE category = 'profd.process' AND name = ?",
                 sql_string(COUNTER_MAJOR_FAULTS))) {
        doctor->obstacle = NO_PROCESS_COUNTERS;
        return;
    }
    const struct ledger *ledger = has_finding(doctor->findings) ? NULL : most_faulting(doctor);
    if (!ledger)
        return;
    struct storage_waits waits = {ledger, loop_working_range(&doctor->findings->account, ledger)};
    struct memory_state state = read_state(doctor->reader, ledger->process_id, waits.judged);
    /* Each fault is taken to last as long as a request to the disk does. */
    double waiting = state.faults * MAX(state.latency, 0.1 * MILLISECOND) / SECOND;
    double share = CLAMP(state.idle, 0, waiting) + state.faults * (double)WORK_OF_FAULT / SECOND;
    int64_t cost = (int64_t)(MIN(share, 1) * (double)range_length(waits.judged));
    waits.by_use[STORAGE_FAULTS] = (struct storage_wait){cost, .extent = waits.judged};
    if (lacks_memory(&state) && storage_cost_matters(cost, waits.judged) &&
        !loop_keeps_gpu_busy(doctor, ledger->process_id))
        add_finding(doctor, &waits, &state);
}
