#include "daemon/service.h"

#include "daemon/access.h"
#include "daemon/log.h"
#include "daemon/operation.h"
#include "daemon/replies.h"
#include "daemon/sessions.h"
#include "daemon/store.h"
#include "daemon/streams.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#define RECENT_RETRY_PERIOD (5 * SECOND)

/* A daemon that is no service records only what it is asked to, and so needs no budget. */
static struct config plain_config(void)
{
    struct config config = config_defaults();
    config.recent.is_enabled = false;
    config.disk.max_size = 0;
    return config;
}

int service_read_config(struct daemon *daemon, struct failure *failure)
{
    if (!daemon->config_path) {
        daemon->config = plain_config();
        return 0;
    }
    int result = config_read(daemon->config_path, &daemon->config, failure);
    if (result != -ENOENT || !daemon->is_config_optional)
        return result;
    daemon->config = config_defaults();
    return 0;
}

void service_reload(struct daemon *daemon)
{
    if (!daemon->config_path || daemon->is_shutting_down) {
        log_message("ignoring SIGHUP, as there is no configuration to read");
        return;
    }
    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, monotonic_now() / MICROSECOND);
    if (service_read_config(daemon, &daemon->config_error) < 0) {
        log_message("%s; the running configuration stays in force", daemon->config_error.message);
        service_notify("READY=1\nSTATUS=The configuration was refused; see profctl status");
        return;
    }
    daemon->config_error.message[0] = '\0';
    access_take_up_group(daemon);
    store_refresh(daemon->store);
    daemon->recent.next_attempt = 0;
    service_tend_recent(daemon);
    log_message("reloaded %s", daemon->config_path);
    service_notify("READY=1\nSTATUS=");
}

/* ---- The service manager ---- */

void service_notify(const char *state)
{
    sd_notify(false, state);
}

/* It shows that the loop is alive. A stuck disk stops only the store, and a restart would not
 * help with that. */
static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    service_notify("WATCHDOG=1");
}

void service_start_watchdog(struct daemon *daemon)
{
    uv_timer_init(&daemon->loop, &daemon->watchdog);
    uint64_t microseconds = 0;
    if (sd_watchdog_enabled(false, &microseconds) <= 0)
        return;
    uint64_t period = MAX(microseconds / 3 / 1000, 1);
    uv_timer_start(&daemon->watchdog, on_watchdog, period, period);
}

/* ---- recent ---- */

struct session_settings service_recent_settings(const struct daemon *daemon)
{
    const struct config *config = &daemon->config;
    return (struct session_settings){
        .retention = {true, config->recent.keep, config->recent.max_size, config->recent.outline},
        .start = daemon_now(daemon),
        .stop = WRITER_NEVER,
        .wants_gpu = config->recent.wants_gpu,
    };
}

static struct session *recent_in_any_phase(struct daemon *daemon)
{
    LIST_FOR_EACH (struct session, session, &daemon->sessions) {
        if (session_is_recent(session))
            return session;
    }
    return NULL;
}

void service_start_recent(struct daemon *daemon, struct connection *requester)
{
    bool is_taken = daemon->is_shutting_down || recent_in_any_phase(daemon);
    struct session_settings settings = service_recent_settings(daemon);
    struct session *session = is_taken ? NULL : session_new(daemon, SESSION_RECENT, &settings);
    if (session) {
        daemon->recent.was_stopped = false;
        operation_start(session, requester, false);
    } else if (requester) {
        reply_failure(requester, PROFD__OUTCOME__FAILED, "%s",
                      is_taken ? "the service is already recording '" SESSION_RECENT
                                 "'; choose another name for a session of your own"
                               : "the daemon is out of memory");
    }
}

static void set_wants_gpu(struct session *recent, bool wants_gpu)
{
    if (recent->settings.wants_gpu == wants_gpu)
        return;
    recent->settings.wants_gpu = wants_gpu;
    LIST_FOR_EACH (struct stream, stream, &recent->daemon->streams)
        stream_request_flush(stream, stream->flush_token);
}

void service_tend_recent(struct daemon *daemon)
{
    struct session *recent = recent_in_any_phase(daemon);
    if (recent)
        set_wants_gpu(recent, daemon->config.recent.wants_gpu);
    if (!daemon->config.recent.is_enabled) {
        daemon->recent.was_stopped = false;
        daemon->recent.problem.message[0] = '\0';
        if (recent && recent->phase == SESSION_RECORDING)
            operation_stop(recent, NULL);
    } else if (!daemon->recent.was_stopped && daemon_now(daemon) >= daemon->recent.next_attempt) {
        service_start_recent(daemon, NULL);
    }
}

void service_note_recent_opened(struct daemon *daemon, int result, const struct failure *failure)
{
    struct failure *problem = &daemon->recent.problem;
    if (result < 0 && strcmp(problem->message, failure->message) != 0)
        log_message("%s; trying again every few seconds", failure->message);
    failure_describe(problem, "%s", result < 0 ? failure->message : "");
    daemon->recent.next_attempt = result < 0 ? daemon_now(daemon) + RECENT_RETRY_PERIOD : 0;
}
