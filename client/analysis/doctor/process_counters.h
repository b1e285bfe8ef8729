/* What the daemon has measured of one process's limits, as it stood at the end of the window. */
#pragma once

#include "client/analysis/doctor/counter_scan.h"

enum measure {
    MEASURE_RESIDENT,
    MEASURE_MAPPED_FILES,
    MEASURE_CPU,
    MEASURE_MEMORY_LIMIT,
    MEASURE_MEMORY_LEFT,
    MEASURE_OOM_KILLS,
    MEASURE_TIME_LIMIT,
    MEASURE_TIME_LEFT,
    MEASURE_CPU_TIME_LIMIT,
    MEASURE_CPU_TIME_LEFT,
    MEASURE_SHARED_MEMORY_LIMIT,
    MEASURE_SHARED_MEMORY_LEFT,
    MEASURE_FULL_DISK, /* the free bytes of the fullest, at the latest look */
    MEASURE_COUNT,
};

struct level {
    int64_t ts; /* 0 if it was never measured */
    int64_t value;
    int64_t name_id;
};

/* In order of time. */
struct levels {
    struct level *items;
    size_t count;
    size_t capacity;
};

/* Zeroed memory has none. */
struct process_counters {
    struct level last[MEASURE_COUNT];
    /* Resident memory without mapped files, which shrink as memory runs out and so hide growth. */
    struct levels held;
};

#define AUTO_PROCESS_COUNTERS CLEANUP(process_counters_free) struct process_counters

void process_counters_read(struct process_counters *counters, struct doctor *doctor,
                           int64_t process_id);
void process_counters_free(struct process_counters *counters);

/* As evidence, which is null if it was not measured. */
void finding_add_level(struct finding *finding, const char *key, enum unit unit,
                       struct level level);
