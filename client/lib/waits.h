/* Notices threads that have not run for a while, from their CPU clocks alone, and says which of
 * those waits are worth a dump. Zeroed memory is ready for use. */
#pragma once

#include "client/stacks/dumper.h"
#include "common/clock.h"
#include "common/hash_map.h"

#define LOOK_PERIOD (250 * MILLISECOND)

struct wait {
    int64_t cpu_time;
    int64_t since; /* the first look and the last that found that time */
    int64_t last_seen;
    uint64_t place;   /* 0 until it is known */
    int64_t patience; /* the length at which it is next considered */
    bool is_dumped;
    bool owes_ending;
};

struct waits {
    struct hash_map by_tid;
    struct tid_list threads;
    uint64_t look_count;
    struct recent_map places;
};

/* Gets a thread whose dumped wait is over. If it returns false, it is asked again next time. */
typedef bool wait_ending(void *context, pid_t tid, const struct wait *wait);

void waits_look(struct waits *waits, bool must_list, wait_ending *end, void *context);

/* NULL unless the thread has not run since the last look. */
struct wait *waits_find_unbroken(const struct waits *waits, pid_t tid);

/* These two choose the waits to dump. The first is cheap, and the second needs Python's frames. A
 * place that has had several dumps needs an ever longer wait for the next. */
bool wait_is_long(const struct wait *wait);
bool waits_deserves_dump(struct waits *waits, pid_t tid, struct wait *wait,
                         const struct python_snapshot *python);

/* For a session that has just joined, and has none of the earlier dumps. */
void waits_start_over(struct waits *waits);

void waits_free(struct waits *waits);
