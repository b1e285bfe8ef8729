/* Sockets: accepting them, and frames in and out. They are polled rather than given to libuv as
 * pipes, because a descriptor rides on the first bytes and some reads must happen at once. */
#pragma once

#include "daemon/daemon.h"

void connections_listen(struct daemon *daemon);

/* Accepts and greets whoever has connected by now, so that a request can count on knowing them. */
void connections_catch_up(struct daemon *daemon);

void connections_keep_house(struct daemon *daemon);

/* While the store is behind, producers are not read, and their own queues take the strain. */
void connections_set_throttled(struct daemon *daemon, bool is_throttled);

void connection_send(struct connection *connection, const Profd__FromDaemon *message);

/* Handles all that the peer has sent, even while throttled. For a peer that is gone. */
void connection_read_the_rest(struct connection *connection);

/* Logs the reason and tells the peer, then closes. */
void connection_refuse(struct connection *connection, const char *format, ...) PRINTF_LIKE(2);

/* The memory lasts until the loop's next turn. */
void connection_close(struct connection *connection);
