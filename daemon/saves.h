/*
 * Copies of a window that the daemon makes: for a trigger, for a user who may not write in its
 * folder, and for a guest, who may not read there either and fetches the copy over the socket.
 */
#pragma once

#include "daemon/daemon.h"
#include "daemon/trigger.h"

void saves_handle_request(struct connection *connection, const Profd__Request *request);
void saves_handle_fetch(struct connection *connection);
void saves_start_triggered(struct daemon *daemon, const struct trigger *trigger);

/* Whether its requester is waiting for a reply. Accepts NULL. */
bool save_is_busy(const struct save *save);
void save_lose_requester(struct save *save);

void saves_keep_house(struct daemon *daemon);

/* At a shutdown. A trigger's copy is finished all the same. */
void saves_call_off(struct daemon *daemon);

/* Those of a daemon that was killed. */
void saves_remove_leftovers(struct daemon *daemon);
