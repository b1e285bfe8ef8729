/*
 * The daemon's counters over time, in bounded memory: each is a row of means over its process's
 * life. A sample tells of the period before it, and is put there. Failures are left in the reader.
 */
#pragma once

#include "client/analysis/account/account.h"

enum curve_kind {
    CURVE_CPU, /* percentages become shares, so one CPU is 1 */
    CURVE_CPU_WAIT,
    CURVE_MAIN_THREAD_WAIT,
    CURVE_THROTTLED,
    CURVE_CPU_QUOTA,
    CURVE_CPUS,
    CURVE_FIRST_CPU,
    CURVE_MAJOR_FAULTS,
    CURVE_SWAP,
    CURVE_READ_LIMIT,
    CURVE_WRITE_LIMIT,
    CURVE_MEMORY, /* from here on they are never sampled more often than once a second */
    CURVE_MEMORY_LIMIT,
    CURVE_MEMORY_PRESSURE,
    CURVE_SWAPPED_IN,
    CURVE_DISK_READ,
    CURVE_DISK_WRITTEN,
    CURVE_DISK_LATENCY,
    CURVE_NEIGHBOURS, /* each of their counters has this plus its name's id, and keeps its unit */
};

/* Sets of kinds. */
#define CURVES_UP_TO(kind) ((2U << (kind)) - 1)
#define CURVES_OF(kind) (1U << (kind))

struct curve {
    struct time_range range;
    int64_t slice;
    float *means; /* NULL while all are 0 */
    double last;
    int64_t last_ts;
    int64_t filled_until;
};

/* Zeroed memory is empty. */
struct curves {
    struct hash_map by_key; /* the process, and the kind */
};

/* Of the selection's window and processes, among which may be hosts. Call it once. */
void curves_read(struct curves *curves, struct reader *reader, const struct selection *selection,
                 unsigned kinds);

/* Of one process or host. */
void curves_read_one(struct curves *curves, struct reader *reader, int64_t process_id,
                     struct time_range range, unsigned kinds);

/* Of the account's loops, in the selection's window. */
void curves_read_loops(struct curves *curves, struct reader *reader,
                       const struct selection *selection, const struct account *account,
                       unsigned kinds);

void curves_free(struct curves *curves);

/* NULL if it was not sampled. */
static inline const struct curve *curves_get(const struct curves *curves, int64_t process_id,
                                             int64_t kind)
{
    return hash_map_get(&curves->by_key, MAP_KEY(process_id, kind));
}

/* A curve is 0 outside its process's life, and so is NULL. */
double curve_mean(const struct curve *curve, struct time_range range);
double curve_greatest(const struct curve *curve, struct time_range range);

/* The share of that range in which one thread of a process waited for a CPU. It is measured for
 * the main thread; any other is taken to be as the busy ones are on average. */
double curves_thread_wait(const struct curves *curves, int64_t process_id, bool is_main,
                          struct time_range range);

/* The id under which its host's counters are. */
int64_t host_of_process(const struct reader *reader, int64_t process_id);
