/* Commits, and the periodic work between them. Deadlines are on the monotonic clock. */
#pragma once

#include "common/list.h"
#include "daemon/store/open_sessions.h"

#define COMMIT_PERIOD (250 * MILLISECOND)

struct commit_state {
    int64_t deadline; /* INT64_MAX for none */
    size_t uncommitted_bytes;
    bool is_busy;               /* the last commit had many events */
    struct list unacknowledged; /* of `struct stream_batches` */
    bool write_failed;
    int64_t last_tick;
};

void commit_schedule(struct commit_state *commit, int64_t delay);

/* For what comes all the time, such as batches and samples. */
void commit_schedule_usual(struct commit_state *commit);

void commit_session(struct store *store, struct open_session *open);
void commit_all(struct store *store);
int commit_try_to_finish(struct store *store, struct open_session *open, struct failure *failure);
void commit_publish(struct store *store, struct open_session *open);

int64_t periodic_work_next_due(const struct store *store);
void periodic_work_do(struct store *store);
