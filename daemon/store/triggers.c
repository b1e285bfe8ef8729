#include "daemon/store/triggers.h"

#include "common/fair_share.h"
#include "common/utf8.h"
#include "daemon/base/job_key.h"
#include "daemon/host/host_clock.h"
#include "daemon/store/state.h"

#include <inttypes.h>

/* After this long, one that was handed over and left no session could not be saved. */
#define SAVING_TIMEOUT MINUTE

/* The least time for the other ends of the same moment to come in. */
#define SETTLING_TIME (200 * MILLISECOND)

/* The trouble of a process that has run for this long is not one of a crowd. */
#define LONG_RUN (10 * MINUTE)

enum {
    MAX_FIRINGS = 4096,
};

struct open_session *triggers_watching(const struct store *store,
                                       const struct stored_stream *stream)
{
    struct open_session *recent = store_find_recent(store);
    return recent && store_follows(recent, stream) && !writer_status(recent->writer).is_paused
               ? recent
               : NULL;
}

static void hand_over(struct store *store, struct firing *firing)
{
    firing->due = 0;
    struct trigger_task *task = malloc(sizeof *task);
    if (!task)
        return;
    *task = (struct trigger_task){{.kind = TASK_TRIGGER}, firing->trigger};
    store_hand_back(store, &task->task, true);
}

/* ---- Rate limits ---- */

/* Processes without a job are told apart by their names. */
static bool is_same_trouble(const struct trigger *a, const struct trigger *b)
{
    return a->uid == b->uid && strcmp(a->kind, b->kind) == 0 && strcmp(a->job, b->job) == 0 &&
           (a->job[0] || strcmp(a->process_name, b->process_name) == 0);
}

static void remove_firing(struct triggers *triggers, size_t index)
{
    struct firing *firing = &triggers->firings[index];
    memmove(firing, firing + 1, (--triggers->count - index) * sizeof *firing);
}

/* Past the hourly limit, a sweep of jobs that fail alike must not hide another job's first. */
static bool is_within_limits(struct store *store, const struct trigger *trigger)
{
    const struct trigger_config *config = &store->config.triggers;
    const struct triggers *triggers = &store->triggers;
    int64_t now = host_now();
    int64_t in_last_hour = 0;
    bool stands_out = true;
    for (const struct firing *other = triggers->firings;
         other < triggers->firings + triggers->count; other++) {
        if (now - other->time < config->cooldown && is_same_trouble(&other->trigger, trigger))
            return false;
        if (other->trigger.uid != trigger->uid || now - other->time >= HOUR ||
            strcmp(other->trigger.kind, trigger->kind) != 0)
            continue;
        in_last_hour++;
        bool is_alike = strcmp(other->trigger.process_name, trigger->process_name) == 0 &&
                        strcmp(other->trigger.detail, trigger->detail) == 0;
        stands_out &=
            !is_same_trouble(&other->trigger, trigger) && (trigger->has_run_long || !is_alike);
    }
    return config->max_per_hour == 0 || in_last_hour / (stands_out ? 2 : 1) < config->max_per_hour;
}

static struct consumer consumer_of(const struct trigger *trigger, int64_t since, int64_t id)
{
    return (struct consumer){
        {trigger->uid, job_key(trigger->job, trigger->process_name)}, 1, since, id};
}

/* The largest job's oldest is forgotten, or saved early. That job itself gets no more. */
static bool make_room(struct store *store, const struct trigger *trigger)
{
    struct triggers *triggers = &store->triggers;
    AUTO_FREE struct consumer *all = calloc(triggers->count + 1, sizeof *all);
    if (!all)
        return false;
    for (size_t index = 0; index < triggers->count; index++)
        all[index] = consumer_of(&triggers->firings[index].trigger, triggers->firings[index].time,
                                 (int64_t)index);
    all[triggers->count] = consumer_of(trigger, INT64_MIN, -1);
    consumers_sort(all, triggers->count + 1);
    int64_t payer = consumers_choose_payer(all, triggers->count + 1)->id;
    if (payer < 0)
        return false;
    if (triggers->firings[payer].due != 0)
        hand_over(store, &triggers->firings[payer]);
    remove_firing(triggers, (size_t)payer);
    return true;
}

