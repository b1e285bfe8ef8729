#include "proto/shm/ticks.h"

#include "common/buffer.h"

bool ticks_can_use_tsc(void)
{
#ifdef __x86_64__
    AUTO_BUFFER source = {0};
    buffer_read_file(&source, "/sys/devices/system/clocksource/clocksource0/current_clocksource",
                     64);
    return strcmp(buffer_string(&source), "tsc\n") == 0;
#else
    return false;
#endif
}

struct anchor ticks_anchor(bool use_tsc)
{
    if (!use_tsc) {
        int64_t now = monotonic_now();
        return (struct anchor){(uint64_t)now, now};
    }
    /* The tightest of a few readings is one that no interrupt or cache miss got into. */
    struct anchor best = {0};
    uint64_t best_width = UINT64_MAX;
    for (int attempt = 0; attempt < 4; attempt++) {
        uint64_t before = ticks_read_ordered(true);
        int64_t now = monotonic_now();
        uint64_t width = ticks_read_ordered(true) - before;
        if (width < best_width) {
            best = (struct anchor){before + width / 2, now};
            best_width = width;
        }
    }
    return best;
}
