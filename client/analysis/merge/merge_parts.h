/* What the files of this folder share. */
#pragma once

#include "client/analysis/merge/merge.h"
#include "client/analysis/merge/shared_connection.h"

#include <sys/types.h>

/* What is known of the member with the same index. */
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
    uint64_t generation;   /* of the shared connection */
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

struct member_readers {
    struct shared_connection shared;
    size_t shared_member_plus_one;
    struct own_connection {
        size_t member_plus_one;
        struct reader reader;
    } own[8];
    size_t next_own;
    size_t lease_count;
};

enum index_depth {
    INDEX_STEPS,     /* and processes: enough to explain why a window or a filter matches nothing */
    INDEX_FOR_TRACE, /* no modules or statistics, and steps only if they are asked for */
    INDEX_ALL,
};

struct merge {
    struct members members; /* first, so that member_open can find the rest */
    size_t member_capacity;
    struct source *sources;
    size_t source_capacity;
    struct host_clock *clocks;
    size_t clock_count;
    struct member_readers readers;

    /* The rest is for the listing and merge_open. */
    struct hash_map listed; /* files and folders, by device and inode */
    size_t repeats;
    const struct merge_request *request;
    struct session *session;
    struct notices *notices;
    struct {
        enum index_depth depth;
        struct time_range range;
        struct string_table names;
        struct id_offsets next;
        struct hash_map recorded; /* by a process's identity, the last member that had it */
        bool has_doubled_process;
    } index;
};

static inline int merge_lacks_memory(struct merge *merge)
{
    return FAIL_WITH_NOTICE(merge->notices, -ENOMEM, "out of memory");
}

/* ---- member_readers.c ---- */

struct reader *member_open(struct members *members, size_t index);
void member_take_lease(struct merge *merge, size_t index);
void member_readers_close(struct member_readers *readers);

/* After a failure in a member's reader: names it, and gives 0 if it is to be skipped. */
int merge_give_up(struct merge *merge, size_t index, const char *reason);

/* ---- clocks.c and alignment.c ---- */

/* Puts each member on its wall clock, and applies the request's offsets. */
int clocks_find(struct merge *merge);
int clocks_align(struct merge *merge);
void clocks_apply(struct merge *merge);
size_t clocks_count_aligned(const struct merge *merge);
void clocks_report(const struct merge *merge);

/* ---- index_range.c ---- */

/* As the request gives them, without its steps. */
struct time_range merge_times(struct merge *merge);

/* The part of a member, on its own clock, that the window may need; `from` > `to` for none. */
struct time_range merge_range_of(struct merge *merge, size_t index, struct time_range times);

/* Sets the index's depth and range, and says which members it is to hold. */
void index_choose_range(struct merge *merge, bool *wanted);

/* ---- index.c ---- */

/* Failures are left in the session's reader, or else in the member's. After one of those the index
 * is as it was. */
void index_begin(struct merge *merge);
void index_add(struct merge *merge, size_t index, struct reader *reader);
void index_finish(struct merge *merge);