static void count_held_back(struct triggers *triggers)
{
    __atomic_fetch_add(&triggers->held_back, 1, __ATOMIC_RELAXED);
}

struct trigger trigger_subject(int64_t uid, int64_t pid, const char *name, const char *job)
{
    struct trigger trigger = {.uid = (uid_t)uid, .pid = (pid_t)pid};
    utf8_copy_repaired(trigger.process_name, sizeof trigger.process_name, text_of(name));
    utf8_copy_repaired(trigger.job, sizeof trigger.job, text_of(job));
    return trigger;
}

struct trigger trigger_subject_of(const struct stream_source *source)
{
    const Profd__Process *process = source->hello->process;
    struct trigger trigger = trigger_subject(source->uid, source->pid, process->name, process->job);
    int64_t start = (int64_t)source->hello->start - source->hello->time_namespace_offset;
    trigger.has_run_long = host_now() - start > LONG_RUN;
    return trigger;
}

static void describe(const struct store *store, struct trigger *trigger, const char *kind,
                     struct text detail, int64_t since, int64_t time)
{
    const struct trigger_config *config = &store->config.triggers;
    const struct writer *writer = store_find_recent(store)->writer;
    snprintf(trigger->kind, sizeof trigger->kind, "%s", kind);
    trigger->focus = trigger->ts = writer_ts_of(writer, time);
    trigger->from = writer_ts_of(writer, MIN(since, time) - config->before);
    trigger->to = writer_ts_of(writer, time + config->after + 1);
    utf8_copy_repaired(trigger->detail, sizeof trigger->detail - sizeof TRIGGER_SHORTENED, detail);
}

/* NULL if it is held back. */
static struct firing *add_firing(struct store *store, const struct trigger *trigger, int64_t wait)
{
    struct triggers *triggers = &store->triggers;
    if (!is_within_limits(store, trigger) ||
        (triggers->count >= MAX_FIRINGS && !make_room(store, trigger)) ||
        !ARRAY_RESERVE(triggers->firings, triggers->capacity, triggers->count + 1)) {
        count_held_back(&store->triggers);
        return NULL;
    }
    triggers->has_changed = true;
    triggers->next_due = 0;
    triggers->firings[triggers->count] =
        (struct firing){.trigger = *trigger,
                        .time = host_now(),
                        .due = monotonic_now() + MAX(wait, SETTLING_TIME),
                        .is_pending = true};
    return &triggers->firings[triggers->count++];
}

static int64_t wait_for(const struct store *store, int64_t time)
{
    return time + store->config.triggers.after - host_now();
}

struct firing *triggers_fire(struct store *store, struct trigger subject, const char *kind,
                             struct text detail, int64_t since, int64_t time)
{
    describe(store, &subject, kind, detail, since, time);
    return add_firing(store, &subject, wait_for(store, time));
}

static bool is_saved(const struct disk_state *disk, const struct trigger *trigger)
{
    for (size_t index = 0; index < disk->triggered_count; index++) {
        const struct trigger *saved = &disk->triggered[index].trigger;
        if (saved->ts == trigger->ts && is_same_trouble(saved, trigger))
            return true;
    }
    return false;
}

void triggers_take_over(struct store *store, const struct trigger *trigger)
{
    if (!is_saved(&store->disk, trigger))
        add_firing(store, trigger, RECONNECT_TIME);
}

/* ---- Deaths ---- */

static void append_manner(struct buffer *detail, const struct process_exit *death)
{
    const struct process_end *end = &death->end;
    if (death->rank >= 0)
        buffer_printf(detail, "rank %" PRId64 " ", death->rank);
    if (!end->is_known && end->was_unwatched)
        buffer_append_string(detail, "ended while no daemon was watching");
    else if (!end->is_known)
        buffer_append_string(detail, end->is_in_span ? "ended abruptly inside a span"
                                                     : "ended abruptly inside a step");
    else if (end->exit_signal)
        buffer_printf(detail, "killed by signal %d (%s)", end->exit_signal,
                      strsignal(end->exit_signal));
    else
        buffer_printf(detail, "exited with status %d", end->exit_status);
}

