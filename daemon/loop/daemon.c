/* The loop's life: starting, housekeeping and shutting down. */
#include "daemon/loop/daemon.h"

#include "daemon/base/log.h"
#include "daemon/base/threads.h"
#include "daemon/host/host_clock.h"
#include "daemon/loop/operation.h"
#include "daemon/loop/saves.h"

#include <systemd/sd-daemon.h>

enum {
    HOUSEKEEPING_PERIOD_MS = 1000
};

static void shut_down(struct daemon *daemon)
{
    if (daemon->is_shutting_down)
        return;
    /* Programs that have already come and gone may still be waiting to be accepted. */
    connections_catch_up(daemon);
    daemon->is_shutting_down = true;
    sd_notify(false, "STOPPING=1");
    paths_remove_socket(&daemon->paths);
    saves_cancel(daemon);
    uv_close((uv_handle_t *)&daemon->connections.listener_poll, NULL);
    LIST_FOR_EACH (struct session, session, &daemon->sessions.all) {
        if (session->phase == SESSION_RECORDING)
            operation_flush(session, NULL, NULL, NULL);
    }
    daemon_check_shutdown(daemon);
}

/* Those that are recording are left for the next daemon to carry on. */
static bool has_sessions_in_transit(const struct sessions *sessions)
{
    LIST_FOR_EACH (struct session, session, &sessions->all) {
        if (session->phase != SESSION_RECORDING)
            return true;
    }
    return false;
}

void daemon_check_shutdown(struct daemon *daemon)
{
    if (!daemon->is_shutting_down || has_sessions_in_transit(&daemon->sessions) ||
        !list_is_empty(&daemon->operations) || !list_is_empty(&daemon->saves) ||
        daemon->store_link.is_stopping)
        return;
    daemon->store_link.is_stopping = true;
    uv_close((uv_handle_t *)&daemon->housekeeping, NULL);
    uv_close((uv_handle_t *)&daemon->streams.disconnected_check, NULL);
    uv_close((uv_handle_t *)&daemon->service.watchdog, NULL);
    /* Closing the handles restores the signals' usual effect, before the last commit is made. */
    signals_block();
    for (size_t index = 0; index < COUNT_OF(daemon->signals); index++)
        uv_close((uv_handle_t *)&daemon->signals[index], NULL);
    LIST_FOR_EACH (struct connection, connection, &daemon->connections.all)
        connection_close(connection);
    LIST_FOR_EACH (struct stream, stream, &daemon->streams.live)
        stream_let_go(stream);
    store_submit(daemon->store_link.store, &daemon->store_link.quit, TASK_QUIT, true);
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

static void do_housekeeping(uv_timer_t *timer)
{
    struct daemon *daemon = timer->data;
    int64_t now = host_now();
    if (!daemon->is_shutting_down)
        paths_repair(daemon);
    connections_housekeeping(daemon);
    streams_check_disconnected(&daemon->streams);
    sessions_stop_abandoned(daemon);
    sessions_retry(daemon);
    saves_housekeeping(daemon);
    service_update_recent(daemon);
    if (!list_is_empty(&daemon->sessions.all) || !list_is_empty(&daemon->streams.live) ||
        !list_is_empty(&daemon->connections.all))
        daemon->last_busy = now;
    if (daemon->idle_limit > 0 && now - daemon->last_busy >= daemon->idle_limit &&
        !daemon->is_shutting_down) {
        log_message("stopping, as nothing has used this daemon for a while");
        shut_down(daemon);
    }
}

static void start_handles(struct daemon *daemon, int listener)
{
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        uv_signal_init(&daemon->loop, &daemon->signals[index]);
        daemon->signals[index].data = daemon;
        uv_signal_start(&daemon->signals[index], on_signal, signals[index]);
    }
    uv_timer_init(&daemon->loop, &daemon->streams.disconnected_check);
    daemon->streams.disconnected_check.data = &daemon->streams;
    uv_timer_init(&daemon->loop, &daemon->housekeeping);
    daemon->housekeeping.data = daemon;
    uv_timer_start(&daemon->housekeeping, do_housekeeping, HOUSEKEEPING_PERIOD_MS,
                   HOUSEKEEPING_PERIOD_MS);
    service_start_watchdog(&daemon->service, &daemon->loop);
    connections_listen(daemon, listener);

    /* main blocked these, so that a stop asked for while starting waits for the handler. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_UNBLOCK, &all, NULL);
}

int daemon_run(struct daemon *daemon, int listener, struct failure *failure)
{
    list_init(&daemon->connections.all);
    list_init(&daemon->streams.live);
    list_init(&daemon->streams.ending);
    list_init(&daemon->sessions.all);
    list_init(&daemon->operations);
    list_init(&daemon->saves);
    host_clock_start();
    daemon->last_busy = daemon->paths.reachable_until = host_now();

    int result = uv_loop_init(&daemon->loop);
    if (result == 0)
        result = store_link_open(daemon);
    if (result == 0) {
        saves_remove_leftovers(daemon->paths.folder);
        sessions_resume(daemon);
        result = store_start(daemon->store_link.store);
    }
    if (result < 0)
        return FAIL(failure, result, "cannot start: %s", uv_strerror(result));
    start_handles(daemon, listener);
    log_message("version " PROFD_RELEASE " listening on %s, with sessions in %s",
                daemon->paths.socket, daemon->paths.folder);
    service_update_recent(daemon);
    sd_notify(false, "READY=1");
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    store_free(daemon->store_link.store);
    buffer_free(&daemon->sessions.unresumed);
    buffer_free(&daemon->connections.spare_input);
    if (uv_loop_close(&daemon->loop) != 0)
        return FAIL(failure, -EBUSY, "a handle was left open; this is a bug in profd");
    log_message("stopped");
    return 0;
}
