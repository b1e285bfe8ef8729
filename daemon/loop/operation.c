#include "daemon/loop/operation.h"

#include "daemon/base/log.h"
#include "daemon/host/host_clock.h"
#include "daemon/loop/replies.h"

/* Leaves time for the commit within the two seconds that a silent process may cost. */
enum {
    FLUSH_TIMEOUT_MS = 1800,
    DUMP_TIMEOUT_MS = 800, /* of that time */
    RECONNECT_POLL_MS = 10,
};

struct operation {
    struct list link;
    struct daemon *daemon;
    struct connection *requester;
    struct session *session;
    struct store_request request;
    uv_timer_t timer;
    Profd__Command command;
    uint64_t token;
    struct hash_map awaited; /* streams, by address */
    bool is_awaiting_streams;
    bool is_awaiting_dumps;
    uid_t dumped_user;
    uint64_t spent_ms; /* on waiting for dumps */
    uint32_t process_count;
    struct process_list silent;
    flush_callback *then;
    void *context;
};

static struct operation *operation_of(struct store_request *request)
{
    return CONTAINER_OF(request, struct operation, request);
}

static void free_after_close(uv_handle_t *handle)
{
    struct operation *operation = handle->data;
    struct daemon *daemon = operation->daemon;
    list_remove(&operation->link);
    hash_map_free(&operation->awaited);
    process_list_free(&operation->silent);
    free(operation);
    daemon_check_shutdown(daemon);
}

static void finish(struct operation *operation, const struct store_request *outcome)
{
    Profd__Reply reply = PROFD__REPLY__INIT;
    if (outcome->result < 0) {
        reply.outcome = outcome->result == -ENOENT && operation->command == PROFD__COMMAND__REMOVE
                            ? PROFD__OUTCOME__NO_SUCH_SESSION
                            : PROFD__OUTCOME__FAILED;
        reply.error = (char *)outcome->failure.message;
    }
    reply.session = (char *)outcome->name;
    reply.complete_until = outcome->ts;
    reply.process_count = operation->process_count;
    reply.silent = operation->silent.items;
    reply.n_silent = operation->silent.count;
    struct connection *requester = operation->requester;
    if (requester)
        requester->operation = NULL;
    CONNECTION_SEND(requester, REPLY, .reply = &reply);
    if (operation->then)
        operation->then(operation->context, outcome->ts, outcome->result >= 0);
    operation->requester = NULL;
    operation->session = NULL;
    operation->is_awaiting_streams = false;
    uv_close((uv_handle_t *)&operation->timer, free_after_close);
}

void operation_lose_requester(struct operation *operation)
{
    operation->requester = NULL;
}

static struct operation *operation_new(struct daemon *daemon, struct session *session,
                                       struct connection *requester, Profd__Command command)
{
    struct operation *operation = calloc(1, sizeof *operation);
    if (!operation) {
        reply_failure(requester, PROFD__OUTCOME__FAILED, "the daemon is out of memory");
        return NULL;
    }
    operation->daemon = daemon;
    operation->requester = requester;
    operation->session = session;
    operation->command = command;
    operation->awaited = HASH_MAP_OF(bool);
    operation->request.time = host_now();
    if (session)
        memcpy(operation->request.name, session->name, sizeof session->name);
    uv_timer_init(&daemon->loop, &operation->timer);
    operation->timer.data = operation;
    list_append(&daemon->operations, &operation->link);
    if (requester)
        requester->operation = operation;
    return operation;
}

static void ask_store(struct operation *operation, enum store_command command,
                      void (*done)(struct store_request *))
{
    operation->request.command = command;
    operation->request.session = operation->session ? &operation->session->handle : NULL;
    operation->request.done = done;
    store_submit(operation->daemon->store_link.store, &operation->request.task, TASK_REQUEST, true);
}

static void finish_with_own_outcome(struct store_request *request)
{
    finish(operation_of(request), request);
}

/* ---- The end of a session ---- */

static void on_session_closed(struct store_request *request)
{
    struct operation *operation = operation_of(request);
    struct session *session = operation->session;
    if (operation->command == PROFD__COMMAND__STOP)
        log_message("stopped session %s", session->name);
    /* The store works in order, so any other operation on it is waiting for this one. */
    LIST_FOR_EACH (struct operation, other, &operation->daemon->operations) {
        if (other != operation && other->session == session)
            finish(other, request);
    }
    finish(operation, request);
    session_free(session);
}

static void close_session(struct operation *operation)
{
    session_close_to_streams(operation->session);
    operation->request.command_end = operation->session->command_end;
    ask_store(operation, STORE_CLOSE, on_session_closed);
}

