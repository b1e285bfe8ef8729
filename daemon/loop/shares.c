#include "daemon/loop/shares.h"

#include "common/fair_share.h"
#include "daemon/base/job_key.h"

/* A newcomer counts for more than one and less than two, so that equals do not take turns. */
enum {
    HOLDER_WEIGHT = 2,
    NEWCOMER_WEIGHT = 3,
};

struct candidates {
    struct consumer *items;
    size_t count;
    size_t capacity;
};

static void candidates_free(struct candidates *all)
{
    free(all->items);
}

static void add(struct candidates *all, struct consumer consumer, const void *owner)
{
    consumer.id = (int64_t)(intptr_t)owner;
    (void)ARRAY_PUSH(all->items, all->capacity, all->count, consumer);
}

static void *payer_of(struct candidates *all)
{
    consumers_sort(all->items, all->count);
    const struct consumer *payer = consumers_choose_payer(all->items, all->count);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): `add` made it from a pointer */
    return payer ? (void *)(intptr_t)payer->id : NULL;
}

static uint64_t job_of(const struct stream *stream)
{
    const Profd__Process *process = stream ? stream->stored.source.hello->process : NULL;
    return process ? job_key(process->job, process->name) : 0;
}

/* The newest pays, so that those who have been recorded for long stay whole. */
bool shares_make_room_for_connection(struct connection *newcomer, bool among_unprivileged)
{
    CLEANUP(candidates_free) struct candidates all = {0};
    LIST_FOR_EACH (struct connection, other, &newcomer->daemon->connections.all) {
        if (!other->is_closed && (other->is_unprivileged || !among_unprivileged))
            add(&all,
                (struct consumer){{other->peer.uid, job_of(other->stream)},
                                  other == newcomer ? NEWCOMER_WEIGHT : HOLDER_WEIGHT,
                                  -other->accepted},
                other);
    }
    struct connection *payer = payer_of(&all);
    if (!payer || payer == newcomer)
        return false;
    connection_refuse(payer, "the daemon is at its limit of connections, and its job has most");
    return true;
}

bool shares_make_room_for_stream(struct connection *newcomer, const Profd__Process *process)
{
    CLEANUP(candidates_free) struct candidates all = {0};
    add(&all,
        (struct consumer){
            {newcomer->peer.uid, job_key(process->job, process->name)}, NEWCOMER_WEIGHT, INT64_MIN},
        NULL);
    LIST_FOR_EACH (struct stream, other, &newcomer->daemon->streams.live) {
        add(&all,
            (struct consumer){{(uint64_t)other->stored.source.uid, job_of(other)},
                              HOLDER_WEIGHT,
                              -other->stored.source.connected},
            other);
    }
    struct stream *payer = payer_of(&all);
    if (payer)
        stream_evict(payer);
    return payer != NULL;
}

struct connection *shares_choose_partial_frame(const struct connections *connections)
{
    CLEANUP(candidates_free) struct candidates all = {0};
    LIST_FOR_EACH (struct connection, other, &connections->all) {
        if (other->input.counted > 0)
            add(&all,
                (struct consumer){{other->peer.uid, job_of(other->stream)},
                                  (int64_t)other->input.counted,
                                  other->input.last_whole_frame},
                other);
    }
    return payer_of(&all);
}

/* Two scripts that are both called python must not be held back together. */
static uint64_t sender_of(const struct stream *stream)
{
    return stream->stored.source.hello->process->job[0] ? job_of(stream)
                                                        : (uint64_t)stream->stored.source.pid;
}

void shares_hold_back_largest(struct streams *streams)
{
    CLEANUP(candidates_free) struct candidates all = {0};
    LIST_FOR_EACH (struct stream, other, &streams->live) {
        if (!other->backlog.is_held_back && other->backlog.queued_bytes > 0)
            add(&all,
                (struct consumer){{(uint64_t)other->stored.source.uid, sender_of(other)},
                                  (int64_t)other->backlog.queued_bytes},
                other);
    }
    const struct stream *payer = payer_of(&all);
    LIST_FOR_EACH (struct stream, other, &streams->live)
        other->backlog.is_held_back |= payer &&
                                       other->stored.source.uid == payer->stored.source.uid &&
                                       sender_of(other) == sender_of(payer);
}
