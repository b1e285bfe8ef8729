/* Noticing trouble in the streams that `recent` follows, on the store thread. */
#include "daemon/jobs.h"

#include "common/units.h"
#include "common/utf8.h"

#include <inttypes.h>

/* A process that is not frozen sends a batch every second. */
#define SILENCE (2500 * MILLISECOND)

/* The least time for the other ends of the same moment to come in. */
#define SETTLING_TIME (200 * MILLISECOND)

enum {
    STEPS_FOR_A_MEDIAN = 5,
    STALL_MEDIANS = 3,
    MAX_FIRINGS = 4096,
};

static struct open_session *watching(const struct store *store, const struct stream *stream)
{
    struct open_session *recent = store_find_recent(store);
    return recent && store_follows(recent, stream) && !writer_status(recent->writer).is_paused
               ? recent
               : NULL;
}

/* ---- Rate limits ---- */

/* Processes without a job are told apart by their names. */
static bool is_same_trouble(const struct trigger *a, const struct trigger *b)
{
    return a->uid == b->uid && strcmp(a->kind, b->kind) == 0 && strcmp(a->job, b->job) == 0 &&
           (a->job[0] || strcmp(a->process_name, b->process_name) == 0);
}

static void remove_firing(struct trigger_books *books, size_t index)
{
    struct firing *firing = &books->firings[index];
    memmove(firing, firing + 1, (--books->count - index) * sizeof *firing);
}

static bool is_within_limits(struct store *store, const struct trigger *trigger)
{
    const struct trigger_config *config = &store->config.triggers;
    const struct trigger_books *books = &store->triggers;
    int64_t now = daemon_now(store->daemon);
    int64_t in_last_hour = 0;
    for (const struct firing *other = books->firings; other < books->firings + books->count;
         other++) {
        if (now - other->time < config->cooldown && is_same_trouble(&other->trigger, trigger))
            return false;
        in_last_hour += other->trigger.uid == trigger->uid && now - other->time < HOUR &&
                        strcmp(other->trigger.kind, trigger->kind) == 0;
    }
    return config->max_per_hour == 0 || in_last_hour < config->max_per_hour;
}

static void count_held_back(struct store *store)
{
    uv_mutex_lock(&store->lock);
    store->triggers_held_back++;
    uv_mutex_unlock(&store->lock);
}

static struct trigger subject_of(const struct stream *stream, const char *kind)
{
    const Profd__Process *process = stream->source.hello->process;
    struct trigger trigger = {.uid = (uid_t)stream->source.uid, .pid = (pid_t)stream->source.pid};
    snprintf(trigger.kind, sizeof trigger.kind, "%s", kind);
    utf8_copy_repaired(trigger.process_name, sizeof trigger.process_name, text_of(process->name));
    utf8_copy_repaired(trigger.job, sizeof trigger.job, text_of(process->job));
    return trigger;
}

/* The trouble began at `since`, and showed itself at `time`. */
static void describe(const struct store *store, struct trigger *trigger, struct text detail,
                     int64_t since, int64_t time)
{
    const struct trigger_config *config = &store->config.triggers;
    const struct writer *writer = store_find_recent(store)->writer;
    trigger->focus = trigger->ts = writer_ts_of(writer, time);
    trigger->from = writer_ts_of(writer, MIN(since, time) - config->before);
    trigger->to = writer_ts_of(writer, time + config->after + 1);
    utf8_copy_repaired(trigger->detail, sizeof trigger->detail - sizeof TRIGGER_SHORTENED, detail);
}

/* NULL if it is held back. */
static struct firing *add_firing(struct store *store, const struct trigger *trigger, int64_t time)
{
    struct trigger_books *books = &store->triggers;
    if (books->count >= MAX_FIRINGS || !is_within_limits(store, trigger) ||
        !ARRAY_RESERVE(books->firings, books->capacity, books->count + 1)) {
        count_held_back(store);
        return NULL;
    }
    int64_t now = daemon_now(store->daemon);
    int64_t due = monotonic_now() + MAX(time + store->config.triggers.after - now, SETTLING_TIME);
    books->next_due = books->next_due ? MIN(books->next_due, due) : due;
    books->firings[books->count] = (struct firing){.trigger = *trigger, .time = now, .due = due};
    return &books->firings[books->count++];
}

static struct firing *fire(struct store *store, const struct stream *stream, const char *kind,
                           struct text detail, int64_t since, int64_t time)
{
    struct trigger trigger = subject_of(stream, kind);
    describe(store, &trigger, detail, since, time);
    return add_firing(store, &trigger, time);
}

/* ---- Steps and errors ---- */

static int64_t median_of(const struct step_history *steps)
{
    size_t count = MIN(steps->count, REMEMBERED_STEPS);
    int64_t sorted[REMEMBERED_STEPS] = {0};
    memcpy(sorted, steps->durations, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_int64);
    return sorted[count / 2];
}

