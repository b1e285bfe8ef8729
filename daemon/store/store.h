/*
 * The store thread, as the loop sees it. The loop never waits for the disk, and the store does
 * nothing else. The loop submits tasks, and gets each back when it is done.
 *
 * - A task, and all that it points at, must live until it is back. The store frees none of it.
 * - The tasks of a stream are done in order, and none passes a request other than a commit.
 * - The store knows nothing of a stream after its TASK_END_STREAM, or of a session after its
 *   STORE_CLOSE. It never calls into the loop.
 */
#pragma once

#include "daemon/base/config.h"
#include "daemon/store/disk.h"
#include "daemon/store/tasks.h"

#include <uv.h>

/* Processes that outlived the last daemon reconnect within this long, even with an old library. */
#define RECONNECT_TIME (1300 * MILLISECOND)

/* `wake_loop` is signalled when there are tasks to take back. */
int store_new(const char *folder, bool is_service, const struct config *config,
              uv_async_t *wake_loop, struct store **result);

/* Has it take up the configuration and look through the folder again. */
void store_refresh(struct store *store, const struct config *config);

/* Gives it an open session, or frees the writer. On the loop, only before it starts. */
int store_add_session(struct store *store, struct session_handle *session, const char *name,
                      const struct session_settings *settings, struct writer *writer);

int store_start(struct store *store);

/* A task that is not urgent may wait for the next commit. */
void store_submit(struct store *store, struct task *task, enum task_kind kind, bool is_urgent);

/* Makes `tasks` the list of those that are done. */
void store_take_back(struct store *store, struct list *tasks);

/* Once TASK_QUIT is back. */
void store_free(struct store *store);

struct store_report {
    struct disk_report disk;
    uint64_t triggers_held_back;
    uint64_t triggers_lost;
};

/* These copy what the thread has last published. */
struct store_report store_report(struct store *store);
struct session_report store_session_report(struct store *store,
                                           const struct session_handle *session);
struct gpu_collector store_gpu_collector(struct store *store, const struct stored_stream *stream);

/* Oldest first, for the caller to free. */
struct triggered_session *store_triggered_sessions(struct store *store, size_t *count);

/* One that could not be saved, or was removed for lack of room. Any thread may call it. */
void store_count_lost_trigger(struct store *store);
