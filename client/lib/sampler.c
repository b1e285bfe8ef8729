#include "client/lib/sampler.h"

#include "client/include/profd_python.h"
#include "client/lib/growth_probe.h"
#include "client/lib/modules.h"
#include "client/lib/sample_schedule.h"
#include "client/lib/sampled_threads.h"
#include "client/lib/settings.h"
#include "client/lib/shared_memory.h"

#include <errno.h>

/* A daemon that has lost batches knows all threads again after this long. */
#define WHOLE_PERIOD (2 * SECOND)
/* With thousands of threads, whole sets are so rare that they take one part in so many of a CPU. */
enum {
    WHOLE_SETS_SHARE = 200
};

enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_READER, /* for good */
    OBSTACLE_DAEMON,
};

static struct {
    struct python_reader *reader;
    size_t searched_modules;
    int64_t blind_since; /* 0 unless a shortage keeps the reader from opening */
    enum obstacle obstacle;
    enum obstacle reported_obstacle;
    struct failure failure;

    bool is_on;
    bool is_reading; /* as opposed to whoever has borrowed the reader */
    struct sample_schedule schedule;
    struct sampled_threads threads;
    struct stacks_message message;
    struct growth_probe growth;
    bool is_growing; /* at the sample at hand */
    size_t live_threads;
    bool has_runs;
    uint64_t observed_ticks;
    int64_t next_whole;
} sampler;

/* In the region at once, where a salvage finds it. A daemon from before stacks, which may not have
 * said its version yet, stores it under another reason. */
static void lose(Profd__LossReason reason, int64_t samples)
{
    if (samples > 0)
        shared_memory_count_loss(&shared_memory.header->losses[reason], (uint64_t)samples,
                                 sampler.observed_ticks);
}

static void miss(int64_t samples)
{
    lose(PROFD__LOSS_REASON__MISSED_SAMPLE, samples);
}

/* ---- Starting and stopping ---- */

static bool is_settled(void *unused, pid_t tid)
{
    (void)unused;
    const struct sampled_thread *thread = sampled_threads_find(&sampler.threads, tid);
    return sampler.is_reading && thread && thread->is_settled;
}

/* For when the reader cannot look. A program without Python has no stacks to miss. */
static bool seems_to_have_python(void)
{
    size_t count = 0;
    Profd__Module **modules = modules_list(&count);
    for (size_t index = 0; index < count; index++) {
        if (strstr(basename(modules[index]->path), "python"))
            return true;
    }
    return false;
}

/* Nothing is known of the threads yet, so they count as one. */
static void miss_while_blind(bool is_blind)
{
    int64_t now = monotonic_now();
    int64_t since = sampler.blind_since ? sampler.blind_since : now;
    int64_t slot_count = (now - since) / settings.sample_period;
    miss(slot_count);
    sampler.observed_ticks = ticks_read(shared_memory.header->use_tsc);
    sampler.blind_since = is_blind ? since + slot_count * settings.sample_period : 0;
}

/* A program may load Python at any time. The lock keeps a fork away. */
static bool find_python(void)
{
    size_t count = 0;
    modules_list(&count);
    if (LOAD_RELAXED(shared_memory.header->epoch) == 0) {
        sampler.blind_since = 0;
        return false;
    }
    if (sampler.reader || count == sampler.searched_modules || settings.sample_period == 0 ||
        LOAD_RELAXED(sampler.obstacle) == OBSTACLE_READER)
        return false;
    modules_lock();
    struct python_reader *reader = NULL;
    int result = python_reader_open(&reader, 0, &sampler.failure);
    bool is_hindered = result < 0 && result != -ENOENT && seems_to_have_python();
    bool is_for_good = result == -ENOTSUP || (result == -EPERM && is_hindered);
    bool may_pass = result == -EAGAIN || result == -ENOMEM;
    miss_while_blind(may_pass && is_hindered);
    if (!may_pass)
        sampler.searched_modules = count;
    if (is_for_good)
        STORE_RELAXED(sampler.obstacle, OBSTACLE_READER);
    if (result == 0) {
        python_reader_skip_if(reader, is_settled, NULL);
        STORE_RELEASE(sampler.reader, reader);
    }
    modules_unlock();
    return result == 0;
}

