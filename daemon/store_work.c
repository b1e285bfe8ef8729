/* What the store thread does: all of the daemon's file work. */
#include "daemon/jobs.h"

#include "common/clock.h"
#include "daemon/log.h"
#include "proto/batch_check.h"
#include "proto/salvage.h"

#include <pwd.h>

#define COMMIT_PERIOD (250 * MILLISECOND)
#define COMMIT_BYTES (4 * MIB)
#define RETRY_PERIOD (500 * MILLISECOND)

enum {
    MAX_NAME_ATTEMPTS = 1000
};

/* It outlives its session while the file cannot be finished. */
struct open_session {
    struct open_session *next;
    struct session *session; /* NULL once the loop has been told that it stopped */
    struct writer *writer;
    struct hash_map streams; /* by address */
    char name[SESSION_NAME_MAX_SIZE + 1];
    bool is_failing;
};

static struct open_session *find(const struct store *store, const struct session *session)
{
    struct open_session *open = store->sessions;
    while (open && open->session != session)
        open = open->next;
    return open;
}

static void forget(struct store *store, struct open_session *open)
{
    struct open_session **link = &store->sessions;
    while (*link != open)
        link = &(*link)->next;
    *link = open->next;
    writer_free(open->writer);
    hash_map_free(&open->streams);
    free(open);
}

static bool follows(const struct open_session *open, const struct stream *stream)
{
    return hash_map_get(&open->streams, MAP_KEY((uintptr_t)stream, 0)) != NULL;
}

static void schedule_commit(struct store *store, int64_t delay)
{
    if (store->commit_deadline == 0)
        store->commit_deadline = monotonic_now() + delay;
}

/* ---- Committing ---- */

static void note_outcome(struct store *store, struct open_session *open, int result,
                         const struct failure *failure)
{
    if (result < 0 && !open->is_failing)
        log_message("cannot write session %s: %s; its events count as lost until that mends",
                    open->name, failure->message);
    if (result == 0 && open->is_failing)
        log_message("session %s is being written again", open->name);
    open->is_failing = result < 0;
    store->write_failed |= result < 0;
    if (result < 0)
        schedule_commit(store, RETRY_PERIOD);
    if (!open->session)
        return;
    uv_mutex_lock(&store->lock);
    open->session->totals = writer_totals(open->writer);
    failure_describe(&open->session->last_failure, "%s", result < 0 ? failure->message : "");
    uv_mutex_unlock(&store->lock);
}

static void sample_wall_clock(const struct store *store, struct open_session *open)
{
    int64_t before = daemon_now(store->daemon);
    int64_t wall_time = clock_read(CLOCK_REALTIME);
    if (daemon_now(store->daemon) - before < 100 * MICROSECOND)
        writer_sample_wall_clock(open->writer, before, wall_time);
}

static int commit(struct store *store, struct open_session *open, struct failure *failure)
{
    if (!writer_has_uncommitted(open->writer))
        return 0;
    sample_wall_clock(store, open);
    int result = writer_commit(open->writer, failure);
    note_outcome(store, open, result, failure);
    return result;
}

