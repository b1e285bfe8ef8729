#include "daemon/loop/connection.h"

#include "daemon/base/log.h"
#include "daemon/host/host_clock.h"
#include "daemon/loop/dispatch.h"
#include "daemon/loop/shares.h"
#include "daemon/loop/utf8_frame.h"

#include <fcntl.h>
#include <stdalign.h>
#include <stdarg.h>
#include <unistd.h>

#define READ_SIZE (64 * KIB)
#define MOST_SPARE_BYTES (2 * READ_SIZE)
#define PARTIAL_FRAME_BUDGET (32 * MIB)
#define MAX_UNREAD_OUTPUT (MAX_FRAME_SIZE + 64 * KIB)
#define MAX_UNREAD_PRODUCER_OUTPUT (64 * KIB)
#define HELLO_TIMEOUT (30 * SECOND)

enum {
    READS_PER_TURN = 8,
    READS_FOR_THE_REST = 1024,
};

enum reading {
    READ_WHAT_IS_READY,
    READ_A_TURN,
    READ_THE_REST,
};

static void on_ready(uv_poll_t *poll, int status, int events);

void connection_update_watch(struct connection *connection)
{
    bool may_read =
        !connection->stream ||
        (connection->daemon->store_link.throttle != THROTTLE_ALL &&
         !connection->stream->backlog.is_held_back && !connection->stream->backlog.is_long);
    int events = (may_read ? UV_READABLE : 0) | (connection->output.size > 0 ? UV_WRITABLE : 0);
    if (connection->is_closed || events == connection->watched_events)
        return;
    connection->watched_events = events;
    uv_poll_start(&connection->poll, events, on_ready);
}

/* ---- Closing ---- */

static void free_connection(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    list_remove(&connection->link);
    buffer_free(&connection->input.bytes);
    buffer_free(&connection->output);
    free(connection);
}

void connection_close(struct connection *connection)
{
    if (connection->is_closed)
        return;
    connection->is_closed = true;
    connection->daemon->connections.count--;
    connection->daemon->connections.partial_bytes -= connection->input.counted;
    connection->input.counted = 0;
    uv_close((uv_handle_t *)&connection->poll, free_connection);
    close(connection->socket);
    if (connection->input.passed_file >= 0)
        close(connection->input.passed_file);
    dispatch_closed(connection);
}

struct refusal *connections_add_refusal(struct connections *connections, uid_t uid)
{
    struct refusal *kept = &connections->refusals[connections->refusal_count++ % KEPT_REFUSALS];
    *kept = (struct refusal){host_now(), uid};
    return kept;
}

void connection_refuse(struct connection *connection, const char *format, ...)
{
    if (connection->is_closed)
        return;
    struct daemon *daemon = connection->daemon;
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    struct refusal *kept = connections_add_refusal(&daemon->connections, connection->peer.uid);
    failure_describe(&kept->reason, "pid %d: %s", connection->peer.pid, reason);
    log_limited("refused %s", kept->reason.message);

    Profd__Refusal refusal = PROFD__REFUSAL__INIT;
    refusal.reason = reason;
    CONNECTION_SEND(connection, REFUSAL, .refusal = &refusal);
    connection_close(connection);
}

/* ---- Writing ---- */

/* A peer that is gone is noticed by reading, after all that it sent. */
static void write_output(struct connection *connection)
{
    struct buffer *output = &connection->output;
    ssize_t size = send(connection->socket, output->data, output->size, MSG_NOSIGNAL);
    if (size >= 0)
        frame_consume(output, (size_t)size);
    else if (errno != EAGAIN && errno != EINTR)
        buffer_clear(output);
    connection_update_watch(connection);
}