static bool report_obstacle(void)
{
    enum obstacle obstacle = LOAD_RELAXED(sampler.obstacle);
    if (obstacle == sampler.reported_obstacle)
        return false;
    sampler.reported_obstacle = obstacle;
    AUTO_BUFFER gap = {0};
    if (obstacle != OBSTACLE_NONE)
        buffer_printf(&gap, "Python's stacks: %s",
                      obstacle == OBSTACLE_READER
                          ? sampler.failure.message
                          : "the daemon is too old to store them; restart it from this release");
    debug_log("missing: %s", buffer_string(&gap));
    profd_collector_set_property("missing_stacks", buffer_string(&gap));
    return true;
}

bool sampler_prepare(void)
{
    bool has_found = find_python();
    return report_obstacle() || has_found;
}

static void start(void)
{
    sample_schedule_start(&sampler.schedule, settings.sample_period, monotonic_now());
    sampled_threads_start(&sampler.threads);
    sampler.observed_ticks = ticks_read(shared_memory.header->use_tsc);
    sampler.live_threads = 1;
    sampler.next_whole = 0;
    sampler.is_on = true;
}

static struct stacks_message *stop(void)
{
    struct stacks_message *ending = sampler_end_runs();
    sampled_threads_free(&sampler.threads);
    sampler.is_on = false;
    return ending;
}

static bool is_too_old(uint32_t daemon_version)
{
    return daemon_version != 0 && daemon_version < PROTOCOL_VERSION_WITH_STACKS;
}

struct stacks_message *sampler_obey(bool is_recording, uint32_t daemon_version)
{
    if (!LOAD_ACQUIRE(sampler.reader))
        return NULL;
    if (sampler.obstacle != OBSTACLE_READER)
        STORE_RELAXED(sampler.obstacle,
                      is_too_old(daemon_version) ? OBSTACLE_DAEMON : OBSTACLE_NONE);
    bool is_wanted = is_recording && sampler.obstacle == OBSTACLE_NONE;
    if (is_wanted && !sampler.is_on)
        start();
    return sampler.is_on && !is_wanted ? stop() : NULL;
}

void sampler_describe_all(void)
{
    sampler.next_whole = 0;
}

int64_t sampler_due(void)
{
    return sampler.is_on ? sampler.schedule.due : INT64_MAX;
}

bool sampler_sees_threads(void)
{
    return sampler.is_on && sampler.has_runs;
}

struct python_reader *sampler_lend_reader(void)
{
    return sampler.is_on ? sampler.reader : NULL;
}

void sampler_drop(void)
{
    sampled_threads_free(&sampler.threads);
    stacks_message_free(&sampler.message);
    if (sampler.reader)
        python_reader_close(sampler.reader);
    /* The child has its parent's properties. */
    enum obstacle reported = sampler.reported_obstacle;
    memset(&sampler, 0, sizeof sampler);
    sampler.reported_obstacle = reported;
}

/* ---- Ending runs ---- */

static bool begin_message(int64_t start, int64_t time, bool is_whole, size_t most_threads)
{
    bool has_memory = stacks_message_begin(&sampler.message, most_threads);
    sampler.message.stacks.period = (uint64_t)sampler.schedule.period;
    sampler.message.stacks.start = (uint64_t)start;
    sampler.message.stacks.time = (uint64_t)time;
    sampler.message.stacks.is_whole = is_whole;
    return has_memory;
}

static struct stacks_message *message_if_news(void)
{
    const Profd__Stacks *stacks = &sampler.message.stacks;
    return stacks->is_whole || stacks->n_samples > 0 ? &sampler.message : NULL;
}

