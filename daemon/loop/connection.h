/* Sockets: accepting them, and frames in and out. They are polled rather than given to libuv as
 * pipes, because a descriptor rides on the first bytes and some reads must happen at once. */
#pragma once

#include "common/failure.h"
#include "common/list.h"
#include "proto/wire/frame.h"

#include <sys/socket.h>
#include <uv.h>

#define EVERY_USER ((uid_t)-1)

enum {
    MAX_CONNECTIONS = 4096,
    KEPT_REFUSALS = 8,
};

enum connection_role {
    ROLE_UNKNOWN,
    ROLE_PRODUCER,
    ROLE_CONTROLLER,
};

struct connection {
    struct list link;
    struct daemon *daemon;
    uv_poll_t poll;
    int socket;
    int watched_events;
    struct ucred peer;
    enum connection_role role;
    bool is_unprivileged;
    int64_t accepted;
    struct {
        struct buffer bytes;
        size_t counted; /* its share of `partial_bytes` */
        int64_t last_whole_frame;
        int passed_file;
        bool is_reading;
    } input;
    struct buffer output;
    bool is_closed;
    struct stream *stream;
    struct operation *operation;
    struct save *save;
};

struct refusal {
    int64_t time;
    uid_t uid; /* EVERY_USER if it concerns all */
    struct failure reason;
};

struct connections {
    struct list all;
    size_t count; /* of those that are not closed */
    size_t partial_bytes;
    struct buffer spare_input; /* empty; most connections need one only while they are read */
    int listener;
    uv_poll_t listener_poll;
    struct refusal refusals[KEPT_REFUSALS];
    size_t refusal_count;
};

void connections_listen(struct daemon *daemon, int listener);

/* Accepts and greets whoever has connected by now, so that a request can count on knowing them. */
void connections_catch_up(struct daemon *daemon);

void connections_housekeeping(struct daemon *daemon);

/* Takes over the new listening socket. */
void connections_replace_listener(struct daemon *daemon, int listener);

/* A place among those that `status` shows, for the caller to give its reason. */
struct refusal *connections_add_refusal(struct connections *connections, uid_t uid);

/* It accepts NULL, and may close the connection. */
void connection_send(struct connection *connection, const Profd__FromDaemon *message);
#define CONNECTION_SEND(connection, kind, field)                                                   \
    connection_send(connection,                                                                    \
                    &(Profd__FromDaemon){PROTOBUF_C_MESSAGE_INIT(&profd__from_daemon__descriptor), \
                                         PROFD__FROM_DAEMON__MESSAGE_##kind,                       \
                                         {field}})

/* Handles all that the peer has sent, even while throttled. For a peer that is gone. */
void connection_read_the_rest(struct connection *connection);

/* Logs the reason and tells the peer, then closes. */
void connection_refuse(struct connection *connection, const char *format, ...) PRINTF_LIKE(2);

/* After a change to whether its stream may be read. */
void connection_update_watch(struct connection *connection);

/* The memory, and its place in the list, last until the loop's next turn. */
void connection_close(struct connection *connection);
