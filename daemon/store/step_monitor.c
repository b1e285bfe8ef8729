#include "daemon/store/step_monitor.h"

#include "common/percentile.h"
#include "common/units.h"
#include "daemon/host/host_clock.h"
#include "daemon/store/state.h"
#include "proto/wire/point_kinds.h"

#include <inttypes.h>

/* A process that is not frozen sends a batch every second. */
#define SILENCE (2500 * MILLISECOND)

enum {
    STEPS_FOR_A_MEDIAN = 5,
    STALL_MEDIANS = 3,
};

/* ---- Steps and errors ---- */

static void remember(struct durations *durations, int64_t duration)
{
    durations->latest[durations->count++ % REMEMBERED_STEPS] = duration;
}

static int64_t median_duration(struct durations durations)
{
    return median_of(durations.latest, MIN(durations.count, REMEMBERED_STEPS));
}

static void check_step(struct store *store, struct stored_stream *stream, int64_t end)
{
    const struct trigger_config *config = &store->config.triggers;
    const struct step_history *steps = &stream->steps;
    int64_t duration = end - steps->start;
    if (config->slow_step <= 0 || steps->durations.count < STEPS_FOR_A_MEDIAN ||
        steps->has_stalled || duration < config->slow_step_min)
        return;
    int64_t median = median_duration(steps->durations);
    if ((double)duration <= config->slow_step * (double)median ||
        duration - median < config->slow_step_min)
        return;
    AUTO_BUFFER detail = {0};
    buffer_printf(&detail, "step %" PRId64 " took %s, and the median is %s", steps->number,
                  format_duration(duration).text, format_duration(median).text);
    triggers_fire(store, trigger_subject_of(&stream->source), "slow_step", buffer_text(&detail),
                  steps->start, end);
}

static void end_step(struct store *store, struct stored_stream *stream, int64_t time)
{
    struct step_history *steps = &stream->steps;
    if (steps->is_open && time >= steps->start) {
        check_step(store, stream, time);
        remember(&steps->durations, time - steps->start);
    }
    steps->is_open = false;
}

static void begin_step(struct step_history *steps, int64_t number, int64_t time)
{
    if (steps->start != 0 && time > steps->start && !steps->were_unseen)
        remember(&steps->periods, time - steps->start);
    steps->number = number;
    steps->start = time;
    steps->is_open = true;
    steps->has_stalled = false;
    steps->were_unseen = false;
    steps->is_after_framework_step = false;
}

static void lengthen_latest(struct durations *durations, int64_t more)
{
    if (durations->count > 0)
        durations->latest[(durations->count - 1) % REMEMBERED_STEPS] += more;
}

/* The step before went on until now, as with each further shard of an optimizer. */
static void put_off_start(struct step_history *steps, int64_t time)
{
    lengthen_latest(&steps->durations, MAX(time - steps->start, 0));
    lengthen_latest(&steps->periods, MAX(time - steps->start, 0));
    steps->start = time;
}

static void move_step(struct store *store, struct stored_stream *stream,
                      const Profd__Thread *thread, size_t index, int64_t time)
{
    struct step_history *steps = &stream->steps;
    bool is_begin = thread->point_kind.data[index] == PROFD__POINT_KIND__STEP;
    uint64_t source = thread->point_id[index];
    int64_t value = thread->point_value[index];
    if (is_begin && source != STEP_OF_PROGRAM && steps->is_open && value == steps->number) {
        put_off_start(steps, time);
        return;
    }
    if (!is_begin && source == STEP_OF_FRAMEWORK) {
        steps->is_open &= value != STEP_IS_WITHDRAWN;
        steps->is_after_framework_step = true;
        steps->framework_thread = thread->serial;
    }
    end_step(store, stream, time);
    if (is_begin)
        begin_step(steps, value, time);
}

void steps_recall(struct step_history *steps, const struct recalled_step *recalled, size_t count)
{
    for (const struct recalled_step *step = recalled; step < recalled + count; step++) {
        begin_step(steps, step->number, step->start);
        steps->is_open = step->is_open;
        if (!step->is_open)
            remember(&steps->durations, step->duration);
    }
}

static void see_thread(struct store *store, struct stored_stream *stream, const Profd__Batch *batch,
                       const Profd__Thread *thread, bool are_steps_whole)
{
    int64_t time = -stream->source.hello->time_namespace_offset;
    bool wants_error = store->config.triggers.on_error;
    for (size_t index = 0; index < thread->n_point_time; index++) {
        time += (int64_t)thread->point_time[index];
        Profd__PointKind kind = thread->point_kind.data[index];
        stream->steps.is_open &= are_steps_whole;
        if (point_traits[kind].moves_step)
            move_step(store, stream, thread, index, time);
        if (kind != PROFD__POINT_KIND__ERROR || !wants_error)
            continue;
        /* Any more in this batch are in the same window. */
        wants_error = false;
        triggers_fire(store, trigger_subject_of(&stream->source), "error",
                      text_of_bytes(batch->strings[thread->point_value[index]]),
                      start_of_work(&stream->steps, time), time);
    }
    if (thread->serial == stream->steps.framework_thread && thread->n_span_start > 0)
        stream->steps.last_work = stream->steps.known_until;
}