static void end_run(struct sampled_thread *thread)
{
    if (thread->run.state != PROFD__THREAD_STATE__NOT_SAMPLED && !sampler.message.stacks.is_whole)
        stacks_message_add(&sampler.message, thread->probe.tid);
    thread->run = (struct sample){0};
}

static struct stacks_message *end_runs_at(int64_t start)
{
    if (!sampler.has_runs)
        return NULL;
    begin_message(start, MAX(start, monotonic_now()), true, 0);
    FOR_EACH_SAMPLED (thread, &sampler.threads)
        end_run(thread);
    sampler.has_runs = false;
    return &sampler.message;
}

struct stacks_message *sampler_end_runs(void)
{
    return end_runs_at(sampler.schedule.slot_start);
}

static struct stacks_message *miss_all(int64_t start, int64_t slot_count)
{
    miss(slot_count * (int64_t)sampler.live_threads);
    return end_runs_at(start);
}

/* The threads are then still where they waited, so the sample that is due can stand for it all. */
static bool was_starved(int64_t now)
{
    int64_t lateness = now - sampler_due();
    return sampler.has_runs && lateness > sampler.schedule.period &&
           sampled_threads_were_starved(&sampler.threads, lateness, sampler.schedule.period);
}

struct stacks_message *sampler_catch_up(bool has_room)
{
    int64_t now = monotonic_now();
    if (has_room && was_starved(now))
        return NULL;
    int64_t start = sampler.schedule.slot_start;
    int64_t slot_count = sampler.is_on ? sample_schedule_skip_missed(&sampler.schedule, now) : 0;
    if (slot_count == 0)
        return NULL;
    if (!has_room || !sampler.has_runs || !begin_message(start, now, false, sampler.threads.count))
        return miss_all(start, slot_count);
    int64_t unknown = (int64_t)sampler.live_threads;
    FOR_EACH_SAMPLED (thread, &sampler.threads) {
        if (sampled_thread_has_run(&sampler.threads, thread))
            end_run(thread);
        unknown -= thread->run.state != PROFD__THREAD_STATE__NOT_SAMPLED;
    }
    miss(slot_count * unknown);
    return message_if_news();
}

/* ---- Sampling ---- */

static bool samples_equal(const struct sample *a, const struct sample *b)
{
    return a->state == b->state && a->system_call == b->system_call &&
           a->holds_gil == b->holds_gil && a->gil_holder == b->gil_holder &&
           a->stack_hash == b->stack_hash && a->ring_head == b->ring_head &&
           a->grows_memory == b->grows_memory && a->waits_for_storage == b->waits_for_storage;
}

/* False if the message has no room for it. */
static bool add_sample(struct sampled_thread *thread, const struct python_thread *stack,
                       const struct sample *sample)
{
    bool is_whole = sampler.message.stacks.is_whole;
    bool is_repeat = samples_equal(sample, &thread->run);
    if (is_repeat && !is_whole)
        return true;
    if (thread->may_be_renamed && (is_whole || !thread->name[0])) {
        thread_probe_name(&thread->probe, thread->name);
        thread->may_be_renamed = false;
    }
    Profd__ThreadStack *added = stacks_message_add_stack(&sampler.message, sampler.reader, stack,
                                                         thread->name, sample->system_call);
    if (!added)
        return false;
    added->state = sample->state;
    added->holds_gil = sample->holds_gil;
    added->waits_for_storage = sample->waits_for_storage;
    added->gil_holder = (uint32_t)sample->gil_holder;
    added->grows_memory = sample->grows_memory;
    added->is_repeat = is_repeat;
    thread->run = *sample;
    return true;
}

static bool is_running(Profd__ThreadState state)
{
    return state == PROFD__THREAD_STATE__ON_CPU || state == PROFD__THREAD_STATE__WAITING_FOR_CPU;
}

