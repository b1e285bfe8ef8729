/* The store thread's own rhythm: commits, and what is done between them. */
#include "daemon/jobs.h"

#include "daemon/log.h"

#define RETRY_PERIOD (500 * MILLISECOND)
#define TICK_PERIOD SECOND
#define IDLE_TICK_PERIOD (10 * SECOND)
#define SCAN_PERIOD (5 * SECOND)

/* Upkeep and batches take turns of about this long. */
#define UPKEEP_TURN (20 * MILLISECOND)

void store_schedule_commit(struct store *store, int64_t delay)
{
    int64_t deadline = monotonic_now() + delay;
    if (store->commit_deadline == 0 || deadline < store->commit_deadline)
        store->commit_deadline = deadline;
}

/* ---- Committing ---- */

/* A process that several sessions record has lost what the worst of them has. */
static void publish_losses(struct store *store)
{
    size_t position = 0;
    for (struct stream *stream; (stream = store_next_stream(&store->streams, &position));) {
        uint64_t most = 0;
        for (struct open_session *open = store->sessions; open; open = open->next) {
            uint64_t lost = writer_lost_of(open->writer, &stream->source);
            most = MAX(most, lost);
        }
        STORE_RELAXED(stream->shown.lost, most);
    }
}

void store_publish(struct store *store, struct open_session *open)
{
    struct session_report report = {writer_status(open->writer), MAX(open->size, 0), {""}};
    const struct rewrite_status *rewrite = &report.writer.rewrite;
    if (rewrite->count != open->rewrites)
        log_limited("session %s: %s, so it carries on in a new file", open->name,
                    rewrite_cause_text(rewrite->last_cause));
    open->rewrites = rewrite->count;
    if (!open->session)
        return;
    if (report.writer.totals.lost > 0)
        publish_losses(store);
    report.has_absent = writer_has_absent(open->writer);
    if (open->error < 0)
        report.problem = open->failure;
    else if (rewrite->failure.message[0])
        failure_describe(&report.problem, "%s, and it cannot carry on in a new file: %s",
                         rewrite_cause_text(rewrite->cause), rewrite->failure.message);
    uv_mutex_lock(&store->lock);
    open->session->report = report;
    uv_mutex_unlock(&store->lock);
}

static void note_outcome(struct store *store, struct open_session *open, int result)
{
    if (result < 0 && open->error == 0)
        log_limited("cannot write session %s: %s; its events count as lost until that mends",
                    open->name, open->failure.message);
    if (result == 0 && open->error < 0)
        log_limited("session %s is being written again", open->name);
    if (result < 0 && open->error == 0)
        writer_note_loss(open->writer);
    open->error = result;
    open->must_start_afresh |= result == -EBADMSG && open == store_find_recent(store);
    store->write_failed |= result < 0;
    if (result < 0)
        store_schedule_commit(store, RETRY_PERIOD);
    store_publish(store, open);
}

static void sample_wall_clock(const struct store *store, struct open_session *open)
{
    int64_t before = daemon_now(store->daemon);
    int64_t wall_time = clock_read(CLOCK_REALTIME);
    if (daemon_now(store->daemon) - before < 100 * MICROSECOND)
        writer_sample_wall_clock(open->writer, before, wall_time);
}

void store_commit(struct store *store, struct open_session *open)
{
    if (!writer_has_uncommitted(open->writer))
        return;
    sample_wall_clock(store, open);
    note_outcome(store, open, writer_commit(open->writer, &open->failure));
}

int store_try_to_finish(struct store *store, struct open_session *open, struct failure *failure)
{
    int result = writer_finish(open->writer, &open->failure);
    if (result < 0 && store_start_afresh_if_needed(store, open))
        result = writer_finish(open->writer, &open->failure);
    *failure = open->failure;
    note_outcome(store, open, result == -EAGAIN ? 0 : result);
    if (result == 0)
        store_forget(store, open);
    else
        store_schedule_commit(store, RETRY_PERIOD);
    return result == -EAGAIN ? 0 : result;
}

