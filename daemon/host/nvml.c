/* NVML's thread, and what it leaves for the others. It is never joined, so its state is static. */
#include "daemon/host/nvml.h"

#include "common/clock.h"
#include "daemon/base/log.h"
#include "daemon/base/threads.h"
#include "daemon/host/nvml_library.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A call that takes longer counts as hanging, until it returns. */
#define HANG_TIMEOUT (2 * SECOND)
#define FIRST_RETRY_DELAY (250 * MILLISECOND)
#define LAST_RETRY_DELAY MINUTE

/* A counter holds its last value, so this one tells when the others are no longer being read. */
#define STALE_COUNTER "stale 0/1"

enum {
    QUEUE_SIZE = 32 * MAX_GPUS
};

struct queued_sample {
    int64_t time;
    int index;
    const char *what;
    double value;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held in a call into NVML */
static pthread_cond_t has_request = PTHREAD_COND_INITIALIZER;

static struct {
    bool has_thread;
    bool is_requested;
    bool is_loaded;
    bool is_abandoned;
    bool has_logged_hang;
    int64_t wanted_until;
    int64_t busy_since; /* 0 between readings */
    struct failure problem;
    struct nvml_device devices[MAX_GPUS]; /* by index; one with no uuid is not known */
    struct queued_sample queue[QUEUE_SIZE];
    uint64_t queue_head;
    uint64_t queue_tail;
} shared;

/* The thread's own. */
static struct {
    int count; /* 0 while NVML is closed */
    int64_t next_try;
    int64_t retry_delay;
    bool is_described[MAX_GPUS];
    bool has_answered[MAX_GPUS][GPU_QUERY_COUNT];
} gpus;

/* ---- With the lock ---- */

static void enqueue(int index, const char *what, double value)
{
    if (shared.queue_head - shared.queue_tail == QUEUE_SIZE)
        shared.queue_tail++;
    shared.queue[shared.queue_head++ % QUEUE_SIZE] =
        (struct queued_sample){monotonic_now(), index, what, value};
}

static void mark_stale(int index)
{
    if (shared.devices[index].uuid[0])
        enqueue(index, STALE_COUNTER, 1);
}

static void mark_all_stale(void)
{
    for (int index = 0; index < MAX_GPUS; index++)
        mark_stale(index);
}

static bool is_hanging(void)
{
    return shared.busy_since != 0 && monotonic_now() - shared.busy_since > HANG_TIMEOUT;
}

/* ---- On the thread ---- */

static void set_problem(const struct failure *problem, bool should_log)
{
    pthread_mutex_lock(&lock);
    bool is_new = strcmp(problem->message, shared.problem.message) != 0;
    shared.problem = *problem;
    pthread_mutex_unlock(&lock);
    if (is_new && should_log)
        log_limited("%s", problem->message[0] ? problem->message : "NVML reads every GPU now");
}

/* False once the process is leaving. */
static bool set_loaded(bool is_loaded)
{
    AUTO_LOCK(&lock);
    shared.is_loaded = is_loaded;
    return !shared.is_abandoned;
}

static void put_off_next_try(void)
{
    gpus.retry_delay = CLAMP(gpus.retry_delay * 2, FIRST_RETRY_DELAY, LAST_RETRY_DELAY);
    gpus.next_try = monotonic_now() + gpus.retry_delay;
}

static void open_library(void)
{
    if (monotonic_now() < gpus.next_try || !set_loaded(true))
        return;
    struct failure failure;
    int count = nvml_library_open(&failure);
    if (count < 0) {
        set_loaded(false);
        set_problem(&failure, count != -ENOENT);
        put_off_next_try();
        return;
    }
    gpus.count = count;
    memset(gpus.is_described, 0, sizeof gpus.is_described);
    AUTO_LOCK(&lock);
    for (int index = count; index < MAX_GPUS; index++) {
        mark_stale(index);
        shared.devices[index] = (struct nvml_device){0};
    }
}

static void close_library(void)
{
    nvml_library_close();
    gpus.count = 0;
    set_loaded(false);
}

static int describe(int index, struct failure *failure)
{
    struct nvml_device device;
    int result = nvml_library_describe(index, &device, failure);
    if (result < 0)
        return result;
    gpus.is_described[index] = true;
    AUTO_LOCK(&lock);
    shared.devices[index] = device;
    return 0;
}

/* Each answer goes out at once with its own time, as the next call may be the one that hangs. */
static int read_query(int index, enum gpu_query query, struct failure *failure)
{
    struct gpu_answer answer = {0};
    int result = nvml_library_ask(index, query, &answer, failure);
    gpus.has_answered[index][query] |= result == 0;
    AUTO_LOCK(&lock);
    shared.busy_since = monotonic_now();
    for (size_t counter = 0; counter < answer.count; counter++)
        enqueue(index, answer.counters[counter].what, answer.counters[counter].value);
    return result;
}

/* False if it cannot be reached. A query that never worked, as under MIG, has no counter. */
static bool read_gpu(int index, struct failure *failure)
{
    int result = gpus.is_described[index] ? 0 : describe(index, failure);
    bool is_stale = false;
    for (enum gpu_query query = 0; query < GPU_QUERY_COUNT && result != -ENODEV; query++) {
        result = read_query(index, query, failure);
        is_stale |= result < 0 && gpus.has_answered[index][query];
    }
    gpus.is_described[index] = result != -ENODEV;
    AUTO_LOCK(&lock);
    if (is_stale || result == -ENODEV)
        mark_stale(index);
    else
        enqueue(index, STALE_COUNTER, 0);
    return result != -ENODEV;
}

/* Starting afresh may bring a lost GPU back, but may also fail for all, so it is the last resort.
 */
static void read_all(void)
{
    if (gpus.count == 0)
        open_library();
    if (gpus.count == 0) {
        AUTO_LOCK(&lock);
        mark_all_stale();
        return;
    }
    struct failure failure = {""};
    bool has_reached_any = false;
    for (int index = 0; index < gpus.count; index++)
        has_reached_any |= read_gpu(index, &failure);
    set_problem(&failure, true);
    if (has_reached_any) {
        gpus.retry_delay = 0;
    } else {
        close_library();
        put_off_next_try();
    }
}

/* False if it is time to close NVML: nobody can reset a GPU or unload the driver while it is open.
 */
static bool wait_for_request(void)
{
    AUTO_LOCK(&lock);
    shared.busy_since = 0;
    shared.has_logged_hang = false;
    while (shared.is_abandoned || (!shared.is_requested && gpus.count == 0))
        pthread_cond_wait(&has_request, &lock);
    while (!shared.is_requested && monotonic_now() < shared.wanted_until) {
        struct timespec deadline = timespec_of(shared.wanted_until);
        pthread_cond_clockwait(&has_request, &lock, CLOCK_MONOTONIC, &deadline);
    }
    bool is_requested = shared.is_requested;
    shared.is_requested = false;
    shared.busy_since = monotonic_now();
    return is_requested;
}

static void *run_thread(void *unused)
{
    for (;;) {
        if (wait_for_request())
            read_all();
        else
            close_library();
    }
    return unused;
}

/* ---- On other threads ---- */

/* The daemon's signals must not interrupt NVML, or go to the threads that NVML starts. */
static void start_thread(void)
{
    CLEANUP(signals_restore) sigset_t before = signals_block();
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run_thread, NULL);
    shared.has_thread = error == 0;
    if (shared.has_thread)
        pthread_detach(thread);
    else
        failure_describe(&shared.problem, "cannot start a thread for NVML: %s", strerror(error));
}