void connection_send(struct connection *connection, const Profd__FromDaemon *message)
{
    if (!connection || connection->is_closed)
        return;
    size_t limit =
        connection->role == ROLE_PRODUCER ? MAX_UNREAD_PRODUCER_OUTPUT : MAX_UNREAD_OUTPUT;
    if (utf8_frame_append(&connection->output, &message->base) < 0 ||
        connection->output.size > limit) {
        log_limited("closed the connection of pid %d, which does not read", connection->peer.pid);
        connection_close(connection);
        return;
    }
    write_output(connection);
}

/* ---- Reading ---- */

static void keep_passed_files(struct connection *connection, struct msghdr *message)
{
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int file = -1;
            memcpy(&file, CMSG_DATA(part) + at, sizeof file);
            if (connection->role == ROLE_UNKNOWN && connection->input.passed_file < 0)
                connection->input.passed_file = file;
            else
                close(file);
        }
    }
}

/* Reads no further than the end of a large frame, so that nothing is left to move down. */
static ssize_t receive(struct connection *connection, bool *is_short)
{
    struct buffer *input = &connection->input.bytes;
    struct buffer *spare = &connection->daemon->connections.spare_input;
    if (!input->data) {
        *input = *spare;
        *spare = (struct buffer){0};
    }
    size_t wanted = READ_SIZE;
    if (input->size >= FRAME_HEADER_SIZE)
        wanted = MIN(FRAME_HEADER_SIZE + frame_body_size(input->data) - input->size, 4 * READ_SIZE);
    if (!buffer_reserve(input, wanted))
        return -ENOMEM;
    struct iovec part = {input->data + input->size, wanted};
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(connection->socket, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;
    input->size += (size_t)size;
    *is_short = (size_t)size < wanted;
    keep_passed_files(connection, &message);
    return size;
}

static void handle_frames(struct connection *connection)
{
    struct buffer *input = &connection->input.bytes;
    struct text rest = buffer_text(input);
    struct text body;
    int found = 0;
    while (!connection->is_closed && (found = frame_peek(rest, &body)) > 0) {
        rest = (struct text){body.data + body.size, rest.size - FRAME_HEADER_SIZE - body.size};
        connection->input.last_whole_frame = host_now();
        dispatch_frame(connection, body);
    }
    if (found < 0)
        connection_refuse(connection, "it sent a frame of %zu bytes, and the limit is %d",
                          frame_body_size(rest.data), MAX_FRAME_SIZE);
    if (rest.size < input->size)
        frame_consume(input, input->size - rest.size);
}

static void enforce_partial_budget(const struct connections *connections)
{
    while (connections->partial_bytes > PARTIAL_FRAME_BUDGET) {
        struct connection *stalest = shares_choose_partial_frame(connections);
        if (!stalest)
            return;
        log_limited("closed the connection of pid %d: unfinished frames are over their budget",
                    stalest->peer.pid);
        connection_close(stalest);
    }
}

static void release_input(struct buffer *input, struct buffer *spare)
{
    if (spare->data || input->failed || input->capacity > MOST_SPARE_BYTES) {
        buffer_free(input);
        return;
    }
    *spare = *input;
    *input = (struct buffer){0};
}

static void count_partial_frame(struct connection *connection)
{
    struct connections *connections = &connection->daemon->connections;
    if (connection->input.bytes.size == 0) {
        release_input(&connection->input.bytes, &connections->spare_input);
        connection->input.last_whole_frame = host_now();
    }
    connections->partial_bytes += connection->input.bytes.size - connection->input.counted;
    connection->input.counted = connection->input.bytes.size;
    enforce_partial_budget(connections);
}

static void read_input(struct connection *connection, enum reading reading)
{
    int most_reads = reading == READ_THE_REST ? READS_FOR_THE_REST : READS_PER_TURN;
    if (connection->input.is_reading)
        return;
    connection->input.is_reading = true;
    for (int reads = 0; reads < most_reads && !connection->is_closed; reads++) {
        bool is_short = false;
        ssize_t size = receive(connection, &is_short);
        if (size == -EAGAIN)
            break;
        if (size > 0)
            handle_frames(connection);
        else if (size != -EINTR)
            connection_close(connection);
        /* There is hardly ever more, and if there is, the loop will say so. */
        if (is_short && reading == READ_WHAT_IS_READY)
            break;
    }
    connection->input.is_reading = false;
    if (!connection->is_closed)
        count_partial_frame(connection);
    connection_update_watch(connection);
}

void connection_read_the_rest(struct connection *connection)
{
    read_input(connection, READ_THE_REST);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (status < 0) {
        /* A peer that closed with our bytes unread; its own are still there to be read. */
        connection_read_the_rest(connection);
        connection_close(connection);
        return;
    }
    if (events & UV_WRITABLE)
        write_output(connection);
    if (events & UV_READABLE)
        read_input(connection, READ_WHAT_IS_READY);
}

/* ---- Accepting ---- */

static void adopt(struct daemon *daemon, int socket)
{
    struct connection *connection = calloc(1, sizeof *connection);
    socklen_t size = sizeof connection->peer;
    if (!connection || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &connection->peer, &size) < 0 ||
        uv_poll_init(&daemon->loop, &connection->poll, socket) < 0) {
        free(connection);
        close(socket);
        return;
    }
    connection->daemon = daemon;
    connection->poll.data = connection;
    connection->socket = socket;
    connection->input.passed_file = -1;
    connection->accepted = connection->input.last_whole_frame = host_now();
    list_append(&daemon->connections.all, &connection->link);
    daemon->connections.count++;
    struct failure failure;
    if (access_admit(connection, &failure) < 0)
        connection_refuse(connection, "%s", failure.message);
    connection_update_watch(connection);
}

