#include "client/lib/sampled_threads.h"

#include "client/lib/resource_limits.h"
#include "client/lib/slots.h"

#include <unistd.h>

enum {
    MOST_KEPT_FILES = 12,
    /* A thread that has been woken waits for a CPU without having run. So a blocked one is looked
     * at for so many samples more, and then with each whole set. */
    LOOKS_AT_STILL_THREAD = 2,
    /* A thread that was off its CPU for less than one part in so many has not blocked. */
    NEGLIGIBLE_PART = 256,
    /* One that waits for the GIL wakes every 5 ms, and runs for less than one part in so many. */
    WAKING_PART = 16,
    /* One that has run for less than one part in so many of a delay has not got far. */
    STARVED_PART = 8,
    REMEMBERED_SAMPLES = 4,
};

/* Waking up may take this long on a host with CPUs to spare. */
#define LATE (2 * MILLISECOND)
/* One sample stands for no longer a wait. */
#define LONGEST_STARVATION (2 * SECOND)

void sampled_threads_start(struct sampled_threads *threads)
{
    *threads =
        (struct sampled_threads){.places = HASH_MAP_OF(size_t),
                                 .spare_files = limits.may_keep_thread_files ? MOST_KEPT_FILES : 0,
                                 .has_exact_clocks = thread_cpu_time_is_exact()};
}

static void drop_files(struct sampled_threads *threads, struct sampled_thread *thread)
{
    threads->spare_files += thread_probe_close_files(&thread->probe);
}

void sampled_threads_free(struct sampled_threads *threads)
{
    FOR_EACH_SAMPLED (thread, threads)
        drop_files(threads, thread);
    free(threads->items);
    hash_map_free(&threads->places);
    *threads = (struct sampled_threads){0};
}

struct sampled_thread *sampled_threads_find(const struct sampled_threads *threads, pid_t tid)
{
    const size_t *place = hash_map_get(&threads->places, MAP_KEY(tid, 0));
    return place ? &threads->items[*place] : NULL;
}

void sampled_threads_add(struct sampled_threads *threads, pid_t tid)
{
    if (sampled_threads_find(threads, tid) || threads->count == MAX_SAMPLED_THREADS ||
        !ARRAY_RESERVE(threads->items, threads->capacity, threads->count + 1))
        return;
    size_t *place = hash_map_put(&threads->places, MAP_KEY(tid, 0));
    if (!place)
        return;
    *place = threads->count++;
    threads->items[*place] = (struct sampled_thread){
        .probe = THREAD_PROBE(0, tid), .may_be_renamed = true, .cpu_time = -1};
}

void sampled_threads_forget_absent(struct sampled_threads *threads)
{
    for (size_t index = threads->count; index-- > 0;) {
        struct sampled_thread *thread = &threads->items[index];
        if (thread->is_present)
            continue;
        drop_files(threads, thread);
        hash_map_remove(&threads->places, MAP_KEY(thread->probe.tid, 0));
        *thread = threads->items[--threads->count];
        if (index < threads->count)
            *(size_t *)hash_map_get(&threads->places, MAP_KEY(thread->probe.tid, 0)) = index;
    }
}

bool sampled_thread_has_run(const struct sampled_threads *threads,
                            const struct sampled_thread *thread)
{
    return !threads->has_exact_clocks || thread->cpu_time < 0 ||
           thread_cpu_time(thread->probe.tid) != thread->cpu_time;
}

/* The sampler is not always the same thread. */
static int64_t read_sampler_wait_time(struct sampled_threads *threads)
{
    if (threads->sampler.tid != gettid())
        threads->sampler = THREAD_PROBE(0, gettid());
    return thread_probe_wait_time(&threads->sampler);
}

