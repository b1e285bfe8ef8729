/* Loops that wait for files, themselves or through their workers. The stack samples show that on
 * any file system; the counters say more where it is a disk. */
#include "client/analysis/account/curves.h"
#include "client/analysis/doctor/host/storage_waits.h"

enum {
    MOST_EXAMINED = 3,     /* loops; the worst stand for the rest */
    SLOW_SPEED = 20 * MIB, /* a second */
};

#define SLOW_LATENCY (20 * MILLISECOND)
#define LONG_WAIT (200 * MILLISECOND)

struct disk_state {
    double speed; /* in bytes a second of waiting; 0 where the kernel counts none, as on FUSE */
    double limit; /* of its cgroup */
    double latency;
};

static struct disk_state read_state(struct reader *reader, const struct storage_wait *wait,
                                    bool is_writing)
{
    int64_t id = wait->process_id;
    int64_t host_id = host_of_process(reader, id);
    enum curve_kind bytes = is_writing ? CURVE_DISK_WRITTEN : CURVE_DISK_READ;
    enum curve_kind limit = is_writing ? CURVE_WRITE_LIMIT : CURVE_READ_LIMIT;
    /* A process tells of its bytes up to a second late. */
    struct time_range range = {wait->extent.from - SECOND, wait->extent.to + SECOND};
    CLEANUP(curves_free) struct curves own = {0};
    CLEANUP(curves_free) struct curves host = {0};
    curves_read_one(&own, reader, id, range, CURVES_OF(bytes) | CURVES_OF(limit));
    curves_read_one(&host, reader, host_id, wait->extent, CURVES_OF(CURVE_DISK_LATENCY));
    double all_bytes = curve_mean(curves_get(&own, id, bytes), range) * (double)range_length(range);
    return (struct disk_state){
        all_bytes / (double)MAX(wait->is_of_feeder ? wait->cost : wait->time, 1),
        curve_greatest(curves_get(&own, id, limit), range),
        curve_mean(curves_get(&host, host_id, CURVE_DISK_LATENCY), wait->extent) * MICROSECOND};
}

/* A limit far above what it gets is not what holds it back. It may share that with its workers. */
static bool is_limited(const struct disk_state *disk)
{
    return disk->limit > 0 && disk->speed >= disk->limit / 16;
}

/* Small writes have a low speed on any disk, but are over quickly. */
static bool is_shown_slow(const struct disk_state *disk, const struct storage_wait *wait)
{
    bool waits_long = wait->time / wait->runs >= LONG_WAIT || disk->latency >= SLOW_LATENCY;
    return is_limited(disk) || (disk->speed > 0 && disk->speed < SLOW_SPEED && waits_long);
}

static void explain(struct finding *finding, const struct disk_state *disk,
                    const struct storage_wait *wait, bool is_writing)
{
    if (is_limited(disk)) {
        buffer_printf(&finding->summary, ": its cgroup may %s only %s a second",
                      is_writing ? "write" : "read", format_size((int64_t)disk->limit).text);
        buffer_printf(&finding->advice,
                      "raise the limit (io.max or blkio.throttle.%s_bps_device; docker's "
                      "--device-%s-bps)",
                      is_writing ? "write" : "read", is_writing ? "write" : "read");
        return;
    }
    if (disk->latency >= SLOW_LATENCY)
        buffer_printf(&finding->summary, ": the host's disks take %s for a request",
                      format_duration((int64_t)disk->latency).text);
    buffer_append_string(
        &finding->advice,
        is_writing ? "write to a faster or local disk, or from another thread"
        : wait->is_of_feeder
            ? "copy the data to a faster or local disk, or read it in fewer and larger files"
            : "copy the data to a faster or local disk, or read it ahead of the loop");
}

static void add_finding(struct doctor *doctor, const struct storage_waits *waits,
                        const struct storage_wait *wait, bool is_writing)
{
    struct disk_state disk = read_state(doctor->reader, wait, is_writing);
    struct finding *finding = findings_add(doctor->findings, "slow_storage");
    finding->cause = CAUSE_SLOW_STORAGE;
    finding_describe_storage_wait(finding, doctor, waits, wait, "slow storage");
    explain(finding, &disk, wait, is_writing);
    finding_add_text(finding, "system_call",
                     system_call_name(doctor->reader, wait->system_call_id).data);
    finding_add_number(finding, "limit_per_second_bytes", disk.limit > 0 ? AS_SIZE : AS_NULL,
                       (int64_t)disk.limit);
    finding_add_number(finding, "disk_latency_dur", disk.latency > 0 ? AS_DURATION : AS_NULL,
                       (int64_t)disk.latency);
}

static bool counts(struct doctor *doctor, const struct storage_wait *wait, enum storage_use use)
{
    if (wait->cost == 0 || use != STORAGE_SAVES)
        return wait->cost > 0;
    struct disk_state disk = read_state(doctor->reader, wait, true);
    return is_shown_slow(&disk, wait);
}

/* True if it made a finding. */
static bool examine(struct doctor *doctor, const struct ledger *ledger)
{
    CLEANUP(storage_waits_free) struct storage_waits waits = {0};
    storage_waits_read(&waits, doctor, ledger);
    if (report_swapping(doctor, &waits))
        return true;
    enum storage_use worst = STORAGE_USES;
    int64_t cost = 0;
    for (enum storage_use use = 0; use < STORAGE_USES; use++) {
        if (!counts(doctor, &waits.by_use[use], use))
            continue;
        cost += waits.by_use[use].cost;
        if (worst == STORAGE_USES || waits.by_use[use].cost > waits.by_use[worst].cost)
            worst = use;
    }
    if (worst == STORAGE_USES || !storage_cost_matters(cost, waits.judged))
        return false;
    waits.by_use[worst].cost = cost;
    add_finding(doctor, &waits, &waits.by_use[worst],
                worst == STORAGE_WRITES || worst == STORAGE_SAVES);
    return true;
}

struct suspect {
    const struct ledger *ledger;
    int64_t bound;
};

static int compare_suspects(const void *first, const void *second)
{
    const struct suspect *a = first;
    const struct suspect *b = second;
    return a->bound != b->bound ? COMPARE(b->bound, a->bound) : COMPARE(a->ledger, b->ledger);
}

void check_slow_storage(struct doctor *doctor)
{
    const struct account *account = &doctor->findings->account;
    AUTO_FREE struct suspect *suspects = calloc(account->count + 1, sizeof *suspects);
    if (!sql_check_memory(doctor->sql, suspects) || !suspects)
        return;
    size_t count = 0;
    doctor->obstacle = "there are no stack samples";
    for (const struct ledger *ledger = account->ledgers; ledger < account->ledgers + account->count;
         ledger++) {
        int64_t bound = storage_waits_bound(account, ledger);
        doctor->obstacle = ledger->period > 0 ? NULL : doctor->obstacle;
        if (storage_cost_matters(bound, loop_working_range(account, ledger)) &&
            !loop_keeps_gpu_busy(doctor, ledger->process_id))
            suspects[count++] = (struct suspect){ledger, bound};
    }
    ARRAY_SORT(suspects, count, compare_suspects);
    for (size_t index = 0; index < MIN(count, MOST_EXAMINED); index++) {
        if (examine(doctor, suspects[index].ledger))
            return;
    }
}