static int try_to_finish(struct store *store, struct open_session *open, struct failure *failure)
{
    int result = writer_finish(open->writer, failure);
    note_outcome(store, open, result == -EAGAIN ? 0 : result, failure);
    if (result == 0)
        forget(store, open);
    else
        schedule_commit(store, RETRY_PERIOD);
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

void store_work_commit(struct store *store)
{
    store->commit_deadline = 0;
    store->uncommitted_bytes = 0;
    store->is_urgent = false;
    struct failure failure;
    for (struct open_session *open = store->sessions, *next = NULL; open; open = next) {
        next = open->next;
        if (open->session)
            commit(store, open, &failure);
        else
            try_to_finish(store, open, &failure);
    }
    acknowledge_all(store);
}

void store_work_quit(struct store *store)
{
    store_work_commit(store);
    while (store->sessions)
        forget(store, store->sessions);
}

/* ---- Streams ---- */

static const char *apply_batch(struct store *store, struct stream *stream,
                               const Profd__Batch *batch)
{
    int64_t latest =
        daemon_now(store->daemon) + stream->source.hello->time_namespace_offset + CLOCK_TOLERANCE;
    const char *broken_rule = batch_check(batch, latest);
    if (broken_rule)
        return broken_rule;
    for (struct open_session *open = store->sessions; open; open = open->next) {
        if (follows(open, stream))
            writer_add_batch(open->writer, &stream->source, batch);
    }
    stream->store.last_sequence = MAX(stream->store.last_sequence, batch->sequence);
    schedule_commit(store, COMMIT_PERIOD);
    return NULL;
}

static void note_received(struct store *store, size_t size)
{
    store->uncommitted_bytes += size;
    if (store->uncommitted_bytes >= COMMIT_BYTES)
        store_work_commit(store);
}

static const char *take_batch(struct store *store, struct stream *stream, struct text body)
{
    CLEANUP(message_arena_free) struct message_arena memory = {0};
    const Profd__ToDaemon *message = frame_unpack(&memory, &profd__to_daemon__descriptor, body);
    if (!message || message->message_case != PROFD__TO_DAEMON__MESSAGE_BATCH)
        return "it cannot be decoded";
    const char *broken_rule = apply_batch(store, stream, message->batch);
    if (broken_rule)
        return broken_rule;
    if (stream->store.unacknowledged == 0) {
        stream->store.next_unacknowledged = store->unacknowledged;
        store->unacknowledged = stream;
    }
    stream->store.unacknowledged = message->batch->sequence;
    store->is_urgent |= message->batch->commit_now;
    return NULL;
}

static void do_batch(struct store *store, struct batch_job *job)
{
    if (!job->stream->store.is_broken)
        job->broken_rule = take_batch(store, job->stream, (struct text){job->body, job->size});
    job->stream->store.is_broken |= job->broken_rule != NULL;
    free(job->body);
    note_received(store, job->size);
}

/* Looking up a user can mean a trip over the network, which is why the loop does not. */
static void look_up_user(struct stream *stream)
{
    char scratch[4096];
    struct passwd entry;
    struct passwd *found = NULL;
    if (stream->source.user ||
        getpwuid_r((uid_t)stream->source.uid, &entry, scratch, sizeof scratch, &found) != 0 ||
        !found)
        return;
    snprintf(stream->store.user, sizeof stream->store.user, "%s", found->pw_name);
    stream->source.user = stream->store.user;
}

static void do_join(struct store *store, const struct join_job *job)
{
    struct open_session *open = find(store, job->session);
    if (!open || !hash_map_put(&open->streams, MAP_KEY((uintptr_t)job->stream, 0)))
        return;
    look_up_user(job->stream);
    writer_add_stream(open->writer, &job->stream->source);
    schedule_commit(store, COMMIT_PERIOD);
}

static bool deliver_salvaged(void *context, Profd__Batch *batch)
{
    struct stream *stream = context;
    return apply_batch(stream->daemon->store, stream, batch) == NULL;
}

static struct stream_end conclude(struct stream *stream)
{
    int64_t offset = stream->source.hello->time_namespace_offset;
    struct stream_end end = {.reason = stream->end.process_lives_on ? "exec" : "abrupt",
                             .noticed = stream->end.noticed};
    if (stream->store.is_broken) {
        end.reason = "refused";
    } else if (stream->goodbye_time) {
        end = (struct stream_end){MIN(stream->goodbye_time - offset, end.noticed), "exit", true, 0};
    } else if (stream->region >= 0) {
        struct salvage salvage = {.region = stream->region,
                                  .last_received = stream->store.last_sequence,
                                  .noticed = end.noticed + offset,
                                  .clock_ahead = offset - stream->daemon->time_namespace_offset,
                                  .deliver = deliver_salvaged,
                                  .context = stream};
        int result = salvage_run(&salvage);
        if (result < 0)
            log_limited("could not salvage all of pid %d's last events: %s",
                        (int)stream->source.pid, strerror(-result));
        end.is_whole = result == 0;
        end.time = salvage.end ? salvage.end - offset : 0;
        end.reason = salvage.has_exited ? "exit" : end.reason;
    }
    return end;
}

static void do_end_stream(struct store *store, struct stream *stream)
{
    bool is_followed = false;
    for (struct open_session *open = store->sessions; open; open = open->next)
        is_followed |= follows(open, stream);
    struct stream_end end = is_followed ? conclude(stream) : (struct stream_end){0};
    for (struct open_session *open = store->sessions; open; open = open->next) {
        if (follows(open, stream)) {
            writer_end_stream(open->writer, &stream->source, &end);
            hash_map_remove(&open->streams, MAP_KEY((uintptr_t)stream, 0));
            schedule_commit(store, COMMIT_PERIOD);
        }
    }
    struct stream **link = &store->unacknowledged;
    while (*link && *link != stream)
        link = &(*link)->store.next_unacknowledged;
    if (*link)
        *link = stream->store.next_unacknowledged;
}

/* ---- Requests ---- */

static struct open_session *add_session(struct store *store, struct session *session,
                                        const char *name, struct writer *writer)
{
    struct open_session *open = calloc(1, sizeof *open);
    if (!open) {
        writer_free(writer);
        return NULL;
    }
    *open = (struct open_session){store->sessions, session, writer, HASH_MAP_OF(bool), "", false};
    snprintf(open->name, sizeof open->name, "%s", name);
    store->sessions = open;
    return open;
}

void store_adopt(struct store *store, struct session *session, struct writer *writer)
{
    add_session(store, session, session->name, writer);
}

static int create(struct store *store, struct store_request *request)
{
    struct failure *failure = &request->failure;
    struct writer *writer = NULL;
    int result = -EEXIST;
    size_t stem_size = strlen(request->name);
    for (int attempt = 1; result == -EEXIST && attempt <= (request->flag ? MAX_NAME_ATTEMPTS : 1);
         attempt++) {
        if (attempt > 1)
            snprintf(request->name + stem_size, sizeof request->name - stem_size, "-%d", attempt);
        AUTO_BUFFER path = {0};
        session_path(&path, store->daemon->folder, request->name);
        result = writer_create(buffer_string(&path), request->name, &request->session->settings,
                               &request->clock, &writer, failure);
    }
    if (result == -EEXIST)
        return FAIL(failure, result,
                    "there is already a session named %s; choose another name, or remove that one "
                    "with `profctl rm %s`",
                    request->name, request->name);
    if (result < 0)
        return FAIL(failure, result, "cannot create session %s in %s: %s", request->name,
                    store->daemon->folder, failure->message);
    if (!add_session(store, request->session, request->name, writer))
        return FAIL(failure, -ENOMEM, "the daemon is out of memory");
    return 0;
}

static int remove_file(struct store *store, struct store_request *request)
{
    struct open_session *open = store->sessions;
    while (open && strcmp(open->name, request->name) != 0)
        open = open->next;
    if (open && open->session)
        return FAIL(&request->failure, -EBUSY, "session %s is recording; stop it first",
                    open->name);
    if (open)
        forget(store, open);
    AUTO_BUFFER path = {0};
    session_path(&path, store->daemon->folder, request->name);
    int result = session_file_remove(buffer_string(&path));
    return result < 0 ? FAIL(&request->failure, result, "cannot remove %s: %s",
                             buffer_string(&path), strerror(-result))
                      : 0;
}

static int change_session(struct store *store, struct open_session *open,
                          struct store_request *request)
{
    if (request->task == STORE_SET_PAUSED)
        writer_set_paused(open->writer, request->flag, request->time);
    else if (request->task == STORE_STOP_AT)
        writer_stop_at(open->writer, request->time);
    if (request->task == STORE_STOP_AT)
        return 0;
    request->ts = writer_advance(open->writer, request->time);
    struct failure *failure = &request->failure;
    int result = 0;
    if (request->task == STORE_CLOSE) {
        open->session = NULL;
        hash_map_free(&open->streams);
        result = try_to_finish(store, open, failure);
    } else {
        result = commit(store, open, failure);
    }
    return result < 0 ? FAIL(failure, result,
                             "cannot write session %s: %s; it keeps what was stored, and the "
                             "daemon tries again to record the loss of the rest",
                             request->name, failure->message)
                      : 0;
}

static void do_request(struct store *store, struct store_request *request)
{
    struct open_session *open = request->session ? find(store, request->session) : NULL;
    if (request->task == STORE_CREATE)
        request->result = create(store, request);
    else if (request->task == STORE_REMOVE)
        request->result = remove_file(store, request);
    else if (open)
        request->result = change_session(store, open, request);
}

void store_work_do(struct store *store, struct job *job)
{
    if (job->kind == JOB_BATCH)
        do_batch(store, (struct batch_job *)job);
    else if (job->kind == JOB_JOIN)
        do_join(store, (struct join_job *)job);
    else if (job->kind == JOB_END_STREAM)
        do_end_stream(store, STREAM_OF_END_JOB(job));
    else
        do_request(store, (struct store_request *)job);
    store_return(store, job);
}
