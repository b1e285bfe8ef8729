/* A full disk, and a full /dev/shm. */
#include "client/analysis/doctor/dead/death.h"

#include "schema/rows/limit_counters.h"

#include <signal.h>

/* The daemon looks at the disks when it hears of the error, and stores only changes. */
#define OLDEST_LOOK MINUTE

#define AMPLE_SHARED_MEMORY ((int64_t)(4096 * MIB))

static bool says_no_space(const struct death *death)
{
    return DEATH_SAYS(death, "No space left", "[Errno 28]", "ENOSPC", "not enough free space",
                      "disk is full");
}

/* What torch.save and numpy.save say in place of the system's reason. */
static bool says_write_failed(const struct death *death)
{
    return DEATH_SAYS(death, "file write failed", ". unexpected pos ") ||
           (DEATH_SAYS(death, "iostream error") && strstr(death->traceback, ", in save\n")) ||
           (DEATH_SAYS(death, " requested and ") && DEATH_SAYS(death, " written"));
}

static bool has_seen_full_disk(const struct death *death)
{
    return death->counters.last[MEASURE_FULL_DISK].ts > death->ts - OLDEST_LOOK;
}

/* ---- Shared memory ---- */

static bool has_seen_little_shared_memory(const struct death *death)
{
    const struct level *last = death->counters.last;
    return last[MEASURE_SHARED_MEMORY_LEFT].ts &&
           last[MEASURE_SHARED_MEMORY_LEFT].value < last[MEASURE_SHARED_MEMORY_LIMIT].value / 10;
}

/* A worker's batches are freed as it dies, so only ample room speaks against it. */
static bool is_bus_error_of_shared_memory(const struct death *death)
{
    if (death->exit_signal != SIGBUS && death->lost_worker_signal != SIGBUS)
        return false;
    bool is_of_worker = death->lost_worker_signal || death->stepper_id != death->process_id;
    return is_of_worker
               ? death->counters.last[MEASURE_SHARED_MEMORY_LEFT].value < AMPLE_SHARED_MEMORY
               : has_seen_little_shared_memory(death);
}

static bool is_error_of_shared_memory(const struct death *death)
{
    if (DEATH_SAYS(death, "unable to write to file </torch_", "insufficient shared memory"))
        return true;
    if (!says_no_space(death) && !says_write_failed(death))
        return false;
    return DEATH_SAYS(death, "</torch_", "/dev/shm", "shared memory", "'/psm_") ||
           strstr(death->traceback, "/multiprocessing/shared_memory.py") ||
           strstr(death->traceback, "/multiprocessing/synchronize.py") ||
           (has_seen_little_shared_memory(death) && !has_seen_full_disk(death));
}

static void explain_shared_memory(struct death *death, const char *headline)
{
    struct finding *finding = death->finding;
    struct level limit = death->counters.last[MEASURE_SHARED_MEMORY_LIMIT];
    death_conclude(death, CAUSE_SHARED_MEMORY_FULL, headline);
    death_name_line(death);
    if (limit.ts)
        buffer_printf(&finding->summary, "; /dev/shm holds %s", format_size(limit.value).text);
    finding_add_level(finding, "limit_bytes", AS_SIZE, limit);
    finding_add_level(finding, "free_bytes", AS_SIZE,
                      death->counters.last[MEASURE_SHARED_MEMORY_LEFT]);
    buffer_append_string(
        &finding->advice,
        "enlarge /dev/shm (--shm-size for Docker, an emptyDir with medium: Memory "
        "for Kubernetes), or lower num_workers, prefetch_factor or the batch size");
}

/* ---- Disks ---- */

static void add_full_disk(struct death *death)
{
    struct finding *finding = death->finding;
    struct level disk =
        has_seen_full_disk(death) ? death->counters.last[MEASURE_FULL_DISK] : (struct level){0};
    const char *mount = disk.ts ? reader_name(death->doctor->reader, disk.name_id)->text.data +
                                      strlen(COUNTER_FREE_BYTES_IN)
                                : "";
    append_quoted(&finding->summary, "; ", mount);
    if (disk.ts)
        buffer_printf(&finding->summary, " had %s free", format_size(disk.value).text);
    finding_add_text(finding, "mount", mount);
    finding_add_level(finding, "free_bytes", AS_SIZE, disk);
}

static bool explain_disk(struct death *death, const char *headline, const char *advice)
{
    death_conclude(death, CAUSE_DISK_FULL, headline);
    death_name_line(death);
    add_full_disk(death);
    buffer_append_string(&death->finding->advice, advice);
    return true;
}

#define WRITE_LESS                                                                                 \
    ", write to another disk, or keep fewer checkpoints (save_total_limit for Trainer, "           \
    "save_top_k for Lightning)"

bool death_is_for_space(struct death *death)
{
    bool is_certain = is_error_of_shared_memory(death);
    if (is_certain || is_bus_error_of_shared_memory(death)) {
        explain_shared_memory(death, is_certain ? "shared memory is full"
                                                : "shared memory is probably full");
        return true;
    }
    if (DEATH_SAYS(death, "Disk quota exceeded", "[Errno 122]", "EDQUOT"))
        return explain_disk(death, "the disk quota is full", "ask for a larger quota" WRITE_LESS);
    if (death->exit_signal == SIGXFSZ ||
        DEATH_SAYS(death, "[Errno 27]", "File too large (", "EFBIG"))
        return explain_disk(death, "a file on the disk reached its limit",
                            "raise `ulimit -f`, or write smaller files");
    if (!says_no_space(death) && !says_write_failed(death))
        return false;
    is_certain = says_no_space(death) || has_seen_full_disk(death);
    return explain_disk(death, is_certain ? "the disk is full" : "the disk is probably full",
                        "free space there" WRITE_LESS);
}
