/* Who a process descends from, and whether a session's filter takes it in. */
#pragma once

#include "daemon/daemon.h"

enum {
    SHOWN_JOB_SIZE = 256 /* of a job's id in a status, where it is repaired and cut */
};

/* Fills in the stream's ancestors and its parent. */
void lineage_trace(struct stream *stream);

bool lineage_matches(const struct stream *stream, const struct session_filter *filter);
size_t lineage_count_matches(struct daemon *daemon, const struct session_filter *filter);
