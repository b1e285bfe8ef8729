#include "client/analysis/stats/sightings.h"

#include "proto/wire/native_text.h"
#include "schema/session/waits.h"

/* A dump that is not known to last stands in for so long, if no sample contradicts it. */
#define OLDEST_PASSING_DUMP SECOND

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
    *sighting = (struct sighting){true, since,           until,           run->event->ts,
                                  *run, sighting->stack, sighting->native};
    sighting->run.stack = sighting->run.native = text_of("");
    sighting->run.event = NULL;
    buffer_clear(&sighting->stack);
    buffer_clear(&sighting->native);
    buffer_append(&sighting->stack, run->stack.data, run->stack.size);
    buffer_append(&sighting->native, run->native.data, run->native.size);
    sql_check_memory(&search->reader->sql, !sighting->stack.failed && !sighting->native.failed);
}

/* ---- Samples ---- */

static void find_samples(struct search *search)
{
    const struct sightings_request *request = search->request;
    int64_t reach = request->takes_last_samples ? OLDEST_LAST_SAMPLE : 1;
    struct selection window = selection_at(&SELECT_ALL, request->ts - reach, request->ts + 1);
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, search->reader, &window, EVENT_SAMPLES, request->process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        search->has_summaries |= run.is_summary;
        struct thread *thread = run.is_summary ? NULL : thread_of(search, &run);
        int64_t until = run.event->ts + run.event->dur - !run.is_open;
        if (!thread || until < run.event->ts)
            continue;
        note(search, &thread->sample, &run, run.event->ts, until);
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

static bool has_ended_by(const struct search *search, const struct sighting *dump)
{
    return SQL_INT(&search->reader->sql, 0,
                   "SELECT end_ts < ? FROM main.threads WHERE thread_id = ?",
                   sql_int(search->request->ts), sql_int(dump->run.thread_id));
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

bool sightings_find(struct reader *reader, const struct sightings_request *request,
                    void (*take)(void *context, const struct sighting *sighting), void *context)
{
    struct search search = {reader, request, HASH_MAP_OF(struct thread), INT64_MIN};
    find_samples(&search);
    find_dumps(&search);
    MAP_FOR_EACH (struct thread, entry, &search.threads) {
        const struct sighting *chosen = choose(&search, entry.value);
        if (chosen)
            take(context, chosen);
        buffer_free(&entry.value->sample.stack);
        buffer_free(&entry.value->sample.native);
        buffer_free(&entry.value->dump.stack);
        buffer_free(&entry.value->dump.native);
    }
    hash_map_free(&search.threads);
    return search.has_summaries;
}