bool sampled_threads_were_starved(struct sampled_threads *threads, int64_t lateness, int64_t period)
{
    if (!threads->has_exact_clocks || lateness > LONGEST_STARVATION ||
        read_sampler_wait_time(threads) - threads->sampler_wait_time < lateness * 3 / 4)
        return false;
    int64_t most_cpu_time = MAX(period, lateness / STARVED_PART);
    FOR_EACH_SAMPLED (thread, threads) {
        if (thread->cpu_time >= 0 &&
            thread_cpu_time(thread->probe.tid) - thread->cpu_time > most_cpu_time)
            return false;
    }
    return true;
}

/* A wait since the sample began may have made the next one late, so it must stay news. */
static void note_sampler_wait_time(struct sampled_threads *threads)
{
    int64_t wait_time = read_sampler_wait_time(threads);
    if (monotonic_now() - threads->timing.began < LATE)
        threads->sampler_wait_time = wait_time;
}

static bool is_settled(const struct sampled_thread *thread)
{
    if (thread->run.state == PROFD__THREAD_STATE__WAITING_FOR_CPU)
        return thread->still_samples > 0;
    return thread->still_samples > LOOKS_AT_STILL_THREAD &&
           (thread->run.state == PROFD__THREAD_STATE__BLOCKED ||
            thread->run.state == PROFD__THREAD_STATE__STATE_UNKNOWN);
}

void sampled_threads_read_clocks(struct sampled_threads *threads, struct sample_timing timing)
{
    threads->timing = timing;
    if (timing.looks_at_all || timing.lateness >= LATE)
        note_sampler_wait_time(threads);
    int64_t now = monotonic_now();
    int64_t elapsed = now - threads->time;
    threads->time = now;
    FOR_EACH_SAMPLED (thread, threads) {
        int64_t cpu_time = threads->has_exact_clocks ? thread_cpu_time(thread->probe.tid) : -1;
        bool is_known = cpu_time >= 0 && thread->cpu_time >= 0;
        bool is_still = is_known && cpu_time == thread->cpu_time;
        int64_t off_cpu = is_known ? elapsed - (cpu_time - thread->cpu_time) : elapsed;
        thread->is_busy = off_cpu < elapsed / NEGLIGIBLE_PART;
        thread->has_hardly_run = is_known && elapsed - off_cpu < elapsed / WAKING_PART;
        thread->unsampled_cpu_time += elapsed - off_cpu;
        thread->cpu_time = cpu_time;
        thread->still_samples = is_still ? MIN(thread->still_samples, UINT16_MAX) + 1 : 0;
        thread->may_be_renamed |= !is_still;
        thread->is_settled = !timing.looks_at_all && is_settled(thread);
        thread->is_present = false;
        if (thread->is_settled)
            drop_files(threads, thread);
    }
}

void sampled_threads_read_rings(struct sampled_threads *threads)
{
    for (size_t index = 0, count = slots_count(); index < count; index++) {
        const struct slot *slot = slots[index];
        pid_t tid =
            LOAD_ACQUIRE(slot->identity.serial) ? (pid_t)LOAD_RELAXED(slot->identity.tid) : 0;
        struct sampled_thread *thread = sampled_threads_find(threads, tid);
        if (thread)
            thread->ring_head = LOAD_RELAXED(slot->writer.head);
    }
}

static struct thread_state read_state(struct sampled_threads *threads,
                                      struct sampled_thread *thread, bool held_gil,
                                      const struct python_snapshot *python)
{
    const struct thread_state on_cpu = {PROFD__THREAD_STATE__ON_CPU};
    if (thread->is_busy)
        return on_cpu;
    if (threads->has_exact_clocks && thread->still_samples == 0) {
        /* One that ran Python while its stack was read may have blocked since, somewhere else. */
        int64_t cpu_time = thread_cpu_time(thread->probe.tid);
        bool has_run = cpu_time > thread->cpu_time;
        if (has_run &&
            ((held_gil && thread->cpu_time >= 0) || thread_cpu_time(thread->probe.tid) > cpu_time))
            return on_cpu;
    }
    bool is_active = thread->still_samples == 0;
    thread->probe.spare_files = is_active ? &threads->spare_files : NULL;
    struct thread_state state =
        is_active ? thread_probe_displaced_state(&thread->probe, python, threads->has_exact_clocks,
                                                 held_gil)
                  : thread_probe_state(&thread->probe, python);
    return state.state == PROFD__THREAD_STATE__WAITING_FOR_GIL && held_gil ? on_cpu : state;
}