/* ---- Waiting for streams ---- */

static void flush_streams(struct operation *operation);

/* A flush is complete up to its own start, so the dumps are in it only if it starts after them. */
static void flush_after_dumps(struct operation *operation)
{
    int64_t now = host_now();
    operation->is_awaiting_dumps = false;
    operation->spent_ms =
        (uint64_t)MIN((now - operation->request.time) / MILLISECOND, DUMP_TIMEOUT_MS);
    operation->request.time = now;
    operation->process_count = 0;
    hash_map_free(&operation->awaited);
    if (operation->session->phase != SESSION_STOPPING)
        flush_streams(operation);
}

static void stop_awaiting(struct operation *operation)
{
    operation->is_awaiting_streams = false;
    uv_timer_stop(&operation->timer);
    if (operation->is_awaiting_dumps)
        flush_after_dumps(operation);
    else if (operation->command == PROFD__COMMAND__STOP)
        close_session(operation);
    else if (!operation->session->is_closed_to_streams)
        ask_store(operation, STORE_COMMIT, finish_with_own_outcome);
}

static void on_flush_timeout(uv_timer_t *timer)
{
    struct operation *operation = timer->data;
    struct daemon *daemon = operation->daemon;
    if (operation->is_awaiting_dumps) {
        stop_awaiting(operation);
        return;
    }
    /* It may be the daemon that was slow, with the answers waiting in its sockets. */
    LIST_FOR_EACH (struct stream, stream, &daemon->streams.live) {
        if (stream->connection && hash_map_get(&operation->awaited, MAP_KEY((uintptr_t)stream, 0)))
            connection_read_the_rest(stream->connection);
    }
    streams_check_disconnected(&daemon->streams);
    if (!operation->is_awaiting_streams)
        return;
    LIST_FOR_EACH (struct stream, stream, &daemon->streams.live) {
        if (hash_map_get(&operation->awaited, MAP_KEY((uintptr_t)stream, 0)))
            process_list_add(&operation->silent, stream);
    }
    stop_awaiting(operation);
}

void operations_stream_answered(struct daemon *daemon, const struct stream *stream)
{
    LIST_FOR_EACH (struct operation, operation, &daemon->operations) {
        if (!operation->is_awaiting_streams ||
            (!stream->is_ending && stream->flushed_token < operation->token))
            continue;
        hash_map_remove(&operation->awaited, MAP_KEY((uintptr_t)stream, 0));
        if (operation->awaited.count == 0)
            stop_awaiting(operation);
    }
}

/* Just after a restart, processes that have not come back yet hold what they emitted meanwhile. */
static bool awaits_reconnects(const struct session *session)
{
    struct daemon *daemon = session->daemon;
    return !daemon->is_shutting_down && daemon_uptime() < RECONNECT_TIME &&
           store_session_report(daemon->store_link.store, &session->handle).has_missing;
}

static void on_time_to_look_again(uv_timer_t *timer)
{
    flush_streams(timer->data);
}

static void flush_streams(struct operation *operation)
{
    struct daemon *daemon = operation->daemon;
    if (awaits_reconnects(operation->session)) {
        uv_timer_start(&operation->timer, on_time_to_look_again, RECONNECT_POLL_MS, 0);
        return;
    }
    operation->token = ++daemon->streams.last_flush_token;
    LIST_FOR_EACH (struct stream, stream, &daemon->streams.live) {
        if (!stream_matches(stream, &operation->session->settings.filter))
            continue;
        operation->process_count++;
        bool is_anothers = operation->dumped_user != ANY_USER &&
                           operation->dumped_user != stream->stored.source.uid;
        if (stream->stored.source.hello->is_mute || (operation->is_awaiting_dumps && is_anothers))
            continue;
        if (operation->is_awaiting_dumps)
            stream->dump_token = operation->token;
        hash_map_put(&operation->awaited, MAP_KEY((uintptr_t)stream, 0));
        stream_request_flush(stream, operation->token);
    }
    if (operation->awaited.count == 0) {
        stop_awaiting(operation);
        return;
    }
    operation->is_awaiting_streams = true;
    uv_update_time(&daemon->loop);
    uv_timer_start(
        &operation->timer, on_flush_timeout,
        operation->is_awaiting_dumps ? DUMP_TIMEOUT_MS : FLUSH_TIMEOUT_MS - operation->spent_ms, 0);
    streams_check_soon(&daemon->streams);
}

/* ---- The operations ---- */

