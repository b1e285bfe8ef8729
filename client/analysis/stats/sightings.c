#include "client/analysis/stats/sightings.h"

#include "proto/wire/native_text.h"
#include "schema/session/gaps.h"
#include "schema/session/waits.h"

/* A dump that is not known to last stands in for so long, if no sample contradicts it. */
#define OLDEST_PASSING_DUMP SECOND

/* The times of a loss may be a little off those of the slots that it emptied. */
#define LOSS_SLACK (100 * MILLISECOND)

enum {
    MOST_JOINED_LOSSES = 64
};

struct thread {
    struct sighting sample;
    struct sighting dump;
    bool is_wait_open; /* the dump is of a wait whose end has not been met yet */
    bool has_left;     /* that wait, before the moment */
    bool is_past;      /* a dump after the moment has been met */
};

struct search {
    struct reader *reader;
    const struct sightings_request *request;
    struct hash_map threads;
    int64_t sampled_until;
    int64_t lost_since; /* samples are missing from here to the moment; INT64_MAX if none are */
    bool has_summaries;
};

static struct thread *thread_of(struct search *search, const struct sample_run *run)
{
    struct thread *thread = hash_map_put(&search->threads, MAP_KEY(run->thread_id, 0));
    sql_check_memory(&search->reader->sql, thread);
    return thread;
}

static void note(struct search *search, struct sighting *sighting, const struct sample_run *run,
                 int64_t since, int64_t until)
{
    *sighting = (struct sighting){.is_found = true,
                                  .since = since,
                                  .until = until,
                                  .taken_ts = run->event->ts,
                                  .run = *run,
                                  .stack = sighting->stack,
                                  .native = sighting->native};
    sighting->run.stack = sighting->run.native = text_of("");
    sighting->run.event = NULL;
    buffer_clear(&sighting->stack);
    buffer_clear(&sighting->native);
    buffer_append(&sighting->stack, run->stack.data, run->stack.size);
    buffer_append(&sighting->native, run->native.data, run->native.size);
    sql_check_memory(&search->reader->sql, !sighting->stack.failed && !sighting->native.failed);
}

/* ---- Samples ---- */

static bool may_take_samples(const struct search *search, const struct gap *gap)
{
    unsigned traits = loss_reason_named(gap->reason)->traits;
    return (gap->process_id == 0 || gap->process_id == search->request->process_id) &&
           !gap_is_thinned(gap) &&
           ((traits & LOSS_OF_SAMPLES) || !(traits & (LOSS_NO_HOLE | LOSS_OF_GPU)));
}

/* The earliest start of the losses around that time; INT64_MAX if there are none. */
static int64_t start_of_losses(const struct search *search, int64_t ts)
{
    struct selection window = selection_at(&SELECT_ALL, ts - LOSS_SLACK, ts + LOSS_SLACK);
    size_t count = 0;
    AUTO_FREE struct gap *gaps = gaps_find(search->reader, &window, &count);
    int64_t start = INT64_MAX;
    for (size_t index = 0; gaps && index < count; index++) {
        if (!gaps[index].is_pending && may_take_samples(search, &gaps[index]))
            start = MIN(start, gaps[index].whole.from);
    }
    return start;
}

static void find_losses(struct search *search)
{
    search->lost_since = start_of_losses(search, search->request->ts);
    for (int count = 0; search->lost_since != INT64_MAX && count < MOST_JOINED_LOSSES; count++) {
        int64_t earlier = start_of_losses(search, search->lost_since);
        if (earlier >= search->lost_since)
            break;
        search->lost_since = earlier;
    }
}

/* A long run is stored in pieces. */
static bool goes_on(const struct sighting *sample, const struct sample_run *run)
{
    return sample->is_found && sample->until + 1 == run->event->ts &&
           sample->run.state == run->state && sample->run.system_call_id == run->system_call_id &&
           text_equal(buffer_text(&sample->stack), run->stack);
}

static void find_samples(struct search *search, int64_t from, int64_t to)
{
    const struct sightings_request *request = search->request;
    struct selection window = selection_at(&SELECT_ALL, from, to);
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, search->reader, &window, EVENT_SAMPLES, request->process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        search->has_summaries |= run.is_summary;
        struct thread *thread = run.is_summary ? NULL : thread_of(search, &run);
        int64_t until = run.event->ts + run.event->dur - !run.is_open;
        if (!thread || until < run.event->ts)
            continue;
        int64_t since = goes_on(&thread->sample, &run) ? thread->sample.since : run.event->ts;
        note(search, &thread->sample, &run, since, until);
        search->sampled_until = MAX(search->sampled_until, until);
    }
}