static uint64_t hash_stack(const struct python_thread *stack, uint64_t text_generation)
{
    uint64_t hash = text_generation + 1;
    for (size_t index = 0; index < stack->frame_count; index++) {
        const struct python_frame *frame = &stack->frames[index];
        hash = (hash ^ ((uint64_t)frame->function << 32 | frame->file)) * 0x9e3779b97f4a7c15U;
        hash =
            ((hash ^ hash >> 32) + frame->line * 2UL + frame->is_generator) * 0xd6e8feb86659fd93U;
        hash ^= hash >> 32;
    }
    return hash;
}

/* On a busy host each of its wake-ups leaves it long in line for a CPU, only to wait again. */
static bool still_waits_for_gil(const struct sampled_thread *thread, uint64_t stack_hash,
                                const struct python_snapshot *python)
{
    return thread->run.state == PROFD__THREAD_STATE__WAITING_FOR_GIL &&
           thread->run.stack_hash == stack_hash && thread->has_hardly_run && python->gil_holder &&
           python->gil_holder != thread->probe.tid;
}

/* A sampler that is throttled with its job wakes just when the job gets to run, and so sees it run,
 * or block after it has run. The scheduler's totals tell what it did when the sample was
 * due. */
static bool waited_when_due(const struct sampled_threads *threads, struct sampled_thread *thread,
                            Profd__ThreadState state)
{
    if (threads->timing.lateness < LATE || !threads->has_exact_clocks || thread->still_samples > 0)
        return false;
    struct wait_reading before = thread->wait;
    thread->wait = (struct wait_reading){threads->time, thread_probe_wait_time(&thread->probe)};
    int64_t waited = thread->wait.total - before.total;
    if (before.time == 0 || waited < threads->timing.lateness / 2)
        return false;
    if (state == PROFD__THREAD_STATE__ON_CPU)
        return !thread->is_busy && thread->unsampled_cpu_time < threads->timing.duration / 2;
    return state == PROFD__THREAD_STATE__BLOCKED && waited > (threads->time - before.time) * 3 / 4;
}

static void settle_cpu_time(struct sampled_thread *thread, Profd__ThreadState state,
                            int64_t duration)
{
    int64_t left =
        thread->unsampled_cpu_time - (state == PROFD__THREAD_STATE__ON_CPU ? duration : 0);
    thread->unsampled_cpu_time =
        CLAMP(left, -REMEMBERED_SAMPLES * duration, REMEMBERED_SAMPLES * duration);
}

struct sample sampled_thread_observe(struct sampled_threads *threads, struct sampled_thread *thread,
                                     const struct python_thread *stack,
                                     const struct python_snapshot *python)
{
    struct thread_state state = read_state(threads, thread, stack->holds_gil, python);
    if (waited_when_due(threads, thread, state.state))
        state = (struct thread_state){PROFD__THREAD_STATE__WAITING_FOR_CPU};
    settle_cpu_time(thread, state.state, threads->timing.duration);
    uint64_t stack_hash = hash_stack(stack, python->text_generation);
    if (state.state == PROFD__THREAD_STATE__WAITING_FOR_CPU &&
        still_waits_for_gil(thread, stack_hash, python))
        state.state = PROFD__THREAD_STATE__WAITING_FOR_GIL;
    bool waits_for_gil = state.state == PROFD__THREAD_STATE__WAITING_FOR_GIL;
    return (struct sample){.state = state.state,
                           .system_call = state.system_call,
                           .holds_gil = stack->holds_gil,
                           .waits_for_storage = state.waits_for_storage,
                           .gil_holder = waits_for_gil ? python->gil_holder : 0,
                           .stack_hash = stack_hash,
                           .ring_head = thread->ring_head};
}
