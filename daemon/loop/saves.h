/*
 * Copies of a window that the daemon makes: for a trigger, for a user who may not write in its
 * folder, and for an unprivileged one, who may not read there either and fetches the copy.
 *
 * A save goes: flush the source; wait in the queue; copy; reply; be fetched; clean up. While it is
 * busy, the loop touches nothing of its work that a worker may, but for `is_cancelled`.
 */
#pragma once

#include "daemon/loop/daemon.h"

void saves_handle_request(struct connection *connection, const Profd__Request *request);
void saves_handle_fetch(struct connection *connection);
void saves_start_triggered(struct daemon *daemon, const struct trigger *trigger);

/* Whether its requester is waiting for a reply. Accepts NULL. */
bool save_is_busy(const struct save *save);
void save_lose_requester(struct save *save);

void saves_housekeeping(struct daemon *daemon);

/* At a shutdown. A trigger's copy is finished all the same. */
void saves_cancel(struct daemon *daemon);

/* Those of a daemon that was killed. */
void saves_remove_leftovers(const char *path);
