#include "daemon/host/host_clock.h"

#include "common/procfs.h"

static char boot_id[BOOT_ID_SIZE];
static int64_t time_namespace_offset;
static int64_t started;

void host_clock_start(void)
{
    procfs_boot_id(boot_id);
    time_namespace_offset = procfs_monotonic_offset();
    started = monotonic_now();
}

int64_t host_time_of(int64_t monotonic_time)
{
    return monotonic_time - time_namespace_offset;
}

int64_t host_now(void)
{
    return host_time_of(monotonic_now());
}

int64_t daemon_uptime(void)
{
    return monotonic_now() - started;
}

struct session_clock host_clock_for_session(void)
{
    static int64_t epoch_offset;
    int64_t before = 0;
    int64_t offset = 0;
    for (int attempt = 0; attempt < 5; attempt++) {
        before = host_now();
        offset = clock_read(CLOCK_REALTIME) - before;
        if (host_now() - before < MICROSECOND)
            break;
    }
    if (llabs(offset - epoch_offset) > MILLISECOND)
        epoch_offset = offset;
    return (struct session_clock){boot_id, before, epoch_offset};
}
