/* Many sessions, read as one. docs/clusters.md has the rules. Each int is an exit status. */
#pragma once

#include "client/analysis/merge/index.h"
#include "client/analysis/merge/member_reader.h"
#include "client/analysis/session/filters.h"
#include "client/profctl/cli/window.h"
#include "client/profctl/control/catalog.h"

#include <sys/types.h>

/* What profctl knows of the member with the same index. */
struct source {
    char *label; /* as the user named it */
    dev_t device;
    ino_t inode;
    struct lease lease;
    struct session_summary session;
    char *host;
    char *boot_id;
    int64_t clock_offset; /* from the host's monotonic clock to its times */
    int64_t drift;        /* from its times to the host's wall clock */
    size_t clock;
    uint64_t generation;   /* for the turntable */
    bool needs_connection; /* of its own */
    bool is_imported;
    bool is_up_to_date;
    bool is_skipped;
};

/* Sessions whose times are on one scale. */
struct host_clock {
    size_t first_source;
    int64_t correction;  /* added to its wall clock */
    int64_t uncertainty; /* this and the next two only if it was aligned */
    int64_t spread;
    size_t matches;
    const char *aligned_by; /* NULL for the wall clock as it is */
};

struct pool {
    struct turntable turntable;
    size_t on_turntable_plus_one;
    struct pool_place {
        size_t member_plus_one;
        struct reader reader;
    } places[8];
    size_t next_place;
    size_t leases_left;
};

/* Zeroed memory is empty. */
struct gathering {
    struct members members;
    size_t member_capacity;
    struct source *sources;
    size_t source_capacity;
    struct host_clock *clocks;
    size_t clock_count;
    struct pool pool;
};

/* ---- listing.c ---- */

/* Takes names, files and folders. A file that is there twice is listed once. */
int gathering_list(struct gathering *gathering, struct daemon_link *link,
                   const struct arguments *arguments, const struct words *wanted);

/* ---- gathering.c ---- */

struct gathering_needs {
    bool is_for_trace; /* and so needs few plain rows */
    struct margins margins;
};

/* Makes the reader read them all, through an index of what the window and filter may need. */
int gathering_open(struct gathering *gathering, struct daemon_link *link,
                   const struct arguments *arguments, const struct window_options *window,
                   const struct process_filter *filter, struct gathering_needs needs,
                   struct reader *reader);

/* After a failure in a member's reader: names it, and gives 0 if it is to be skipped. */
int gathering_give_up(struct gathering *gathering, size_t index, const char *reason);

/* The part of a member, on its own clock, that the window may need; `from` > `to` for none. */
struct time_range gathering_range_of(struct gathering *gathering, size_t index,
                                     const struct window_options *window, struct time_range times);

void gathering_free(struct gathering *gathering);

/* ---- pool.c ---- */

void pool_init(struct gathering *gathering);
struct reader *pool_open(struct members *members, size_t index);
void pool_close(struct pool *pool);
void pool_take_lease(struct gathering *gathering, size_t index);

/* ---- clocks.c ---- */

/* Puts each member on its wall clock, and applies --offset. */
int clocks_find(struct gathering *gathering, const struct arguments *arguments);
void clocks_apply(struct gathering *gathering);
void clocks_report(const struct gathering *gathering);

/* ---- alignment.c ---- */

int clocks_align(struct gathering *gathering, const struct window_options *window,
                 struct time_range times);
