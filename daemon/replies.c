#include "daemon/replies.h"

#include "daemon/connection.h"
#include "daemon/lineage.h"
#include "daemon/store.h"

#include <stdarg.h>
#include <unistd.h>

struct process_item {
    Profd__ProcessStatus status;
    Profd__Number numbers[3];
    char name[64];
    char job[256];
};

struct session_item {
    Profd__SessionStatus status;
    Profd__Filter filter;
    struct failure failure;
};

static Profd__Number *copy_number(Profd__Number *copy, const Profd__Number *number)
{
    profd__number__init(copy);
    copy->value = number ? number->value : 0;
    return number ? copy : NULL;
}

void process_list_add(struct process_list *list, const struct stream *stream)
{
    /* A process with two copies of the library has two streams. */
    for (size_t index = 0; index < list->count; index++) {
        if (list->items[index]->pid == stream->source.pid)
            return;
    }
    struct process_item *item =
        ARRAY_RESERVE(list->items, list->capacity, list->count + 1) ? malloc(sizeof *item) : NULL;
    if (!item)
        return;
    const Profd__Process *process = stream->source.hello->process;
    snprintf(item->name, sizeof item->name, "%s", process->name);
    snprintf(item->job, sizeof item->job, "%s", process->job);
    Profd__ProcessStatus *status = &item->status;
    profd__process_status__init(status);
    status->pid = (uint32_t)stream->source.pid;
    status->uid = (uint32_t)stream->source.uid;
    status->name = item->name;
    status->job = item->job;
    status->rank = copy_number(&item->numbers[0], process->rank);
    status->world_size = copy_number(&item->numbers[1], process->world_size);
    status->attempt = copy_number(&item->numbers[2], process->attempt);
    status->is_recording = stream->session_count > 0;
    list->items[list->count++] = status;
}

void process_list_free(struct process_list *list)
{
    for (size_t index = 0; index < list->count; index++)
        free(list->items[index]);
    free(list->items);
}

void reply_send(struct connection *connection, Profd__Reply *reply)
{
    Profd__FromDaemon message = PROFD__FROM_DAEMON__INIT;
    message.message_case = PROFD__FROM_DAEMON__MESSAGE_REPLY;
    message.reply = reply;
    connection_send(connection, &message);
}

void reply_failure(struct connection *connection, Profd__Outcome outcome, const char *format, ...)
{
    struct failure failure;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure.message, sizeof failure.message, format, arguments);
    va_end(arguments);
    Profd__Reply reply = PROFD__REPLY__INIT;
    reply.outcome = outcome;
    reply.error = failure.message;
    reply_send(connection, &reply);
}

static void describe_session(struct session *session, struct session_item *item)
{
    struct daemon *daemon = session->daemon;
    struct session_filter *filter = &session->settings.filter;
    profd__filter__init(&item->filter);
    item->filter.pid = (uint32_t)filter->pid;
    item->filter.job = filter->job;
    item->filter.run_token = filter->run_token;

    struct writer_totals totals = store_session_totals(daemon->store, session, &item->failure);
    Profd__SessionStatus *status = &item->status;
    profd__session_status__init(status);
    status->name = session->name;
    status->is_paused = session->settings.is_paused;
    status->age = (uint64_t)(daemon_now(daemon) - session->settings.start);
    status->filter = &item->filter;
    status->events = totals.events;
    status->lost = totals.lost;
    status->error = item->failure.message;
    status->process_count = (uint32_t)lineage_count_matches(daemon, filter);
}

void reply_status(struct connection *connection)
{
    struct daemon *daemon = connection->daemon;
    Profd__Status status = PROFD__STATUS__INIT;
    status.pid = (uint32_t)getpid();
    status.folder = (char *)daemon->folder;
    status.uptime = (uint64_t)(daemon_now(daemon) - daemon->started);

    struct session_item sessions[MAX_SESSIONS];
    Profd__SessionStatus *session_pointers[MAX_SESSIONS];
    status.sessions = session_pointers;
    LIST_FOR_EACH (struct session, session, &daemon->sessions) {
        if (session->phase == SESSION_OPENING || status.n_sessions == MAX_SESSIONS)
            continue;
        describe_session(session, &sessions[status.n_sessions]);
        session_pointers[status.n_sessions] = &sessions[status.n_sessions].status;
        status.n_sessions++;
    }

    CLEANUP(process_list_free) struct process_list processes = {0};
    LIST_FOR_EACH (struct stream, stream, &daemon->streams)
        process_list_add(&processes, stream);
    status.processes = processes.items;
    status.n_processes = processes.count;

    Profd__RefusalStatus refusals[KEPT_REFUSALS];
    Profd__RefusalStatus *refusal_pointers[KEPT_REFUSALS];
    status.refusals = refusal_pointers;
    status.n_refusals = MIN(daemon->refusal_count, KEPT_REFUSALS);
    for (size_t index = 0; index < status.n_refusals; index++) {
        struct refusal *kept =
            &daemon->refusals[(daemon->refusal_count - 1 - index) % KEPT_REFUSALS];
        profd__refusal_status__init(&refusals[index]);
        refusals[index].age = (uint64_t)(daemon_now(daemon) - kept->time);
        refusals[index].reason = kept->reason.message;
        refusal_pointers[index] = &refusals[index];
    }

    Profd__Reply reply = PROFD__REPLY__INIT;
    reply.status = &status;
    reply_send(connection, &reply);
}