static void on_session_created(struct store_request *request)
{
    struct operation *operation = operation_of(request);
    struct session *session = operation->session;
    if (session_is_recent(session))
        service_note_recent_opened(&operation->daemon->service, request->result, &request->failure);
    if (request->result < 0) {
        close_session(operation);
        return;
    }
    memcpy(session->name, request->name, sizeof session->name);
    session->settings = request->settings;
    log_message("started session %s", session->name);
    session_begin_recording(session);
    flush_streams(operation);
}

static void create_and_join(struct operation *operation)
{
    struct session *session = operation->session;
    ask_store(operation, STORE_CREATE, on_session_created);
    LIST_FOR_EACH (struct stream, stream, &operation->daemon->streams.live) {
        if (stream_matches(stream, &session->settings.filter)) {
            stream_join(stream, &session->handle);
            stream->join_token++;
            stream_request_flush(stream, stream->flush_token);
        }
    }
}

void operation_start(struct session *session, struct connection *requester, bool may_rename)
{
    struct operation *operation =
        operation_new(session->daemon, session, requester, PROFD__COMMAND__START);
    if (!operation) {
        session_free(session);
        return;
    }
    operation->request.clock = host_clock_for_session();
    operation->request.settings = session->settings;
    operation->request.may_rename = may_rename;
    create_and_join(operation);
}

static void on_resumed(struct store_request *request)
{
    struct operation *operation = operation_of(request);
    if (request->result == 0)
        operation->session = session_new(operation->daemon, request->name, &request->settings);
    if (operation->session) {
        create_and_join(operation);
        return;
    }
    writer_free(request->writer);
    sessions_retry_later(&operation->daemon->sessions, request->name,
                         request->result ? request->result : -ENOMEM);
    finish(operation, request);
}

void operation_resume(struct daemon *daemon, const char *name)
{
    struct operation *operation = operation_new(daemon, NULL, NULL, PROFD__COMMAND__START);
    if (!operation)
        return;
    snprintf(operation->request.name, sizeof operation->request.name, "%s", name);
    operation->request.clock = host_clock_for_session();
    ask_store(operation, STORE_RESUME, on_resumed);
}

static void on_stop_time_set(struct store_request *request)
{
    flush_streams(operation_of(request));
}

void operation_stop(struct session *session, struct connection *requester)
{
    struct operation *operation =
        operation_new(session->daemon, session, requester, PROFD__COMMAND__STOP);
    if (!operation || session->phase == SESSION_STOPPING)
        return;
    session->phase = SESSION_STOPPING;
    ask_store(operation, STORE_STOP_AT, on_stop_time_set);
}

static void flush(struct session *session, struct connection *requester, const uid_t *dumped_user,
                  flush_callback *then, void *context)
{
    struct operation *operation =
        operation_new(session->daemon, session, requester, PROFD__COMMAND__FLUSH);
    if (!operation && then)
        then(context, 0, false);
    if (!operation)
        return;
    operation->then = then;
    operation->context = context;
    operation->is_awaiting_dumps = dumped_user;
    operation->dumped_user = dumped_user ? *dumped_user : ANY_USER;
    if (session->phase != SESSION_STOPPING)
        flush_streams(operation);
}

void operation_flush(struct session *session, struct connection *requester, flush_callback *then,
                     void *context)
{
    flush(session, requester, NULL, then, context);
}

void operation_dump_and_flush(struct session *session, struct connection *requester, uid_t user,
                              flush_callback *then, void *context)
{
    flush(session, requester, &user, then, context);
}

void operation_set_paused(struct session *session, struct connection *requester, bool is_paused)
{
    struct operation *operation =
        operation_new(session->daemon, session, requester,
                      is_paused ? PROFD__COMMAND__PAUSE : PROFD__COMMAND__RESUME);
    if (!operation)
        return;
    operation->request.settings.is_paused = session->settings.is_paused = is_paused;
    ask_store(operation, STORE_SET_PAUSED, finish_with_own_outcome);
}

void operation_note_unreachable(struct daemon *daemon, int64_t since)
{
    struct operation *operation = operation_new(daemon, NULL, NULL, PROFD__COMMAND__STATUS);
    if (!operation)
        return;
    operation->request.time = since;
    ask_store(operation, STORE_NOTE_UNREACHABLE, finish_with_own_outcome);
}

void operation_remove(struct connection *requester, const char *name)
{
    struct operation *operation =
        operation_new(requester->daemon, NULL, requester, PROFD__COMMAND__REMOVE);
    if (!operation)
        return;
    snprintf(operation->request.name, sizeof operation->request.name, "%s", name);
    ask_store(operation, STORE_REMOVE, finish_with_own_outcome);
}
