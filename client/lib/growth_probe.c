#include "client/lib/growth_probe.h"

#include "common/clock.h"
#include "common/procfs.h"

#include <unistd.h>

#define LOOK_PERIOD (200 * MILLISECOND)
#define WATCHING_TIME SECOND
#define LEAST_NEW_PEAK ((int64_t)(512 * KIB))

/* Long enough for the kernel's count to move, and for a thread that the sampler displaced to run.
 * After the longest, the job may well be on another line. */
#define MOMENT (250 * MICROSECOND)
#define LONGEST_MOMENT (2 * MILLISECOND)

enum {
    REMEMBERED_SAMPLES = 32
};

/* Without the pages of files, which come and go as the kernel likes. 0 if it cannot be read. */
static int64_t resident_bytes(void)
{
    AUTO_BUFFER contents = {0};
    char *rest = strchr(procfs_read(&contents, 64, "/proc/self/statm"), ' ');
    if (!rest)
        return 0;
    int64_t resident = strtoll(rest, &rest, 10);
    int64_t shared = strtoll(rest, NULL, 10);
    return (resident - shared) * sysconf(_SC_PAGESIZE);
}

static void follow(struct growth_probe *probe, int64_t resident, int64_t now)
{
    int64_t change = probe->last ? resident - probe->last : 0;
    probe->risen += MAX(change, 0) - probe->risen / REMEMBERED_SAMPLES;
    probe->fallen += MAX(-change, 0) - probe->fallen / REMEMBERED_SAMPLES;
    if (resident >= probe->peak + LEAST_NEW_PEAK) {
        probe->watched_until = probe->last ? now + WATCHING_TIME : 0;
        probe->peak = resident;
    }
    probe->last = resident;
}

/* Where most of what is taken is given back, a growing moment says nothing of what stays. */
static bool comes_and_goes(const struct growth_probe *probe)
{
    return probe->fallen > probe->risen / 3;
}

bool growth_probe_sees_growth(struct growth_probe *probe)
{
    int64_t now = monotonic_now();
    if (now < probe->next_look && now >= probe->watched_until)
        return false;
    probe->next_look = now + LOOK_PERIOD;
    int64_t before = resident_bytes();
    if (before == 0)
        return false;
    follow(probe, before, now);
    if (now >= probe->watched_until || comes_and_goes(probe))
        return false;
    sleep_for(MOMENT);
    return resident_bytes() > before && monotonic_now() - now < LONGEST_MOMENT;
}