void nvml_request(int64_t period)
{
    pthread_mutex_lock(&lock);
    if (!shared.has_thread)
        start_thread();
    shared.is_requested = true;
    shared.wanted_until = saturating_add(monotonic_now() + HANG_TIMEOUT, period);
    bool should_log = false;
    if (is_hanging()) {
        mark_all_stale();
        should_log = !shared.has_logged_hang;
        shared.has_logged_hang = true;
    }
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&has_request);
    if (should_log)
        log_limited("NVML does not answer; the GPUs' counters wait for it");
}

bool nvml_take(struct nvml_sample *sample)
{
    AUTO_LOCK(&lock);
    if (shared.queue_tail == shared.queue_head)
        return false;
    struct queued_sample queued = shared.queue[shared.queue_tail++ % QUEUE_SIZE];
    *sample = (struct nvml_sample){.time = queued.time, .value = queued.value};
    snprintf(sample->name, sizeof sample->name, "GPU %d %s", queued.index, queued.what);
    return true;
}

size_t nvml_devices(struct nvml_device *devices, size_t most)
{
    size_t count = 0;
    AUTO_LOCK(&lock);
    for (size_t index = 0; index < MAX_GPUS && count < most; index++) {
        if (shared.devices[index].uuid[0])
            devices[count++] = shared.devices[index];
    }
    return count;
}

void nvml_problem(struct failure *problem)
{
    AUTO_LOCK(&lock);
    if (is_hanging())
        failure_describe(problem, "NVML has not answered for %lld s",
                         (long long)((monotonic_now() - shared.busy_since) / SECOND));
    else
        *problem = shared.problem;
}

bool nvml_abandon(void)
{
    AUTO_LOCK(&lock);
    shared.is_abandoned = true;
    return shared.is_loaded;
}
