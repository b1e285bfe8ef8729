/* Sockets: accepting them, and frames in and out. They are polled rather than given to libuv as
 * pipes, because a descriptor rides on the first bytes and some reads must happen at once. */
#pragma once

#include "daemon/daemon.h"

void connections_listen(struct daemon *daemon);

/* Accepts and greets whoever has connected by now, so that a request can count on knowing them. */
void connections_catch_up(struct daemon *daemon);

void connections_keep_house(struct daemon *daemon);

/* Takes over the new listening socket. */
void connections_replace_listener(struct daemon *daemon, int listener);

/* While the store is behind, producers are not read, and their own queues take the strain. Each
 * call with THROTTLE_LARGEST holds back one more job. */
void connections_set_throttle(struct daemon *daemon, enum throttle throttle);

/* A place among those that `status` shows, for the caller to give its reason. */
struct refusal *connections_add_refusal(struct daemon *daemon, uid_t uid);

void connection_send(struct connection *connection, const Profd__FromDaemon *message);

/* Handles all that the peer has sent, even while throttled. For a peer that is gone. */
void connection_read_the_rest(struct connection *connection);

/* Logs the reason and tells the peer, then closes. */
void connection_refuse(struct connection *connection, const char *format, ...) PRINTF_LIKE(2);

/* The memory lasts until the loop's next turn. */
/* After a change to whether its stream may be read. */
void connection_update_watch(struct connection *connection);

void connection_close(struct connection *connection);