static bool has_sample(const struct search *search, const struct thread *thread)
{
    const struct sightings_request *request = search->request;
    int64_t ts =
        request->takes_last_samples ? MIN(search->sampled_until, request->ts) : request->ts;
    return thread->sample.is_found && thread->sample.until >= ts;
}

/* ---- Dumps ---- */

static void meet_dump(struct search *search, struct thread *thread, const struct sample_run *run)
{
    int64_t moment = search->request->ts;
    int64_t left = native_text_duration(run->native, NATIVE_LEFT);
    int64_t waited = native_text_duration(run->native, NATIVE_WAITED);
    int64_t since = run->ts - MAX(waited, 0);
    thread->is_past = run->ts > moment;
    if (left >= 0) {
        if (thread->is_wait_open)
            thread->dump.until = MAX(thread->dump.until, run->ts - left);
        thread->has_left = !thread->is_past;
    } else if (since <= moment) {
        note(search, &thread->dump, run, since, run->ts);
        thread->has_left = false;
    }
    thread->is_wait_open = waited >= 0 && !thread->is_past;
}

static void find_dumps(struct search *search)
{
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, search->reader, &SELECT_ALL, EVENT_STACK_DUMP,
                      search->request->process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        struct thread *thread = thread_of(search, &run);
        if (thread && !thread->is_past)
            meet_dump(search, thread, &run);
    }
}

/* ---- Choosing ---- */

static bool agree(const struct sighting *sample, const struct sighting *dump)
{
    return sample->run.state == dump->run.state &&
           sample->run.system_call_id == dump->run.system_call_id &&
           text_equal(buffer_text(&sample->stack), buffer_text(&dump->stack));
}

static bool has_ended_by(const struct search *search, const struct sighting *sighting)
{
    return SQL_INT(&search->reader->sql, 0,
                   "SELECT end_ts < ? FROM main.threads WHERE thread_id = ?",
                   sql_int(search->request->ts), sql_int(sighting->run.thread_id));
}

static const struct sighting *choose(const struct search *search, struct thread *thread)
{
    const struct sightings_request *request = search->request;
    const struct sighting *sample = has_sample(search, thread) ? &thread->sample : NULL;
    struct sighting *dump = &thread->dump;
    if (!dump->is_found)
        return sample;
    bool is_confirmed = sample && agree(sample, dump);
    if (dump->taken_ts >= request->asked_ts) {
        dump->since = is_confirmed ? MIN(dump->since, sample->since) : dump->since;
        dump->until = request->ts;
        return dump;
    }
    if (sample ? !is_confirmed : thread->has_left || has_ended_by(search, dump))
        return sample;
    struct time_range unseen = {dump->until, request->ts};
    if (thread->is_wait_open && !waits_may_lack_ends(search->reader, request->process_id, unseen))
        dump->until = request->ts;
    if (dump->until < request->ts &&
        (thread->has_left || request->ts - dump->until > OLDEST_PASSING_DUMP))
        return sample;
    dump->since = sample ? MIN(dump->since, sample->since) : dump->since;
    return dump;
}

/* Any other thread than the main one may simply have left Python, or ended. */
static const struct sighting *last_of(const struct search *search, struct thread *thread)
{
    struct sighting *sample = &thread->sample;
    if (!sample->is_found || search->has_summaries)
        return NULL;
    bool is_cut_off = sample->until >= search->lost_since - sample->run.period;
    sample->is_last = is_cut_off && !has_ended_by(search, sample);
    sample->is_last |=
        SQL_INT(&search->reader->sql, 0, "SELECT tid = ? FROM main.threads WHERE thread_id = ?",
                sql_int(search->request->main_tid), sql_int(sample->run.thread_id));
    return sample->is_last ? sample : NULL;
}

enum absence sightings_find(struct reader *reader, const struct sightings_request *request,
                            void (*take)(void *context, const struct sighting *sighting),
                            void *context)
{
    struct search search = {reader, request, HASH_MAP_OF(struct thread), INT64_MIN};
    find_losses(&search);
    find_samples(&search, MIN(request->ts, search.lost_since) - OLDEST_LAST_SAMPLE,
                 request->ts + 1);
    find_dumps(&search);
    MAP_FOR_EACH (struct thread, entry, &search.threads) {
        const struct sighting *chosen = choose(&search, entry.value);
        chosen = chosen ? chosen : last_of(&search, entry.value);
        if (chosen)
            take(context, chosen);
        buffer_free(&entry.value->sample.stack);
        buffer_free(&entry.value->sample.native);
        buffer_free(&entry.value->dump.stack);
        buffer_free(&entry.value->dump.native);
    }
    hash_map_free(&search.threads);
    if (search.has_summaries)
        return ABSENCE_EXPIRED;
    return search.lost_since != INT64_MAX ? ABSENCE_LOST : ABSENCE_NO_PYTHON;
}
