/* The answer to STATUS. An unprivileged user sees only their processes, triggers and refusals. */
#include "daemon/host/host_clock.h"
#include "daemon/host/nvml.h"
#include "daemon/loop/replies.h"

#include <unistd.h>

/* The newest so many keep a reply well within a frame. */
enum {
    MAX_TRIGGERED_SHOWN = 1024
};

struct session_item {
    Profd__SessionStatus status;
    Profd__Filter filter;
    Profd__Retention retention;
    struct session_report report;
};

struct parts {
    Profd__Status status;
    Profd__DiskStatus disk;
    struct failure gpu_driver;
    struct session_item sessions[MAX_SESSIONS];
    Profd__SessionStatus *session_pointers[MAX_SESSIONS];
    Profd__RefusalStatus refusals[KEPT_REFUSALS];
    Profd__RefusalStatus *refusal_pointers[KEPT_REFUSALS];
    Profd__TriggeredSession triggered[MAX_TRIGGERED_SHOWN];
    Profd__TriggeredSession *triggered_pointers[MAX_TRIGGERED_SHOWN];
};

static bool may_see(const struct connection *viewer, int64_t uid)
{
    return !viewer->is_unprivileged || viewer->peer.uid == uid;
}

static void add_streams(const struct connection *viewer, const struct session *session,
                        const struct list *streams, Profd__SessionStatus *status)
{
    LIST_FOR_EACH (struct stream, stream, streams) {
        if (!may_see(viewer, stream->stored.source.uid) ||
            !stream_matches(stream, &session->settings.filter))
            continue;
        uint64_t lag = stream_lag(stream);
        status->process_count += !stream->is_ending;
        status->rate += stream->is_ending ? 0 : LOAD_RELAXED(stream->stored.stats.rate);
        status->lag = MAX(status->lag, lag);
    }
}

static void describe_session(const struct connection *viewer, struct session *session,
                             struct session_item *item)
{
    struct session_filter *filter = &session->settings.filter;
    profd__filter__init(&item->filter);
    item->filter.pid = (uint32_t)filter->pid;
    item->filter.job = filter->job;
    item->filter.run_token = filter->run_token;

    item->report = store_session_report(session->daemon->store_link.store, &session->handle);
    const struct writer_status *writer = &item->report.writer;
    profd__retention__init(&item->retention);
    item->retention.keep = (uint64_t)writer->retention.keep;
    item->retention.max_size = (uint64_t)writer->retention.max_size;
    item->retention.outline = (uint64_t)writer->retention.outline;

    int64_t now = host_now();
    Profd__SessionStatus *status = &item->status;
    profd__session_status__init(status);
    status->name = session->name;
    status->is_paused = session->settings.is_paused;
    status->age = (uint64_t)(now - session->settings.start);
    status->filter = &item->filter;
    status->events = viewer->is_unprivileged ? 0 : writer->totals.events;
    status->lost = viewer->is_unprivileged ? 0 : writer->totals.lost;
    status->error = item->report.problem.message;
    status->retention = writer->retention.is_rolling ? &item->retention : NULL;
    status->size = (uint64_t)item->report.size;
    status->detail_reach = (uint64_t)MAX(now - writer->detail_from, 0);
    status->history_reach = (uint64_t)MAX(now - writer->history_from, 0);
    status->outline_reach = (uint64_t)MAX(now - writer->outline_from, 0);
    status->new_file_cause = (char *)rewrite_cause_text(writer->rewrite.last_cause);
    status->new_file_age = (uint64_t)(monotonic_now() - writer->rewrite.last_time);
    add_streams(viewer, session, &session->daemon->streams.live, status);
    add_streams(viewer, session, &session->daemon->streams.ending, status);
}

static void add_sessions(const struct connection *viewer, struct parts *parts)
{
    Profd__Status *status = &parts->status;
    status->sessions = parts->session_pointers;
    LIST_FOR_EACH (struct session, session, &viewer->daemon->sessions.all) {
        if (session->phase == SESSION_OPENING || status->n_sessions == MAX_SESSIONS ||
            (viewer->is_unprivileged && !session_is_recent(session)))
            continue;
        struct session_item *item = &parts->sessions[status->n_sessions];
        describe_session(viewer, session, item);
        status->sessions[status->n_sessions++] = &item->status;
    }
}

