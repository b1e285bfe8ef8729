#include "daemon/loop/replies.h"

#include "common/job_id.h"
#include "common/utf8.h"

#include <stdarg.h>

struct process_item {
    Profd__ProcessStatus status;
    Profd__Number numbers[3];
    char name[64];
    char job[SHOWN_JOB_SIZE];
    struct gpu_collector gpu;
};

static Profd__Number *copy_number(Profd__Number *copy, const Profd__Number *number)
{
    profd__number__init(copy);
    copy->value = number ? number->value : 0;
    return number ? copy : NULL;
}

void process_list_add(struct process_list *list, const struct stream *stream)
{
    uint64_t rate = stream->session_count > 0 ? LOAD_RELAXED(stream->stored.stats.rate) : 0;
    /* A process with two copies of the library has two streams. */
    for (size_t index = 0; index < list->count && stream->stored.source.pid > 0; index++) {
        if (list->items[index]->pid == stream->stored.source.pid) {
            list->items[index]->rate += rate;
            list->items[index]->lost += LOAD_RELAXED(stream->stored.stats.lost);
            return;
        }
    }
    struct process_item *item =
        ARRAY_RESERVE(list->items, list->capacity, list->count + 1) ? malloc(sizeof *item) : NULL;
    if (!item)
        return;
    const Profd__Process *process = stream->stored.source.hello->process;
    /* Repaired before they are cut, so that a list of all processes still fits in a frame. */
    utf8_copy_repaired(item->name, sizeof item->name, text_of(process->name));
    utf8_copy_repaired(item->job, sizeof item->job, text_of(process->job));
    Profd__ProcessStatus *status = &item->status;
    profd__process_status__init(status);
    status->pid = (uint32_t)stream->stored.source.pid;
    status->uid = (uint32_t)stream->stored.source.uid;
    status->name = item->name;
    status->job = item->job;
    status->rank = copy_number(&item->numbers[0], process->rank);
    status->world_size = copy_number(&item->numbers[1], process->world_size);
    status->attempt = copy_number(&item->numbers[2], process->attempt);
    status->is_recording = stream->session_count > 0;
    item->gpu = store_gpu_collector(stream->daemon->store_link.store, &stream->stored);
    status->gpu = (char *)(item->gpu.state && status->is_recording ? item->gpu.state : "");
    status->gpu_detail = status->gpu[0] ? item->gpu.detail : "";
    status->rate = rate;
    status->lost = LOAD_RELAXED(stream->stored.stats.lost);
    status->lag = stream_lag(stream);
    list->items[list->count++] = status;
}

void process_list_free(struct process_list *list)
{
    for (size_t index = 0; index < list->count; index++)
        free(list->items[index]);
    free(list->items);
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
    CONNECTION_SEND(connection, REPLY, .reply = &reply);
}
