#include "daemon/streams.h"

#include "daemon/access.h"
#include "daemon/connection.h"
#include "daemon/deaths.h"
#include "daemon/lineage.h"
#include "daemon/operation.h"
#include "daemon/shares.h"
#include "daemon/store.h"
#include "proto/shm/salvage.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What a Hello may take in memory for as long as its process lives. */
#define MAX_HELLO_MEMORY (4 * MIB)

#define NO_DESCRIPTORS                                                                             \
    "the daemon has no descriptors for more processes; raise its limit of open files"

/* ---- Ending ---- */

static bool process_is_gone(const struct stream *stream)
{
    struct process_status status;
    if (stream->source.pid <= 0)
        return false;
    if (procfs_process_status((pid_t)stream->source.pid, &status) == 0)
        return status.start_tick != stream->ancestors[0].start_tick;
    return kill((pid_t)stream->source.pid, 0) < 0 && errno == ESRCH;
}

static bool has_died(const struct stream *stream)
{
    struct pollfd death = {stream->pidfd, POLLIN, 0};
    return stream->pidfd >= 0 ? poll(&death, 1, 0) > 0 : process_is_gone(stream);
}

/* A dying process gives up its memory a moment before it counts as dead. */
static bool is_running(const struct stream *stream)
{
    struct process_status status;
    return !has_died(stream) && stream->source.pid > 0 &&
           procfs_process_status((pid_t)stream->source.pid, &status) == 0 && !status.is_exiting &&
           status.state != 'Z';
}

/* Each socket can hold megabytes, and many processes can end at once. The region has the same
 * batches, and the store thread takes them from there one at a time. */
static bool can_leave_to_salvage(const struct stream *stream)
{
    return stream->daemon->throttle != THROTTLE_NONE && !stream->end.is_daemon_leaving &&
           stream->region >= 0 && salvage_is_enough(stream->region);
}

void stream_end(struct stream *stream)
{
    if (stream->is_ending)
        return;
    stream->is_ending = true;
    list_remove(&stream->link);
    list_append(&stream->daemon->ending_streams, &stream->link);
    struct connection *connection = stream->connection;
    if (connection) {
        if (!can_leave_to_salvage(stream))
            connection_read_the_rest(connection);
        /* A child may have kept the socket open. */
        connection_close(connection);
    }
    if (stream->pidfd >= 0)
        uv_poll_stop(&stream->death_watch);
    stream->end.noticed = daemon_now(stream->daemon);
    stream->end.process_lives_on = is_running(stream);
    stream->end.wait_status = death_status_from_proc(stream);
    store_end_stream(stream->daemon->store, stream);
    operations_stream_answered(stream->daemon, stream);
}

static bool is_gone_for_good(const struct stream *stream)
{
    bool is_unwatchable = stream->region < 0 && stream->source.pid <= 0;
    return stream->goodbye_time || stream->is_rejected || is_unwatchable ||
           (stream->region >= 0 && salvage_try_seal(stream->region)) || has_died(stream);
}

void stream_let_go(struct stream *stream)
{
    stream->end.is_daemon_leaving = !is_gone_for_good(stream);
    stream_end(stream);
}

size_t streams_check_absent(struct daemon *daemon)
{
    size_t away = 0;
    LIST_FOR_EACH (struct stream, stream, &daemon->streams) {
        if (stream->connection)
            continue;
        if (is_gone_for_good(stream))
            stream_end(stream);
        else
            away++;
    }
    return away;
}

void stream_disconnected(struct stream *stream)
{
    stream->connection->stream = NULL;
    stream->connection = NULL;
    /* Not from here: the caller may be walking the list of streams. */
    daemon_check_absent_soon(stream->daemon);
}

void stream_said_goodbye(struct stream *stream, const Profd__Goodbye *goodbye)
{
    stream->goodbye_time = (int64_t)CLAMP(goodbye->time, 1, MAX_MONOTONIC_TIME);
    if (goodbye->exit_status)
        stream->goodbye_status = (uint8_t)goodbye->exit_status->value;
    connection_close(stream->connection);
}

void stream_reject(struct stream *stream, const char *reason)
{
    stream->is_rejected = true;
    if (stream->connection)
        connection_refuse(stream->connection, "it sent a bad batch: %s", reason);
}

void stream_evict(struct stream *stream)
{
    stream->end.is_evicted = true;
    if (stream->connection)
        connection_refuse(stream->connection, NO_DESCRIPTORS);
    stream_end(stream);
}

void stream_free(struct stream *stream)
{
    list_remove(&stream->link);
    message_arena_free(&stream->hello_memory);
    if (stream->region >= 0)
        close(stream->region);
    if (stream->pidfd < 0) {
        free(stream);
        return;
    }
    uv_close((uv_handle_t *)&stream->death_watch, daemon_free_owner);
    close(stream->pidfd);
}

/* ---- Talking ---- */

static bool is_gpu_wanted(const struct stream *stream)
{
    LIST_FOR_EACH (struct session, session, &stream->daemon->sessions) {
        if (session->settings.wants_gpu && !session->is_closed_to_streams &&
            lineage_matches(stream, &session->settings.filter))
            return true;
    }
    return false;
}

static void send_control(struct stream *stream)
{
    Profd__Control control = PROFD__CONTROL__INIT;
    control.record = stream->session_count > 0;
    control.wants_gpu = is_gpu_wanted(stream);
    control.flush_token = stream->flush_token;
    control.can_salvage = stream->region >= 0;
    control.join_token = stream->join_token;
    Profd__FromDaemon message = PROFD__FROM_DAEMON__INIT;
    message.message_case = PROFD__FROM_DAEMON__MESSAGE_CONTROL;
    message.control = &control;
    if (stream->connection)
        connection_send(stream->connection, &message);
}

