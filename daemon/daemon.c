/* The loop's life: starting, housekeeping and shutting down. */
#include "daemon/daemon.h"

#include "common/clock.h"
#include "daemon/claim.h"
#include "daemon/connection.h"
#include "daemon/log.h"
#include "daemon/operation.h"
#include "daemon/saves.h"
#include "daemon/service.h"
#include "daemon/sessions.h"
#include "daemon/signals.h"
#include "daemon/store.h"
#include "daemon/streams.h"

enum {
    HOUSEKEEPING_PERIOD_MS = 1000
};

int64_t daemon_now(const struct daemon *daemon)
{
    return monotonic_now() - daemon->time_namespace_offset;
}

/* An exec closes the socket a moment before or after it unmaps the region. */
static void check_absent(uv_timer_t *timer)
{
    if (streams_check_absent(timer->data) == 0 ||
        uv_timer_get_repeat(timer) > HOUSEKEEPING_PERIOD_MS)
        uv_timer_stop(timer);
    else
        uv_timer_set_repeat(timer, uv_timer_get_repeat(timer) * 2);
}

void daemon_check_absent_soon(struct daemon *daemon)
{
    if (!uv_is_closing((uv_handle_t *)&daemon->absence_check))
        uv_timer_start(&daemon->absence_check, check_absent, 0, 1);
}

static void shut_down(struct daemon *daemon)
{
    if (daemon->is_shutting_down)
        return;
    /* Programs that have already come and gone may still be waiting to be accepted. */
    connections_catch_up(daemon);
    daemon->is_shutting_down = true;
    service_notify("STOPPING=1");
    claims_give_up_socket(daemon);
    saves_call_off(daemon);
    uv_close((uv_handle_t *)&daemon->listener_poll, NULL);
    LIST_FOR_EACH (struct session, session, &daemon->sessions) {
        if (session->phase == SESSION_RECORDING)
            operation_flush(session, NULL);
    }
    daemon_check_shutdown(daemon);
}

/* Those that are recording are left for the next daemon to carry on. */
static bool has_sessions_in_transit(struct daemon *daemon)
{
    LIST_FOR_EACH (struct session, session, &daemon->sessions) {
        if (session->phase != SESSION_RECORDING)
            return true;
    }
    return false;
}

void daemon_check_shutdown(struct daemon *daemon)
{
    if (!daemon->is_shutting_down || has_sessions_in_transit(daemon) ||
        !list_is_empty(&daemon->operations) || !list_is_empty(&daemon->saves) ||
        daemon->is_store_stopping)
        return;
    daemon->is_store_stopping = true;
    uv_close((uv_handle_t *)&daemon->housekeeping, NULL);
    uv_close((uv_handle_t *)&daemon->absence_check, NULL);
    uv_close((uv_handle_t *)&daemon->watchdog, NULL);
    /* Closing the handles restores the signals' usual effect, and the last commit is yet to come.
     */
    signals_block();
    for (size_t index = 0; index < COUNT_OF(daemon->signals); index++)
        uv_close((uv_handle_t *)&daemon->signals[index], NULL);
    LIST_FOR_EACH (struct connection, connection, &daemon->connections)
        connection_close(connection);
    LIST_FOR_EACH (struct stream, stream, &daemon->streams)
        stream_let_go(stream);
    store_stop(daemon->store);
}

static void on_signal(uv_signal_t *handle, int number)
{
    if (number == SIGHUP) {
        service_reload(handle->data);
        return;
    }
    log_message("stopping on signal %d", number);
    shut_down(handle->data);
}

static void keep_house(uv_timer_t *timer)
{
    struct daemon *daemon = timer->data;
    int64_t now = daemon_now(daemon);
    if (!daemon->is_shutting_down)
        claims_keep(daemon);
    connections_keep_house(daemon);
    streams_check_absent(daemon);
    sessions_stop_abandoned(daemon);
    sessions_retry(daemon);
    saves_keep_house(daemon);
    service_tend_recent(daemon);
    if (!list_is_empty(&daemon->sessions) || !list_is_empty(&daemon->streams) ||
        !list_is_empty(&daemon->connections))
        daemon->last_busy = now;
    if (daemon->idle_limit > 0 && now - daemon->last_busy >= daemon->idle_limit &&
        !daemon->is_shutting_down) {
        log_message("stopping, as nothing has used this daemon for a while");
        shut_down(daemon);
    }
}

static void start_handles(struct daemon *daemon)
{
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        uv_signal_init(&daemon->loop, &daemon->signals[index]);
        daemon->signals[index].data = daemon;
        uv_signal_start(&daemon->signals[index], on_signal, signals[index]);
    }
    uv_timer_init(&daemon->loop, &daemon->absence_check);
    daemon->absence_check.data = daemon;
    uv_timer_init(&daemon->loop, &daemon->housekeeping);
    daemon->housekeeping.data = daemon;
    uv_timer_start(&daemon->housekeeping, keep_house, HOUSEKEEPING_PERIOD_MS,
                   HOUSEKEEPING_PERIOD_MS);
    service_start_watchdog(daemon);
    connections_listen(daemon);

    /* main blocked these, so that a stop asked for while starting waits for the handler. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_UNBLOCK, &all, NULL);
}

int daemon_run(struct daemon *daemon, int listener, struct failure *failure)
{
    list_init(&daemon->connections);
    list_init(&daemon->streams);
    list_init(&daemon->ending_streams);
    list_init(&daemon->sessions);
    list_init(&daemon->operations);
    list_init(&daemon->saves);
    procfs_boot_id(daemon->boot_id);
    daemon->time_namespace_offset = procfs_monotonic_offset();
    daemon->started = daemon->last_busy = daemon->claims.reachable_until = daemon_now(daemon);
    daemon->listener = listener;

    int result = uv_loop_init(&daemon->loop);
    if (result == 0)
        result = store_new(daemon, &daemon->store);
    if (result == 0) {
        saves_remove_leftovers(daemon);
        sessions_resume(daemon);
        result = store_start(daemon->store);
    }
    if (result < 0)
        return FAIL(failure, result, "cannot start: %s", uv_strerror(result));
    start_handles(daemon);
    log_message("version " PROFD_RELEASE " listening on %s, with sessions in %s",
                daemon->socket_path, daemon->folder);
    service_tend_recent(daemon);
    service_notify("READY=1");
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    store_free(daemon->store);
    buffer_free(&daemon->unresumed);
    if (uv_loop_close(&daemon->loop) != 0)
        return FAIL(failure, -EBUSY, "a handle was left open; this is a bug in profd");
    log_message("stopped");
    return 0;
}