void steps_skip_to(struct step_history *steps, int64_t time)
{
    steps->is_open = false;
    steps->were_unseen = true;
    if (steps->start != 0)
        steps->start = time;
}

void steps_see_batch(struct store *store, struct stored_stream *stream, const Profd__Batch *batch)
{
    struct step_history *steps = &stream->steps;
    int64_t offset = stream->source.hello->time_namespace_offset;
    steps->known_until = (int64_t)batch->until - offset;
    if (!triggers_watching(store, stream)) {
        steps_skip_to(steps, steps->known_until);
        return;
    }
    /* Where steps were dropped, the one before them would seem slow or stalled. */
    bool are_steps_whole = true;
    for (size_t index = 0; index < batch->n_losses; index++)
        are_steps_whole &= batch->losses[index]->reason != PROFD__LOSS_REASON__RING_FULL &&
                           batch->losses[index]->reason != PROFD__LOSS_REASON__DAMAGED;
    if ((steps->start == 0 || steps->were_unseen) && batch->open_step)
        begin_step(steps, batch->open_step->number, (int64_t)batch->open_step->start - offset);
    for (size_t index = 0; index < batch->n_threads; index++)
        see_thread(store, stream, batch, batch->threads[index], are_steps_whole);
    if (!are_steps_whole && steps->start != 0) {
        steps->is_open = false;
        steps->start = steps->known_until;
    }
}

/* ---- Stalls ---- */

/* One that has made a few steps and is in neither a step nor a span may never have meant to go on.
 */
static void check_stall(struct store *store, struct step_history *steps,
                        const struct trigger *subject, int64_t until, bool is_in_span)
{
    int64_t quiet = until - steps->start;
    int64_t usual = MAX(median_duration(steps->periods), median_duration(steps->durations));
    if (quiet / STALL_MEDIANS < usual ||
        (!steps->is_open && !is_in_span && steps->periods.count + 1 < STEPS_FOR_A_MEDIAN))
        return;
    steps->has_stalled = true;
    AUTO_BUFFER detail = {0};
    buffer_printf(&detail, "no step for %s since step %" PRId64, format_duration(quiet).text,
                  steps->number);
    struct firing *firing =
        triggers_fire(store, *subject, "stall", buffer_text(&detail), steps->start, until);
    /* What led up to a stall says more than the wait that follows. */
    if (firing)
        firing->trigger.focus =
            writer_ts_of(store_find_recent(store)->writer, steps->start + usual);
}

/* Such as one that waits for the others in init_process_group. */
static void check_start(struct store *store, struct stored_stream *stream, int64_t since,
                        int64_t until)
{
    const struct process_history *history = &stream->history;
    stream->steps.has_stalled = true;
    if (!history_is_meant_to_step(&store->streams, stream))
        return;
    AUTO_BUFFER detail = {0};
    buffer_printf(&detail,
                  "rank %" PRId64 " of %" PRId64 " has made no step, and no progress for %s",
                  history->rank, history->world_size, format_duration(until - since).text);
    struct firing *firing = triggers_fire(store, trigger_subject_of(&stream->source), "stall",
                                          buffer_text(&detail), since, until);
    if (firing)
        firing->trigger.focus = writer_ts_of(store_find_recent(store)->writer, since);
}

static bool is_overdue(const struct store *store, const struct step_history *steps, int64_t quiet)
{
    return store->config.triggers.stall > 0 && !steps->has_stalled &&
           quiet >= store->config.triggers.stall;
}

void steps_check_stream(struct store *store, struct stored_stream *stream, bool is_on_time)
{
    struct step_history *steps = &stream->steps;
    const struct process_history *history = &stream->history;
    int64_t now = host_now();
    bool is_frozen =
        is_on_time && !stream->source.hello->is_mute && now - stream->batches.last_heard > SILENCE;
    int64_t until = is_frozen ? now : steps->known_until;
    int64_t since = steps->start ? steps->start : history->last_progress;
    if (steps->is_after_framework_step)
        since = MAX(since, steps->last_work);
    struct open_session *recent =
        is_overdue(store, steps, until - since) ? triggers_watching(store, stream) : NULL;
    if (!recent)
        return;
    struct trigger subject = trigger_subject_of(&stream->source);
    if (steps->start)
        check_stall(store, steps, &subject, until,
                    writer_activity(recent->writer, &stream->source).is_in_span);
    else if (!history->has_made_step && history->world_size > 1)
        check_start(store, stream, since, until);
}

/* It lives and does not connect, so it is frozen. */
void steps_check_missing(struct store *store, struct missing_process *missing)
{
    struct step_history *steps = &missing->steps;
    int64_t now = host_now();
    if (missing->process.is_watched && missing->process.subject.pid > 0 && steps->start &&
        daemon_uptime() > SILENCE && is_overdue(store, steps, now - steps->start) &&
        store_find_recent(store))
        check_stall(store, steps, &missing->process.subject, now, missing->process.end.is_in_span);
}