static void accept_all(struct daemon *daemon)
{
    for (int count = 0; count < MAX_CONNECTIONS && !daemon->is_shutting_down; count++) {
        int socket =
            accept4(daemon->connections.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0) {
            adopt(daemon, socket);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != EINTR && errno != ECONNABORTED) {
            /* The listener would stay ready and spin the loop. Housekeeping tries again. */
            log_limited("cannot accept connections for now: %m");
            uv_poll_stop(&daemon->connections.listener_poll);
            return;
        }
    }
}

static void on_listener_ready(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    accept_all(poll->data);
}

void connections_listen(struct daemon *daemon, int listener)
{
    daemon->connections.listener = listener;
    uv_poll_init(&daemon->loop, &daemon->connections.listener_poll, listener);
    daemon->connections.listener_poll.data = daemon;
    uv_poll_start(&daemon->connections.listener_poll, UV_READABLE, on_listener_ready);
}

void connections_replace_listener(struct daemon *daemon, int listener)
{
    accept_all(daemon);
    /* The handle keeps its number, and so need not be closed and opened again. */
    uv_poll_stop(&daemon->connections.listener_poll);
    dup3(listener, daemon->connections.listener, O_CLOEXEC);
    close(listener);
    uv_poll_start(&daemon->connections.listener_poll, UV_READABLE, on_listener_ready);
}

void connections_catch_up(struct daemon *daemon)
{
    accept_all(daemon);
    LIST_FOR_EACH (struct connection, connection, &daemon->connections.all) {
        if (connection->role == ROLE_UNKNOWN)
            read_input(connection, READ_A_TURN);
    }
}

void connections_housekeeping(struct daemon *daemon)
{
    if (!daemon->is_shutting_down &&
        !uv_is_active((uv_handle_t *)&daemon->connections.listener_poll))
        uv_poll_start(&daemon->connections.listener_poll, UV_READABLE, on_listener_ready);
    /* If it was the daemon that stood still, their Hellos are waiting to be read. */
    connections_catch_up(daemon);
    LIST_FOR_EACH (struct connection, connection, &daemon->connections.all) {
        if (connection->role == ROLE_UNKNOWN && host_now() - connection->accepted > HELLO_TIMEOUT)
            connection_refuse(connection, "it never said hello");
    }
}
