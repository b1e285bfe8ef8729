/*
 * The interpreter says that a collection is under way, but not in which thread. Mostly that is the
 * one that runs Python. But a finalizer may give up the GIL, and others then run while the
 * collection waits. So the thread is certain only if no other can have run since the collection
 * began. Otherwise one that is in a finalizer is likelier than the one that runs, and either
 * counts only while it runs, and only until it leaves the place where it was first seen.
 */
#include "client/stacks/python_garbage.h"

#include "common/clock.h"

/* Frames that were read later than this after the census may be from long after the collection. */
#define PROMPTLY (200 * MICROSECOND)

static struct python_thread *thread_of(const struct python_sighting *sighting, pid_t tid)
{
    for (size_t index = 0; index < sighting->thread_count; index++)
        if (sighting->threads[index].tid == tid)
            return &sighting->threads[index];
    return NULL;
}

static bool text_ends_with(struct text text, const char *end)
{
    size_t size = strlen(end);
    return text.size >= size && memcmp(text.data + text.size - size, end, size) == 0;
}

static bool is_finalizer(const struct python_sites *sites, const struct python_frame *frame)
{
    struct text function = string_table_get(&sites->texts, frame->function);
    return text_ends_with(function, "__del__") ||
           (text_ends_with(function, "__call__") &&
            text_ends_with(string_table_get(&sites->texts, frame->file), "/weakref.py"));
}

/* How many frames are outside its outermost finalizer. */
static size_t depth_outside_finalizer(const struct python_sites *sites,
                                      const struct python_thread *thread)
{
    size_t depth = 0;
    while (depth < thread->frame_count && !is_finalizer(sites, &thread->frames[depth]))
        depth++;
    return depth;
}

static bool is_in_finalizer(const struct python_sites *sites, const struct python_thread *thread)
{
    return depth_outside_finalizer(sites, thread) < thread->frame_count;
}

/* NULL if there is none. */
static const struct python_thread *likeliest(const struct python_sighting *sighting)
{
    const struct python_thread *runner =
        sighting->census->is_runner_running ? thread_of(sighting, sighting->runner) : NULL;
    if (runner && is_in_finalizer(sighting->sites, runner))
        return runner;
    for (size_t index = 0; index < sighting->thread_count; index++)
        if (is_in_finalizer(sighting->sites, &sighting->threads[index]))
            return &sighting->threads[index];
    return runner;
}

static uint32_t hash_place(const struct python_frame *frames, size_t depth)
{
    uint32_t hash = 0;
    for (size_t index = 0; index < depth; index++) {
        uint32_t fields[] = {hash, frames[index].function, frames[index].instruction};
        hash = text_hash((struct text){(const char *)fields, sizeof fields});
    }
    return hash;
}

static void choose_likely(struct python_garbage *garbage, const struct python_sighting *sighting)
{
    const struct python_thread *thread = likeliest(sighting);
    if (!thread || thread->frame_count == 0)
        return;
    garbage->certainty = COLLECTOR_LIKELY;
    garbage->tid = thread->tid;
    garbage->depth = depth_outside_finalizer(sighting->sites, thread);
    garbage->place = hash_place(thread->frames, garbage->depth);
}

static bool has_left(const struct python_garbage *garbage, const struct python_thread *thread)
{
    return !thread || (thread->frame_count > 0 &&
                       (thread->frame_count < garbage->depth ||
                        hash_place(thread->frames, garbage->depth) != garbage->place));
}

static void note_new_collection(struct python_garbage *garbage,
                                const struct python_sighting *sighting)
{
    /* A forked child may have inherited a collection that nobody will end. */
    bool is_certain =
        garbage->has_looked && sighting->runner &&
        (sighting->sites->target->is_free_threaded ? sighting->census->are_others_suspended
                                                   : sighting->has_gil_stayed);
    garbage->certainty = is_certain ? COLLECTOR_CERTAIN : COLLECTOR_UNKNOWN;
    garbage->tid = sighting->runner;
}

/* 0 if it is not known. */
static pid_t find_collector(struct python_garbage *garbage, const struct python_sighting *sighting)
{
    const struct python_census *census = sighting->census;
    if (!python_is_same_collection(garbage->last_seen, census->collection))
        note_new_collection(garbage, sighting);
    if (garbage->certainty == COLLECTOR_UNKNOWN)
        choose_likely(garbage, sighting);
    else if (garbage->certainty == COLLECTOR_LIKELY &&
             has_left(garbage, thread_of(sighting, garbage->tid)))
        garbage->certainty = COLLECTOR_MISTAKEN;
    bool is_running = garbage->tid == sighting->runner && census->is_runner_running;
    return garbage->certainty == COLLECTOR_CERTAIN ||
                   (garbage->certainty == COLLECTOR_LIKELY && is_running)
               ? garbage->tid
               : 0;
}

static bool were_frames_in_time(const struct python_sighting *sighting)
{
    const struct python_census *census = sighting->census;
    return monotonic_now() - census->collection.seen_at < PROMPTLY ||
           python_census_still_collects(census, sighting->sites->target);
}

/* A stack that is full makes room in its middle. */
static void add_frame(struct python_garbage *garbage, struct python_sites *sites,
                      struct python_thread *thread)
{
    struct python_frame *frames = garbage->frames;
    size_t count = thread->frame_count;
    memcpy(frames, thread->frames, count * sizeof *frames);
    if (count == MAX_STACK_DEPTH) {
        size_t half = MAX_STACK_DEPTH / 2;
        memmove(frames + half, frames + half + 1, (--count - half) * sizeof *frames);
        if (!python_sites_stand_in(sites, FRAMES_LEFT_OUT_NAME, &frames[half - 1]))
            return;
    }
    if (!python_sites_stand_in(sites, GARBAGE_COLLECTION_NAME, &frames[count]))
        return;
    thread->frames = frames;
    thread->frame_count = count + 1;
}

void python_garbage_mark(struct python_garbage *garbage, const struct python_sighting *sighting)
{
    const struct python_collection *collection = &sighting->census->collection;
    struct python_thread *thread =
        collection->is_on ? thread_of(sighting, find_collector(garbage, sighting)) : NULL;
    if (thread && thread->frame_count > 0 && were_frames_in_time(sighting))
        add_frame(garbage, sighting->sites, thread);
    garbage->last_seen = *collection;
    garbage->has_looked = true;
}