static void sample_thread(const struct python_thread *stack, const struct python_snapshot *python,
                          int64_t slot_count)
{
    struct sampled_thread *thread = sampled_threads_find(&sampler.threads, stack->tid);
    if (!thread) {
        sampler.live_threads++;
        miss(slot_count);
        return;
    }
    if (thread->is_present)
        return;
    thread->is_present = true;
    if (stack->is_torn) {
        lose(PROFD__LOSS_REASON__TORN_SAMPLE, slot_count);
        end_run(thread);
    } else if (!stack->is_skipped) {
        struct sample sample = sampled_thread_observe(&sampler.threads, thread, stack, python);
        sample.grows_memory = sampler.is_growing && is_running(sample.state);
        thread->is_present = sample.state != PROFD__THREAD_STATE__NOT_SAMPLED;
        if (thread->is_present && !add_sample(thread, stack, &sample)) {
            miss(slot_count);
            end_run(thread);
        }
    }
    sampler.live_threads += thread->is_present;
}

static void sample_threads(const struct python_snapshot *python, int64_t slot_count)
{
    sampled_threads_read_rings(&sampler.threads);
    sampler.live_threads = python->threads_left_out;
    miss(slot_count * (int64_t)python->threads_left_out);
    for (size_t index = 0; index < python->thread_count; index++)
        sample_thread(&python->threads[index], python, slot_count);
    FOR_EACH_SAMPLED (thread, &sampler.threads) {
        if (!thread->is_present)
            end_run(thread);
    }
    sampled_threads_forget_absent(&sampler.threads);
    sampler.has_runs = sampler.threads.count > 0;
}

static struct stacks_message *take(bool is_whole, int64_t now)
{
    int64_t start = sampler.schedule.slot_start;
    int64_t lateness = now - sampler.schedule.due;
    int64_t slot_count = sample_schedule_advance(&sampler.schedule, now);
    sampled_threads_read_clocks(
        &sampler.threads,
        (struct sample_timing){now, lateness, slot_count * sampler.schedule.period, is_whole});
    struct python_snapshot python;
    sampler.is_reading = true;
    int result = python_reader_read(sampler.reader, &python);
    sampler.is_reading = false;
    int64_t time = monotonic_now();
    if (result == -EPERM || result == -ENOTSUP) {
        sampler.failure = *python_reader_failure(sampler.reader);
        STORE_RELAXED(sampler.obstacle, OBSTACLE_READER);
    }
    for (size_t index = 0; result == 0 && index < python.thread_count; index++)
        sampled_threads_add(&sampler.threads, python.threads[index].tid);
    if (result < 0 || !begin_message(start, time, is_whole, sampler.threads.count))
        return miss_all(start, slot_count);
    sample_threads(&python, slot_count);
    sampler.observed_ticks = ticks_read(shared_memory.header->use_tsc);
    return message_if_news();
}

struct stacks_message *sampler_take(bool has_room)
{
    int64_t now = monotonic_now();
    if (now < sampler_due())
        return NULL;
    int64_t start = sampler.schedule.slot_start;
    if (!has_room)
        return miss_all(start, sample_schedule_advance(&sampler.schedule, now));
    sampler.is_growing = growth_probe_sees_growth(&sampler.growth);
    int64_t cpu_time = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool has_new_period = sample_schedule_fit_budget(&sampler.schedule);
    /* A run has one period. */
    if (has_new_period) {
        FOR_EACH_SAMPLED (thread, &sampler.threads)
            thread->run.stack_hash = 0;
    }
    bool is_whole = has_new_period || now >= sampler.next_whole;
    struct stacks_message *message = take(is_whole, now);
    int64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_time;
    if (!is_whole)
        sample_schedule_charge(&sampler.schedule, cost);
    else if (message)
        sampler.next_whole = now + MAX(WHOLE_PERIOD, cost * WHOLE_SETS_SHARE);
    return message;
}