static void acknowledge_all(struct store *store)
{
    for (struct stream *stream; (stream = store->unacknowledged);) {
        store->unacknowledged = stream->store.next_unacknowledged;
        struct acknowledge_job *job = malloc(sizeof *job);
        if (job) {
            *job = (struct acknowledge_job){
                {NULL, JOB_ACKNOWLEDGE}, stream, stream->store.unacknowledged, store->write_failed};
            store_return(store, &job->job);
        }
        stream->store.unacknowledged = 0;
    }
    store->write_failed = false;
}

void store_commit_all(struct store *store)
{
    bool has_taken_much = store->uncommitted_bytes > 64 * KIB;
    store->commit_deadline = 0;
    store->uncommitted_bytes = 0;
    store->is_urgent = false;
    disk_enforce(store);
    struct failure failure;
    for (struct open_session *open = store->sessions, *next = NULL; open; open = next) {
        next = open->next;
        if (open->session)
            store_commit(store, open);
        else
            store_try_to_finish(store, open, &failure);
    }
    acknowledge_all(store);
    /* While events flow, the next batches need not wake the thread. */
    if (has_taken_much)
        store_schedule_commit(store, COMMIT_PERIOD);
    bool has_more = false;
    for (struct open_session *open = store->sessions; open; open = open->next) {
        has_more |= open->session && writer_upkeep(open->writer, UPKEEP_TURN);
        store_start_afresh_if_needed(store, open);
        store_publish(store, open);
    }
    if (has_more)
        store_schedule_commit(store, UPKEEP_TURN);
}

void store_quit(struct store *store)
{
    ends_close_all(store);
    store_commit_all(store);
    while (store->sessions) {
        writer_suspend(store->sessions->writer);
        store_forget(store, store->sessions);
    }
    triggers_hand_over_all(store);
}

/* ---- Duties ---- */

static void work_out_rates(struct store *store, int64_t elapsed)
{
    size_t position = 0;
    for (struct stream *stream; (stream = store_next_stream(&store->streams, &position));) {
        double rate = (double)stream->store.events * SECOND / (double)elapsed;
        STORE_RELAXED(stream->shown.rate, (uint64_t)(rate + 0.5));
        stream->store.events = 0;
    }
}

static void tick(struct store *store)
{
    int64_t elapsed = monotonic_now() - store->last_tick;
    store->last_tick += elapsed;
    int64_t now = daemon_now(store->daemon);
    work_out_rates(store, elapsed);
    triggers_tick(store, elapsed < 2 * TICK_PERIOD);
    for (struct open_session *open = store->sessions; open; open = open->next) {
        if (open->session && now - store->daemon->started > 2 * RETURNING_TIME && open->error == 0)
            store_close_absent(store, open);
        /* Its events expire even when no new ones come. */
        if (open->session && writer_status(open->writer).retention.is_rolling)
            writer_advance(open->writer, now);
    }
    store_schedule_commit(store, store->sessions ? COMMIT_PERIOD : 0);
}

static int64_t next_tick(const struct store *store)
{
    return store->last_tick + (store->sessions ? TICK_PERIOD : IDLE_TICK_PERIOD);
}

static bool is_sampling(const struct store *store)
{
    return store->sessions && store->config.sampling_period > 0;
}

int64_t store_next_duty(const struct store *store)
{
    int64_t duty = MIN(next_tick(store), triggers_next_due(store));
    duty = MIN(duty, MIN(ends_next_look(store), absentees_next_look(store)));
    return is_sampling(store) ? MIN(duty, store->next_sample) : duty;
}

void store_refresh_now(struct store *store)
{
    store->next_scan = 0;
    store->next_sample = MIN(store->next_sample, monotonic_now() + store->config.sampling_period);
    store_schedule_commit(store, 0);
}

void store_do_duties(struct store *store)
{
    int64_t now = monotonic_now();
    if (now >= store->next_scan) {
        disk_scan(store);
        store->next_scan = now + SCAN_PERIOD;
    }
    sampling_collect_gpus(store);
    if (is_sampling(store) && now >= store->next_sample)
        sampling_take(store);
    if (now >= absentees_next_look(store))
        absentees_tick(store);
    if (now >= ends_next_look(store))
        ends_tick(store);
    if (now >= next_tick(store))
        tick(store);
    if (now >= triggers_next_due(store))
        triggers_tick(store, false);
}