static void check_step(struct store *store, struct stream *stream, int64_t end)
{
    const struct trigger_config *config = &store->config.triggers;
    const struct step_history *steps = &stream->store.steps;
    int64_t duration = end - steps->start;
    if (config->slow_step <= 0 || steps->count < STEPS_FOR_A_MEDIAN || steps->has_stalled ||
        duration < config->slow_step_min)
        return;
    int64_t median = median_of(steps);
    if ((double)duration <= config->slow_step * (double)median ||
        duration - median < config->slow_step_min)
        return;
    AUTO_BUFFER detail = {0};
    buffer_printf(&detail, "step %" PRId64 " took %s, and the median is %s", steps->number,
                  format_duration(duration).text, format_duration(median).text);
    fire(store, stream, "slow_step", buffer_text(&detail), steps->start, end);
}

static void end_step(struct store *store, struct stream *stream, int64_t time)
{
    struct step_history *steps = &stream->store.steps;
    if (steps->is_open && time >= steps->start) {
        check_step(store, stream, time);
        steps->durations[steps->count++ % REMEMBERED_STEPS] = time - steps->start;
    }
    steps->is_open = false;
}

static void begin_step(struct step_history *steps, int64_t number, int64_t time)
{
    steps->number = number;
    steps->start = time;
    steps->is_open = true;
    steps->has_stalled = false;
}

/* Trouble in a step may have begun anywhere in it. */
static int64_t start_of_work(const struct stream *stream, int64_t time)
{
    return stream->store.steps.is_open ? stream->store.steps.start : time;
}

static void see_thread(struct store *store, struct stream *stream, const Profd__Batch *batch,
                       const Profd__Thread *thread, bool are_steps_whole)
{
    int64_t time = -stream->source.hello->time_namespace_offset;
    bool wants_error = store->config.triggers.on_error;
    for (size_t index = 0; index < thread->n_point_time; index++) {
        time += (int64_t)thread->point_time[index];
        Profd__PointKind kind = thread->point_kind.data[index];
        stream->store.steps.is_open &= are_steps_whole;
        if (kind == PROFD__POINT_KIND__STEP || kind == PROFD__POINT_KIND__STEP_END)
            end_step(store, stream, time);
        if (kind == PROFD__POINT_KIND__STEP)
            begin_step(&stream->store.steps, thread->point_value[index], time);
        if (kind != PROFD__POINT_KIND__ERROR || !wants_error)
            continue;
        /* Any more in this batch are in the same window. */
        wants_error = false;
        fire(store, stream, "error", text_of_bytes(batch->strings[thread->point_value[index]]),
             start_of_work(stream, time), time);
    }
}

void triggers_see_batch(struct store *store, struct stream *stream, const Profd__Batch *batch)
{
    struct step_history *steps = &stream->store.steps;
    if (!watching(store, stream)) {
        steps->start = 0;
        steps->is_open = false;
        return;
    }
    /* Where steps were dropped, the one before them would seem slow or stalled. */
    bool are_steps_whole = true;
    for (size_t index = 0; index < batch->n_losses; index++)
        are_steps_whole &= batch->losses[index]->reason != PROFD__LOSS_REASON__RING_FULL;
    int64_t offset = stream->source.hello->time_namespace_offset;
    if (steps->start == 0 && batch->open_step)
        begin_step(steps, batch->open_step->number, (int64_t)batch->open_step->start - offset);
    for (size_t index = 0; index < batch->n_threads; index++)
        see_thread(store, stream, batch, batch->threads[index], are_steps_whole);
    if (!are_steps_whole && steps->start != 0) {
        steps->is_open = false;
        steps->start = (int64_t)batch->until - offset;
    }
}

/* A process that has ended its last step and is in no span has finished, and is not stuck. */
static void check_stall(struct store *store, struct stream *stream, bool is_on_time)
{
    struct step_history *steps = &stream->store.steps;
    int64_t limit = store->config.triggers.stall;
    int64_t now = daemon_now(store->daemon);
    bool is_frozen = is_on_time && now - stream->store.last_heard > SILENCE;
    int64_t known_until = is_frozen ? now : LOAD_RELAXED(stream->shown.until);
    int64_t quiet = known_until - steps->start;
    if (limit == 0 || steps->start == 0 || steps->has_stalled || quiet < limit ||
        quiet / STALL_MEDIANS < median_of(steps))
        return;
    struct open_session *recent = watching(store, stream);
    if (!recent ||
        (!steps->is_open && !writer_activity(recent->writer, &stream->source).is_in_span))
        return;
    steps->has_stalled = true;
    AUTO_BUFFER detail = {0};
    buffer_printf(&detail, "no step for %s since step %" PRId64, format_duration(quiet).text,
                  steps->number);
    struct firing *firing =
        fire(store, stream, "stall", buffer_text(&detail), steps->start, known_until);
    /* What led up to a stall says more than the wait that follows. */
    if (firing)
        firing->trigger.focus = writer_ts_of(recent->writer, steps->start + median_of(steps));
}

/* ---- Deaths ---- */