static void add_refusals(const struct connection *viewer, struct parts *parts)
{
    struct daemon *daemon = viewer->daemon;
    Profd__Status *status = &parts->status;
    status->refusals = parts->refusal_pointers;
    for (size_t back = 1; back <= MIN(daemon->connections.refusal_count, KEPT_REFUSALS); back++) {
        struct refusal *kept =
            &daemon->connections
                 .refusals[(daemon->connections.refusal_count - back) % KEPT_REFUSALS];
        if (kept->uid != EVERY_USER && !may_see(viewer, kept->uid))
            continue;
        Profd__RefusalStatus *refusal = &parts->refusals[status->n_refusals];
        profd__refusal_status__init(refusal);
        refusal->age = (uint64_t)(host_now() - kept->time);
        refusal->reason = kept->reason.message;
        status->refusals[status->n_refusals++] = refusal;
    }
    status->refusal_count =
        viewer->is_unprivileged ? status->n_refusals : daemon->connections.refusal_count;
}

/* Newest first. */
static void add_triggered(const struct connection *viewer, struct parts *parts,
                          struct triggered_session *sessions, size_t count)
{
    Profd__Status *status = &parts->status;
    status->triggered = parts->triggered_pointers;
    while (count-- > 0 && status->n_triggered < MAX_TRIGGERED_SHOWN) {
        struct trigger *trigger = &sessions[count].trigger;
        if (!may_see(viewer, trigger->uid))
            continue;
        Profd__TriggeredSession *shown = &parts->triggered[status->n_triggered];
        profd__triggered_session__init(shown);
        shown->name = sessions[count].name;
        shown->kind = trigger->kind;
        shown->detail = trigger->detail;
        shown->uid = trigger->uid;
        shown->pid = (uint32_t)trigger->pid;
        shown->process_name = trigger->process_name;
        shown->job = trigger->job;
        shown->ts = trigger->ts;
        status->triggered[status->n_triggered++] = shown;
    }
}

static void describe_daemon(const struct connection *viewer, struct parts *parts)
{
    struct daemon *daemon = viewer->daemon;
    struct store_report report = store_report(daemon->store_link.store);
    profd__disk_status__init(&parts->disk);
    parts->disk.used = (uint64_t)report.disk.used;
    parts->disk.max_size = (uint64_t)report.disk.max_size;
    parts->disk.free = (uint64_t)report.disk.free;
    parts->disk.min_free = (uint64_t)report.disk.min_free;

    Profd__Status *status = &parts->status;
    profd__status__init(status);
    status->pid = (uint32_t)getpid();
    status->folder = (char *)daemon->paths.folder;
    status->exact_folder = bytes_of_text(text_of(daemon->paths.folder));
    status->uptime = (uint64_t)(daemon_uptime());
    status->is_guest = viewer->is_unprivileged;
    status->disk = &parts->disk;
    status->triggers_held_back = viewer->is_unprivileged ? 0 : report.triggers_held_back;
    status->triggers_lost = viewer->is_unprivileged ? 0 : report.triggers_lost;
    status->config_path = (char *)(daemon->service.config_path ? daemon->service.config_path : "");
    status->config_error = viewer->is_unprivileged ? "" : daemon->service.config_error.message;
    status->connections = (uint32_t)daemon->connections.count;
    status->queued_bytes = daemon->store_link.queued_bytes;
    status->group = daemon->paths.is_shared ? daemon->service.config.group : "";
    nvml_problem(&parts->gpu_driver);
    status->gpu_driver = parts->gpu_driver.message;
    status->recent_error = daemon->service.recent.was_stopped
                               ? "it was stopped; `profctl start recent` starts it again"
                               : daemon->service.recent.problem.message;
}

void reply_status(struct connection *connection)
{
    AUTO_FREE struct parts *parts = malloc(sizeof *parts);
    if (!parts) {
        reply_failure(connection, PROFD__OUTCOME__FAILED, "the daemon is out of memory");
        return;
    }
    describe_daemon(connection, parts);
    add_sessions(connection, parts);
    add_refusals(connection, parts);
    size_t count = 0;
    AUTO_FREE struct triggered_session *triggered =
        store_triggered_sessions(connection->daemon->store_link.store, &count);
    add_triggered(connection, parts, triggered, count);

    CLEANUP(process_list_free) struct process_list processes = {0};
    LIST_FOR_EACH (struct stream, stream, &connection->daemon->streams.live) {
        if (may_see(connection, stream->stored.source.uid))
            process_list_add(&processes, stream);
    }
    parts->status.processes = processes.items;
    parts->status.n_processes = processes.count;

    Profd__Reply reply = PROFD__REPLY__INIT;
    reply.status = &parts->status;
    CONNECTION_SEND(connection, REPLY, .reply = &reply);
}
