/* What the sampler knows of each Python thread. A thread's CPU clock tells whether it has run, and
 * /proc is asked only what the clock leaves open. */
#pragma once

#include "client/lib/isolation.h"
#include "client/stacks/thread_state.h"
#include "common/hash_map.h"

/* A run goes on while all of this stays the same. */
struct sample {
    Profd__ThreadState state; /* NOT_SAMPLED if there is no run */
    const char *system_call;
    bool holds_gil;
    bool grows_memory;
    bool waits_for_storage;
    pid_t gil_holder;
    uint64_t stack_hash;
    uint32_t ring_head; /* moves when a span begins or ends */
};

/* A thread's total wait for a CPU. */
struct wait_reading {
    int64_t time;
    int64_t total;
};

/* Of the sample that is being taken. */
struct sample_timing {
    int64_t began;
    int64_t lateness;
    int64_t duration; /* that it stands for */
    bool looks_at_all;
};

struct sampled_thread {
    struct thread_probe probe;
    struct sample run;
    char name[TASK_NAME_SIZE];
    bool may_be_renamed;

    /* These are of the latest sample. */
    int64_t cpu_time;
    bool is_busy;           /* it has had a CPU all the time since the sample before */
    bool has_hardly_run;    /* in that time */
    unsigned still_samples; /* how many in a row found that it had not run */
    uint32_t ring_head;
    bool is_settled; /* its run goes on, without a look at it */
    bool is_present;

    /* For late samples. */
    int64_t unsampled_cpu_time; /* what it has had, less what its samples say */
    struct wait_reading wait;
};

struct sampled_threads {
    struct sampled_thread *items;
    size_t count;
    size_t capacity;
    struct hash_map places; /* in `items`, by tid */
    size_t spare_files;
    int64_t time; /* when the clocks were read */
    struct sample_timing timing;
    struct thread_probe sampler;
    int64_t sampler_wait_time; /* its total at a recent sample */
    bool has_exact_clocks;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the first argument */
#define FOR_EACH_SAMPLED(thread, threads)                                                          \
    for (struct sampled_thread *thread = (threads)->items;                                         \
         (thread) && (thread) < (threads)->items + (threads)->count; (thread)++)
/* NOLINTEND(bugprone-macro-parentheses) */

void sampled_threads_start(struct sampled_threads *threads);
void sampled_threads_free(struct sampled_threads *threads);

struct sampled_thread *sampled_threads_find(const struct sampled_threads *threads, pid_t tid);

/* Does nothing for one that is known, or if there are too many. */
void sampled_threads_add(struct sampled_threads *threads, pid_t tid);

void sampled_threads_forget_absent(struct sampled_threads *threads);

/* Before the stacks are read. No thread is present afterwards, and with `looks_at_all` none is
 * settled. */
void sampled_threads_read_clocks(struct sampled_threads *threads, struct sample_timing timing);

/* After they are read. */
void sampled_threads_read_rings(struct sampled_threads *threads);
struct sample sampled_thread_observe(struct sampled_threads *threads, struct sampled_thread *thread,
                                     const struct python_thread *stack,
                                     const struct python_snapshot *python);

bool sampled_thread_has_run(const struct sampled_threads *threads,
                            const struct sampled_thread *thread);

/* Whether the whole process has been waiting for a CPU, as when it is throttled: the sampler is
 * late for that reason, and no thread has got far meanwhile. */
bool sampled_threads_were_starved(struct sampled_threads *threads, int64_t lateness,
                                  int64_t period);
