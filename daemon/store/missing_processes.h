/* Processes that the last daemon followed, until they reconnect to this one or end unseen. */
#pragma once

#include "daemon/store/exits.h"
#include "daemon/store/open_sessions.h"

struct missing_process {
    struct process_exit process; /* if it never reconnects */
    struct step_history steps;
    uint8_t stream_id[STREAM_ID_SIZE];
    int pidfd;
    bool is_gone;
};

struct missing_processes {
    struct missing_process *items;
    size_t count;
    size_t capacity;
    int64_t next_check; /* on the monotonic clock; INT64_MAX for never */
};

void missing_load(struct store *store, struct open_session *open);
void missing_see_join(struct store *store, struct stored_stream *stream);
void missing_end_in_session(struct store *store, struct open_session *open);
void missing_tick(struct store *store);
void missing_free(struct missing_processes *all);
