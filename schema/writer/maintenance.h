/*
 * What is done to a session's file between commits: expiring, compacting and shrinking. Each step
 * is a transaction of its own, small enough for the write-ahead log, and loses nothing if it fails.
 */
#pragma once

#include "schema/writer/expiry.h"

struct maintenance {
    bool is_stopping;
    bool is_out_of_room; /* even to thin, so that the next step may only remove */
    int64_t resumes;     /* after a failure; on the monotonic clock, like the next */
    struct {
        int64_t next_start;
        struct chunk_track next_track;
        bool is_under_way;
    } compaction;
    struct payers payers;
};

void maintenance_finish(struct writer *writer);

/* Each of these is a step, and returns whether it found anything to do. A share of NULL stands for
 * the whole session. */
bool expiry_drop_detail(struct writer *writer, int64_t before_ts);
bool expiry_drop_history(struct writer *writer, int64_t before_ts);
bool expiry_drop_outline_part(struct writer *writer, int64_t latest_end);
bool expiry_delete_rows(struct writer *writer);
bool share_pay(struct writer *writer, int64_t id);
bool share_drop_detail(struct writer *writer, int64_t id, int64_t before_ts);
bool share_clean_up(struct writer *writer);
bool garbage_collect(struct writer *writer, const struct share *share);
bool compact_next_tracks(struct writer *writer);