/* A rank that leaves breaks the others' collectives, and may then take longer than they do to exit.
 * Their errors tell when they knew of it. */
static bool failed_earlier(const struct process_exit *death, const struct firing *other)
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
    struct triggers *triggers = &store->triggers;
    int64_t since = host_now() - store->config.triggers.cooldown;
    for (struct firing *other = triggers->firings; other < triggers->firings + triggers->count;
         other++) {
        if (other->due != 0 && other->time > since && is_same_trouble(&other->trigger, trigger))
            return other;
    }
    return NULL;
}

/* A launcher fails because its rank did, and often has no job id to tie them together. */
static bool follows_a_child(const struct store *store, const struct process_exit *death)
{
    const struct triggers *triggers = &store->triggers;
    int64_t since = host_now() - store->config.triggers.cooldown;
    for (size_t index = 0; index < triggers->count && !death->end.has_made_step; index++) {
        const struct firing *other = &triggers->firings[index];
        if (other->parent > 0 && other->parent == death->subject.pid && other->time > since &&
            other->trigger.uid == death->subject.uid)
            return true;
    }
    return false;
}

void triggers_see_death(struct store *store, const struct process_exit *death)
{
    if (!store_find_recent(store) || !store->config.triggers.on_death)
        return;
    if (follows_a_child(store, death)) {
        count_held_back(&store->triggers);
        return;
    }
    AUTO_BUFFER detail = {0};
    append_manner(&detail, death);
    struct trigger trigger = death->subject;
    describe(store, &trigger, "death", buffer_text(&detail), death->start_of_work, death->time);
    /* Its window takes in the loss, which lasts until it was found to be gone. */
    if (death->end.was_unwatched)
        trigger.to = MAX(trigger.to, writer_ts_of(store_find_recent(store)->writer, host_now()));
    struct firing *waiting = find_waiting(store, &trigger);
    struct firing *firing = add_firing(store, &trigger, wait_for(store, death->time));
    if (!firing && waiting && failed_earlier(death, waiting)) {
        firing = waiting;
        trigger.from = MIN(trigger.from, waiting->trigger.from);
        trigger.to = waiting->trigger.to;
        firing->trigger = trigger;
        store->triggers.has_changed = true;
        store->triggers.next_due = 0;
    }
    if (firing) {
        firing->parent = death->parent;
        firing->death_time = death->time;
        firing->last_error = death->last_error;
    }
}

/* ---- Handing over ---- */

static void go_through_firings(struct store *store)
{
    struct triggers *triggers = &store->triggers;
    int64_t forgotten = host_now() - MAX(store->config.triggers.cooldown, HOUR);
    int64_t given_up = host_now() - store->config.triggers.after - SAVING_TIMEOUT;
    triggers->next_due = INT64_MAX;
    for (size_t index = 0; index < triggers->count;) {
        struct firing *firing = &triggers->firings[index];
        bool is_due = firing->due != 0 && monotonic_now() >= firing->due;
        if (firing->due == 0 && firing->time < forgotten) {
            remove_firing(triggers, index);
            continue;
        }
        if (firing->due == 0 && firing->is_pending &&
            (firing->time < given_up || is_saved(&store->disk, &firing->trigger))) {
            firing->is_pending = false;
            triggers->has_changed = true;
        }
        if (is_due)
            hand_over(store, firing);
        else if (firing->due != 0)
            triggers->next_due = MIN(triggers->next_due, firing->due);
        index++;
    }
    if (triggers->has_changed)
        pending_triggers_write(&store->triggers, store->folder);
    triggers->has_changed = false;
}

void triggers_tick(struct store *store, bool is_on_time)
{
    LIST_FOR_EACH (struct stored_stream, stream, &store->streams)
        steps_check_stream(store, stream, is_on_time);
    go_through_firings(store);
}

void triggers_hand_over_all(struct store *store)
{
    struct triggers *triggers = &store->triggers;
    /* The loop saves them before it ends. */
    for (struct firing *firing = triggers->firings; firing < triggers->firings + triggers->count;
         firing++) {
        firing->due = MIN(firing->due, monotonic_now());
        triggers->has_changed |= firing->is_pending;
        firing->is_pending = false;
    }
    go_through_firings(store);
}
