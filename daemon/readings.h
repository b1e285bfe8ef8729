/* What the host and a process have used so far, from /proc. */
#pragma once

#include "common/procfs.h"

/* Memory, threads and the last two are levels, and the rest only ever grow. */
enum quantity {
    QUANTITY_CPU, /* nanoseconds; for the host, on average over its CPUs */
    QUANTITY_MEMORY,
    QUANTITY_THREADS,
    QUANTITY_DISK_READ,
    QUANTITY_DISK_WRITTEN,
    QUANTITY_NETWORK_RECEIVED,
    QUANTITY_NETWORK_SENT,
    QUANTITY_CPU_STALL, /* nanoseconds in which some task waited, like the next two */
    QUANTITY_MEMORY_STALL,
    QUANTITY_IO_STALL,
    QUANTITY_CPU_WAIT, /* nanoseconds for which threads were ready, and had no CPU */
    QUANTITY_CPUS,
    QUANTITY_FIRST_CPU,
    QUANTITY_COUNT,
};

/* Zeroed memory is a reading of nothing. */
struct reading {
    int64_t time;
    uint64_t values[QUANTITY_COUNT];
    bool is_known[QUANTITY_COUNT];
};

void reading_of_host(struct reading *reading);

/* Only a process with a network namespace of its own has network bytes of its own. Nothing is read
 * if the pid has passed to another process. */
void reading_of_process(struct reading *reading, pid_t pid, uint64_t start_tick);

/* Adds to a process's reading what takes a look at each of its threads. One that has not run since
 * `before` is spared that. */
void reading_add_scheduling(struct reading *reading, const struct reading *before, pid_t pid);

void reading_set_disk(struct reading *reading, uint64_t read, uint64_t written);