uint64_t stream_lag(const struct stream *stream)
{
    int64_t lag = daemon_now(stream->daemon) - LOAD_RELAXED(stream->shown.until);
    return stream->session_count > 0 ? (uint64_t)MAX(lag, 0) : 0;
}

void stream_join(struct stream *stream, struct session *session)
{
    if (stream->session_count++ == 0)
        STORE_RELAXED(stream->shown.until, daemon_now(stream->daemon));
    store_join(stream->daemon->store, session, stream);
}

void stream_leave(struct stream *stream)
{
    stream->session_count--;
    send_control(stream);
}

void stream_request_flush(struct stream *stream, uint64_t token)
{
    stream->flush_token = token;
    send_control(stream);
}

void stream_flushed(struct stream *stream, uint64_t token)
{
    stream->flushed_token = CLAMP(token, stream->flushed_token, stream->flush_token);
    operations_stream_answered(stream->daemon, stream);
}

void stream_acknowledge(struct stream *stream, uint64_t sequence, bool write_failed)
{
    Profd__Ack ack = PROFD__ACK__INIT;
    ack.sequence = sequence;
    ack.write_failed = write_failed;
    Profd__FromDaemon message = PROFD__FROM_DAEMON__INIT;
    message.message_case = PROFD__FROM_DAEMON__MESSAGE_ACK;
    message.ack = &ack;
    if (stream->connection)
        connection_send(stream->connection, &message);
}

/* ---- Arriving ---- */

static void on_death(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    stream_end(poll->data);
}

static void watch_for_death(struct stream *stream)
{
    stream->pidfd =
        stream->source.pid > 0 ? (int)syscall(SYS_pidfd_open, (pid_t)stream->source.pid, 0) : -1;
    if (stream->pidfd < 0)
        return;
    if (uv_poll_init(&stream->daemon->loop, &stream->death_watch, stream->pidfd) < 0) {
        close(stream->pidfd);
        stream->pidfd = -1;
        return;
    }
    stream->death_watch.data = stream;
    uv_poll_start(&stream->death_watch, UV_READABLE, on_death);
}

static struct stream *new_stream(struct connection *connection, const Profd__Stream *hello,
                                 struct message_arena *memory)
{
    struct daemon *daemon = connection->daemon;
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->daemon = daemon;
    stream->source = (struct stream_source){.hello = hello,
                                            .pid = connection->peer.pid,
                                            .uid = connection->peer.uid,
                                            .connected = daemon_now(daemon)};
    stream->hello_memory = *memory;
    *memory = (struct message_arena){0};
    stream->region = -1;
    stream->goodbye_status = -1;
    stream->shown.until = stream->source.connected;
    lineage_trace(stream);
    watch_for_death(stream);
    list_append(&daemon->streams, &stream->link);
    LIST_FOR_EACH (struct session, session, &daemon->sessions) {
        if (!session->is_closed_to_streams && lineage_matches(stream, &session->settings.filter))
            stream_join(stream, session);
    }
    return stream;
}

static const char *check_hello(const struct daemon *daemon, const Profd__Stream *hello,
                               const struct message_arena *memory)
{
    if (hello->id.len != STREAM_ID_SIZE || !hello->process)
        return "its Hello lacks a 16-byte stream id or a process";
    if (memory->total > MAX_HELLO_MEMORY)
        return "its Hello is too large";
    int64_t offset = hello->time_namespace_offset;
    if (offset < -daemon_now(daemon) || offset > MAX_MONOTONIC_TIME / 2 ||
        hello->start > (uint64_t)(daemon_now(daemon) + offset + CLOCK_TOLERANCE))
        return "its clock is not this host's CLOCK_MONOTONIC";
    return NULL;
}

static struct stream *find_stream(struct daemon *daemon, const Profd__Stream *hello, size_t *count)
{
    LIST_FOR_EACH (struct stream, stream, &daemon->streams) {
        if (memcmp(stream->source.hello->id.data, hello->id.data, STREAM_ID_SIZE) == 0)
            return stream;
        ++*count;
    }
    return NULL;
}

void streams_greet(struct connection *connection, const Profd__Stream *hello,
                   struct message_arena *memory)
{
    struct daemon *daemon = connection->daemon;
    const char *problem = check_hello(daemon, hello, memory);
    size_t count = 0;
    struct stream *stream = problem ? NULL : find_stream(daemon, hello, &count);
    if (stream &&
        (stream->source.pid != connection->peer.pid || stream->source.uid != connection->peer.uid))
        problem = "its stream id is another process's";
    if (!problem && !stream && !access_allows_another_stream(connection))
        problem = "its user has too many processes connected";
    if (!problem && !stream && count >= daemon->producer_limit &&
        !shares_make_room_for_stream(connection, hello->process))
        problem = NO_DESCRIPTORS;
    if (!problem && !stream)
        stream = new_stream(connection, hello, memory);
    if (problem || !stream) {
        connection_refuse(connection, "%s", problem ? problem : "the daemon has no room for it");
        return;
    }
    /* What the old connection still holds is sent again on the new one. */
    if (stream->connection)
        connection_close(stream->connection);
    /* This Hello's modules are not kept, so ask for them in a batch. */
    if (stream->source.hello != hello)
        stream->join_token++;
    if (stream->region < 0 && connection->passed_file >= 0 &&
        salvage_accepts(connection->passed_file, hello->region_version)) {
        stream->region = connection->passed_file;
        connection->passed_file = -1;
    }
    stream->connection = connection;
    connection->stream = stream;
    send_control(stream);
}