bool triggers_describe_death(struct store *store, const struct stream *stream, int64_t time,
                             struct death *death)
{
    const struct conduct *conduct = &stream->store.conduct;
    const Profd__Stream *hello = stream->source.hello;
    struct open_session *recent = watching(store, stream);
    struct stream_activity activity =
        recent ? writer_activity(recent->writer, &stream->source) : (struct stream_activity){0};
    *death = (struct death){
        .subject = subject_of(stream, "death"),
        .end = {.lifetime = time - ((int64_t)hello->start - hello->time_namespace_offset),
                .is_in_span = activity.is_in_span,
                .is_in_step = activity.is_in_step,
                .has_made_span = conduct->has_made_span,
                .has_made_step = conduct->has_made_step || activity.is_in_step,
                .is_worker = conduct_is_worker(store, stream)},
        .rank = conduct->rank,
        .time = time,
        .start_of_work = start_of_work(stream, time),
        .last_span_end = conduct->last_span_end,
        .last_error = conduct->last_error};
    return recent != NULL;
}

static void append_manner(struct buffer *detail, const struct death *death)
{
    const struct process_end *end = &death->end;
    if (death->rank >= 0)
        buffer_printf(detail, "rank %" PRId64 " ", death->rank);
    if (!end->is_known)
        buffer_append_string(detail, "ended abruptly inside a span");
    else if (end->exit_signal)
        buffer_printf(detail, "killed by signal %d (%s)", end->exit_signal,
                      strsignal(end->exit_signal));
    else
        buffer_printf(detail, "exited with status %d", end->exit_status);
}

/* A rank that leaves breaks the others' collectives, and may then take longer than they do to exit.
 * Their errors tell when they knew of it. */
static bool failed_earlier(const struct death *death, const struct firing *other)
{
    if (other->last_error && death->last_error)
        return death->last_error < other->last_error;
    if (other->last_error && !death->end.exit_signal && !death->end.is_in_span)
        return death->last_span_end < other->last_error;
    return death->time < other->death_time;
}

/* The one that holds this trouble back, if it has yet to be saved. */
static struct firing *find_waiting(struct store *store, const struct trigger *trigger)
{
    struct trigger_books *books = &store->triggers;
    int64_t since = daemon_now(store->daemon) - store->config.triggers.cooldown;
    for (struct firing *other = books->firings; other < books->firings + books->count; other++) {
        if (other->due != 0 && other->time > since && is_same_trouble(&other->trigger, trigger))
            return other;
    }
    return NULL;
}

void triggers_see_death(struct store *store, const struct death *death)
{
    if (!store_find_recent(store) || !store->config.triggers.on_death)
        return;
    AUTO_BUFFER detail = {0};
    append_manner(&detail, death);
    struct trigger trigger = death->subject;
    describe(store, &trigger, buffer_text(&detail), death->start_of_work, death->time);
    struct firing *waiting = find_waiting(store, &trigger);
    struct firing *firing = add_firing(store, &trigger, death->time);
    if (!firing && waiting && failed_earlier(death, waiting)) {
        firing = waiting;
        trigger.from = MIN(trigger.from, waiting->trigger.from);
        trigger.to = waiting->trigger.to;
        firing->trigger = trigger;
    }
    if (firing) {
        firing->death_time = death->time;
        firing->last_error = death->last_error;
    }
}

/* ---- Handing over ---- */

static void hand_over(struct store *store, struct firing *firing)
{
    firing->due = 0;
    struct trigger_job *job = malloc(sizeof *job);
    if (!job)
        return;
    *job = (struct trigger_job){{NULL, JOB_TRIGGER}, firing->trigger};
    store_return(store, &job->job);
}

static void go_through_firings(struct store *store)
{
    struct trigger_books *books = &store->triggers;
    int64_t forgotten = daemon_now(store->daemon) - MAX(store->config.triggers.cooldown, HOUR);
    books->next_due = 0;
    for (size_t index = 0; index < books->count;) {
        struct firing *firing = &books->firings[index];
        bool is_due = firing->due != 0 && monotonic_now() >= firing->due;
        if (firing->due == 0 && firing->time < forgotten) {
            remove_firing(books, index);
            continue;
        }
        if (is_due)
            hand_over(store, firing);
        else if (firing->due != 0)
            books->next_due = books->next_due ? MIN(books->next_due, firing->due) : firing->due;
        index++;
    }
}

void triggers_tick(struct store *store, bool is_on_time)
{
    size_t position = 0;
    for (struct stream *stream; (stream = store_next_stream(&store->streams, &position));)
        check_stall(store, stream, is_on_time);
    go_through_firings(store);
}

void triggers_hand_over_all(struct store *store)
{
    struct trigger_books *books = &store->triggers;
    for (size_t index = 0; index < books->count; index++)
        books->firings[index].due = MIN(books->firings[index].due, monotonic_now());
    go_through_firings(store);
}

int64_t triggers_next_due(const struct store *store)
{
    return store->triggers.next_due ? store->triggers.next_due : INT64_MAX;
}

void triggers_free(struct trigger_books *books)
{
    free(books->firings);
}
