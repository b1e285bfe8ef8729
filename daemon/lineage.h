/* Who a process descends from, and whether a session's filter takes it in. */
#pragma once

#include "daemon/daemon.h"

/* Fills in the stream's ancestors and its parent. */
void lineage_trace(struct stream *stream);

bool lineage_matches(const struct stream *stream, const struct session_filter *filter);
size_t lineage_count_matches(struct daemon *daemon, const struct session_filter *filter);
