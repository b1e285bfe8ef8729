#include "daemon/loop/sessions.h"

#include "daemon/base/log.h"
#include "daemon/host/exit_status.h"
#include "daemon/host/host_clock.h"
#include "daemon/loop/operation.h"
#include "daemon/store/session_files.h"

#include <sys/stat.h>

struct short_text session_name_stamp(void)
{
    time_t now = time(NULL);
    struct tm fields;
    struct short_text stamp;
    strftime(stamp.text, sizeof stamp.text, "%Y%m%d-%H%M%S", localtime_r(&now, &fields));
    return stamp;
}

struct session *sessions_find(const struct sessions *sessions, const char *name)
{
    LIST_FOR_EACH (struct session, session, &sessions->all) {
        if (session->phase != SESSION_OPENING && strcmp(session->name, name) == 0)
            return session;
    }
    return NULL;
}

struct session *session_new(struct daemon *daemon, const char *name,
                            const struct session_settings *settings)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    session->daemon = daemon;
    session->settings = *settings;
    snprintf(session->name, sizeof session->name, "%s", name);
    uv_timer_init(&daemon->loop, &session->deadline);
    session->deadline.data = session;
    list_append(&daemon->sessions.all, &session->link);
    return session;
}

static void on_deadline(uv_timer_t *timer)
{
    struct session *session = timer->data;
    int64_t left = session->settings.stop - host_now();
    if (left > 0)
        uv_timer_start(timer, on_deadline, (uint64_t)(left / MILLISECOND + 1), 0);
    else if (session->phase == SESSION_RECORDING && !session->daemon->is_shutting_down)
        operation_stop(session, NULL);
}

void session_begin_recording(struct session *session)
{
    session->phase = SESSION_RECORDING;
    if (session->settings.stop != WRITER_NEVER)
        uv_timer_start(&session->deadline, on_deadline, 0, 0);
}

void session_close_to_streams(struct session *session)
{
    session->is_closed_to_streams = true;
    LIST_FOR_EACH (struct stream, stream, &session->daemon->streams.live) {
        if (stream_matches(stream, &session->settings.filter))
            stream_leave(stream);
    }
}

void sessions_stop_abandoned(struct daemon *daemon)
{
    LIST_FOR_EACH (struct session, session, &daemon->sessions.all) {
        const struct session_filter *filter = &session->settings.filter;
        if (session->phase == SESSION_RECORDING && filter->run_token[0] &&
            !streams_have_match(&daemon->streams, filter) &&
            process_has_exited(filter_process(filter), -1))
            operation_stop(session, NULL);
    }
}

void session_free(struct session *session)
{
    list_remove(&session->link);
    uv_close((uv_handle_t *)&session->deadline, daemon_free_owner);
}

void sessions_retry_later(struct sessions *sessions, const char *name, int error)
{
    if (error == -ENOSPC || error == -EIO || error == -EBUSY || error == -ENOMEM ||
        error == -EDEADLK)
        buffer_append(&sessions->unresumed, name, strlen(name) + 1);
}

void sessions_retry(struct daemon *daemon)
{
    struct buffer *names = &daemon->sessions.unresumed;
    for (size_t at = 0; at < names->size && !daemon->is_shutting_down;
         at += strlen(names->data + at) + 1)
        operation_resume(daemon, names->data + at);
    buffer_free(names);
}

static void adopt(struct daemon *daemon, const char *name, const struct session_settings *settings,
                  struct writer *writer)
{
    struct session *session = session_new(daemon, name, settings);
    if (!session) {
        writer_free(writer);
        return;
    }
    store_add_session(daemon->store_link.store, &session->handle, name, settings, writer);
    session_begin_recording(session);
}

static void resume(struct daemon *daemon, const char *name)
{
    AUTO_BUFFER storage = {0};
    const char *path = session_path(&storage, daemon->paths.folder, name);
    struct session_clock clock = host_clock_for_session();
    struct session_settings settings;
    struct writer *writer = NULL;
    struct failure failure;
    int result = writer_resume(path, &clock, false, &settings, &writer, &failure);
    if (result < 0 && result != -EALREADY)
        log_message("cannot resume %s: %s", path, failure.message);
    if (result < 0) {
        sessions_retry_later(&daemon->sessions, name, result);
        return;
    }
    adopt(daemon, name, &settings, writer);
    log_message("resumed session %s", name);
}

static int64_t age_of_socket(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return 0;
    int64_t made = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
    return CLAMP(clock_read(CLOCK_REALTIME) - made, 0, host_now() - daemon_uptime());
}

static void open_recent(struct daemon *daemon)
{
    struct session_clock clock = host_clock_for_session();
    struct session_settings settings = service_recent_settings(&daemon->service);
    struct writer *writer = NULL;
    struct failure failure;
    /* Processes have been sending to the service manager's socket since it was made. */
    if (daemon->paths.is_activated)
        recent_file_create_earlier(daemon->paths.folder, clock, settings,
                                   age_of_socket(daemon->paths.socket));
    int result = recent_file_open(daemon->paths.folder, &clock, &settings, &writer, &failure);
    service_note_recent_opened(&daemon->service, result, &failure);
    if (result == 0)
        adopt(daemon, SESSION_RECENT, &settings, writer);
}

void sessions_resume(struct daemon *daemon)
{
    bool wants_recent = daemon->service.config.recent.is_enabled;
    AUTO_BUFFER names = {0};
    session_list(daemon->paths.folder, &names);
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) {
        if (!wants_recent || strcmp(names.data + at, SESSION_RECENT) != 0)
            resume(daemon, names.data + at);
    }
    if (wants_recent)
        open_recent(daemon);
}
