#include "client/lib/waits.h"

#include "proto/wire/wire_limits.h"

#define LEAST_PATIENCE SECOND
#define TIME_TO_FORGET_A_DUMP (20 * MINUTE)

enum {
    LOOKS_PER_LISTING = 4,
    DUMPS_WITH_LEAST_PATIENCE = 4,
    MOST_DOUBLINGS = 10,
    REMEMBERED_PLACES = 2048,
};

struct place_history {
    int64_t dump_count;
    int64_t last_dump;
};

/* ---- Looking ---- */

static void list_threads(struct waits *waits)
{
    tid_list_read(&waits->threads, 0);
    for (size_t index = 0; index < waits->threads.count; index++) {
        if (waits->by_tid.count < MAX_SAMPLED_THREADS)
            hash_map_put(&waits->by_tid, MAP_KEY(waits->threads.items[index], 0));
    }
}

static void forget_ended(struct waits *waits)
{
    pid_t ended[256];
    size_t count = 0;
    do {
        count = 0;
        MAP_FOR_EACH (struct wait, entry, &waits->by_tid) {
            if (entry.value->cpu_time < 0 && count < COUNT_OF(ended))
                ended[count++] = (pid_t)entry.key.first;
        }
        for (size_t index = 0; index < count; index++)
            hash_map_remove(&waits->by_tid, MAP_KEY(ended[index], 0));
    } while (count == COUNT_OF(ended));
}

void waits_look(struct waits *waits, bool must_list, wait_ending *end, void *context)
{
    if (waits->look_count == 0) {
        waits->by_tid = HASH_MAP_OF(struct wait);
        waits->places = RECENT_MAP_OF(struct place_history, REMEMBERED_PLACES);
    }
    if (waits->look_count++ % LOOKS_PER_LISTING == 0 || must_list)
        list_threads(waits);
    int64_t now = monotonic_now();
    MAP_FOR_EACH (struct wait, entry, &waits->by_tid) {
        struct wait *wait = entry.value;
        pid_t tid = (pid_t)entry.key.first;
        int64_t cpu_time = thread_cpu_time(tid);
        if (cpu_time == wait->cpu_time && wait->since != 0)
            wait->last_seen = now;
        else if (!wait->owes_ending || end(context, tid, wait))
            *wait = (struct wait){cpu_time, now, now, .patience = LEAST_PATIENCE};
    }
    forget_ended(waits);
}

struct wait *waits_find_unbroken(const struct waits *waits, pid_t tid)
{
    struct wait *wait = hash_map_get(&waits->by_tid, MAP_KEY(tid, 0));
    return wait && wait->cpu_time == thread_cpu_time(tid) ? wait : NULL;
}

/* ---- Choosing ---- */

bool wait_is_long(const struct wait *wait)
{
    return !wait->is_dumped && wait->last_seen - wait->since >= wait->patience;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return (hash ^ value) * 0x9e3779b97f4a7c15 + 1;
}

/* 0 if it is not blocked. */
static uint64_t place_of(pid_t tid, const struct python_snapshot *python)
{
    struct thread_state state = thread_probe_state(&THREAD_PROBE(0, tid), python);
    uint64_t place = mix(mix(0, state.stack_pointer), state.instruction_pointer);
    for (size_t index = 0; index < python->thread_count; index++) {
        const struct python_thread *thread = &python->threads[index];
        for (size_t depth = 0; thread->tid == tid && depth < thread->frame_count; depth++)
            place = mix(mix(place, thread->frames[depth].function), thread->frames[depth].line);
    }
    return state.stack_pointer ? place | 1 : 0;
}

bool waits_deserves_dump(struct waits *waits, pid_t tid, struct wait *wait,
                         const struct python_snapshot *python)
{
    wait->place = wait->place ? wait->place : place_of(tid, python);
    struct map_key key = MAP_KEY(wait->place, 0);
    struct place_history *known = wait->place ? recent_map_get(&waits->places, key) : NULL;
    struct place_history history = known ? *known : (struct place_history){0};
    int64_t forgotten = (wait->last_seen - history.last_dump) / TIME_TO_FORGET_A_DUMP;
    int64_t count = MAX(history.dump_count - forgotten, 0);
    int64_t needed = LEAST_PATIENCE
                     << CLAMP(count + 1 - DUMPS_WITH_LEAST_PATIENCE, 0, MOST_DOUBLINGS);
    int64_t length = wait->last_seen - wait->since;
    /* If no dump comes of it, it is not tried again at every look. */
    wait->patience = length < needed ? needed : 2 * length;
    known = wait->place && length >= needed ? recent_map_put(&waits->places, key) : NULL;
    if (known)
        *known = (struct place_history){count + 1, wait->last_seen};
    return known;
}

void waits_start_over(struct waits *waits)
{
    MAP_FOR_EACH (struct wait, entry, &waits->by_tid) {
        entry.value->is_dumped = false;
        entry.value->patience = LEAST_PATIENCE;
    }
    recent_map_free(&waits->places);
}

void waits_free(struct waits *waits)
{
    hash_map_free(&waits->by_tid);
    recent_map_free(&waits->places);
    free(waits->threads.items);
    *waits = (struct waits){0};
}
