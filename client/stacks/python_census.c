#include "client/stacks/python_census.h"

#include "common/clock.h"
#include "common/procfs.h"
#include "common/string_table.h"
#include "proto/wire/wire_limits.h"

#include <stdio.h>
#include <unistd.h>

enum {
    ATTEMPTS = 4,
    MAX_INTERPRETERS = 1024,
    MAX_STATES = 16 * MAX_SAMPLED_THREADS,
    SPARE_RANGES = 16,
    THREAD_ATTACHED = 1,
    THREAD_SUSPENDED = 2,
};

/* Where glibc and musl keep a thread's id. */
#if defined(__x86_64__)
static const size_t tid_offsets[] = {720, 48};
#else
static const size_t tid_offsets[] = {208, 32};
#endif

struct taking {
    struct python_census *census;
    struct python_target *target;
    struct watch_copy copy;
    bool is_strict;
};

/* What the copy lacks is watched from then on. That moves the ranges, so it ends the copy's use. */
static const char *look(struct taking *taking, uintptr_t address, size_t size)
{
    struct python_watch *watch = &taking->census->watch;
    const char *bytes = python_watch_find(watch, taking->copy, address, size);
    if (bytes)
        return bytes;
    bytes = python_memory_peek(&taking->target->memory, address, size);
    if (bytes && !python_watch_search(watch, address, size) &&
        taking->census->count < MAX_SAMPLED_THREADS) {
        python_watch_add(watch, address, size);
        taking->copy.bytes = NULL;
    }
    return bytes;
}

static bool look_at_word(struct taking *taking, uintptr_t address, uintptr_t *word)
{
    const char *bytes = look(taking, address, sizeof *word);
    *word = bytes ? word_at(bytes, 0) : 0;
    return bytes != NULL;
}

static bool take_gil(struct taking *taking, uintptr_t interpreter, struct python_gil *gil)
{
    const struct python_target *target = taking->target;
    const struct python_layout *at = &target->at;
    *gil = (struct python_gil){target->symbols[PYTHON_RUNTIME] + at->runtime_gil};
    if (at->interpreter_gil &&
        !look_at_word(taking, interpreter + at->interpreter_gil, &gil->address))
        return false;
    if (gil->address == 0)
        return true;
    const char *bytes = look(taking, gil->address, at->gil_condition);
    if (!bytes)
        return false;
    int32_t locked = int_at(bytes, at->gil_locked);
    gil->last_holder = word_at(bytes, at->gil_holder);
    gil->switches = word_at(bytes, at->gil_switches);
    gil->is_locked = locked == 1;
    return locked >= -1 && locked <= 1 &&
           (!gil->last_holder || is_plausible_address(gil->last_holder));
}

static size_t state_size(const struct python_layout *at)
{
    size_t last = MAX(MAX(at->thread_previous, at->thread_next), at->thread_interpreter);
    last = MAX(MAX(last, at->thread_top), MAX(at->thread_pthread, at->thread_identity));
    return last + sizeof(uintptr_t);
}

static bool add_state(struct taking *taking, uintptr_t address, const char *bytes)
{
    struct python_census *census = taking->census;
    const struct python_layout *at = &taking->target->at;
    if (census->count == MAX_STATES)
        return false;
    bool had_gil = census->gil.last_holder == address;
    struct python_state state = {
        .address = address,
        .pthread = word_at(bytes, at->thread_pthread),
        .identity = word_at(bytes, at->thread_identity),
        .top = word_at(bytes, at->thread_top),
        .loop = at->thread_loop ? word_at(bytes, at->thread_loop) : 0,
        .interpreter = census->interpreter_count,
        .attachment = at->thread_attachment ? int_at(bytes, at->thread_attachment) : 0,
        .holds_gil = had_gil && census->gil.is_locked,
        .may_run = had_gil || taking->target->is_free_threaded,
    };
    return ARRAY_PUSH(census->states, census->capacity, census->count, state);
}

static bool take_states(struct taking *taking, uintptr_t interpreter)
{
    const struct python_layout *at = &taking->target->at;
    uintptr_t address = 0;
    if (!look_at_word(taking, interpreter + at->interpreter_threads, &address))
        return false;
    for (uintptr_t previous = 0; address;) {
        const char *bytes = look(taking, address, state_size(at));
        if (!bytes || word_at(bytes, at->thread_interpreter) != interpreter ||
            (taking->is_strict && word_at(bytes, at->thread_previous) != previous) ||
            !add_state(taking, address, bytes))
            return false;
        previous = address;
        address = word_at(bytes, at->thread_next);
    }
    return true;
}

/* The totals of the collections so far, and then the flag. */
static struct watched_range collection_range(const struct python_layout *at, uintptr_t interpreter)
{
    uintptr_t flag = interpreter + at->interpreter_garbage + at->garbage_is_collecting;
    return (struct watched_range){flag - at->garbage_totals_size, flag + sizeof(int32_t)};
}

static struct python_collection collection_in(const struct python_layout *at, const char *bytes)
{
    if (!bytes || int_at(bytes, at->garbage_totals_size) != 1)
        return (struct python_collection){0};
    return (struct python_collection){
        true, text_hash((struct text){bytes, at->garbage_totals_size}), monotonic_now()};
}

static void take_collection(struct taking *taking)
{
    const struct python_layout *at = &taking->target->at;
    struct watched_range range = collection_range(at, taking->census->interpreter);
    taking->census->collection =
        collection_in(at, look(taking, range.start, range.end - range.start));
}

bool python_census_still_collects(const struct python_census *census, struct python_target *target)
{
    char bytes[PYTHON_MAX_HEADER_SIZE];
    struct watched_range range = collection_range(&target->at, census->interpreter);
    return python_memory_read(&target->memory, range.start, bytes, range.end - range.start) &&
           python_is_same_collection(census->collection, collection_in(&target->at, bytes));
}

static void find_runner_without_gil(struct python_census *census)
{
    size_t attached = 0;
    size_t at_liberty = 0;
    for (const struct python_state *state = census->states; state < census->states + census->count;
         state++) {
        if (state->interpreter + 1 != census->interpreter_count)
            continue;
        bool is_attached = state->attachment == THREAD_ATTACHED;
        attached += is_attached;
        at_liberty += state->attachment != THREAD_SUSPENDED;
        if (is_attached || (attached == 0 && state->attachment != THREAD_SUSPENDED))
            census->runner = state->address;
    }
    census->is_runner_running = attached == 1;
    census->are_others_suspended = at_liberty == 1;
    if (!census->is_runner_running && !census->are_others_suspended)
        census->runner = 0;
}

static void find_runner(struct python_census *census, const struct python_target *target)
{
    census->runner = census->gil.last_holder;
    census->is_runner_running = census->gil.is_locked;
    if (target->is_free_threaded && census->collection.is_on)
        find_runner_without_gil(census);
}

static bool is_of_runtime(struct taking *taking, uintptr_t interpreter)
{
    const struct python_target *target = taking->target;
    uintptr_t runtime = 0;
    return target->at.interpreter_runtime == 0 ||
           (look_at_word(taking, interpreter + target->at.interpreter_runtime, &runtime) &&
            runtime == target->symbols[PYTHON_RUNTIME]);
}

static bool take_interpreters(struct taking *taking)
{
    struct python_census *census = taking->census;
    const struct python_target *target = taking->target;
    census->count = census->left_out = census->interpreter_count = 0;
    census->gil = (struct python_gil){0};
    census->collection = (struct python_collection){0};
    uintptr_t interpreter = 0;
    if (!look_at_word(taking, target->symbols[PYTHON_RUNTIME] + target->at.runtime_interpreters,
                      &interpreter))
        return false;
    for (; interpreter; census->interpreter_count++) {
        census->interpreter = interpreter;
        if (census->interpreter_count == MAX_INTERPRETERS || !is_of_runtime(taking, interpreter) ||
            !take_gil(taking, interpreter, &census->gil) || !take_states(taking, interpreter) ||
            !look_at_word(taking, interpreter + target->at.interpreter_next, &interpreter))
            return false;
    }
    if (census->interpreter_count > 0)
        take_collection(taking);
    return true;
}

/* The main thread is the oldest, and so the last in the list. */
static void leave_out_newest(struct python_census *census)
{
    if (census->count <= MAX_SAMPLED_THREADS)
        return;
    census->left_out = census->count - MAX_SAMPLED_THREADS;
    census->count = MAX_SAMPLED_THREADS;
    memmove(census->states, census->states + census->left_out,
            census->count * sizeof *census->states);
}

bool python_census_take(struct python_census *census, struct python_target *target)
{
    for (int attempt = 1; attempt <= ATTEMPTS; attempt++) {
        size_t needed = census->count + 4 * census->interpreter_count + SPARE_RANGES;
        if (census->watch.count > needed || census->watch.size > needed * PYTHON_MAX_HEADER_SIZE)
            python_watch_clear(&census->watch);
        python_watch_plan(&census->watch, &target->memory, false);
        /* A thread that is held up between two stores leaves the links back wrong for long. */
        struct taking taking = {census,
                                target,
                                {python_memory_gather(&target->memory)},
                                .is_strict = attempt < ATTEMPTS};
        if (!taking.copy.bytes)
            python_watch_clear(&census->watch);
        if (take_interpreters(&taking)) {
            find_runner(census, target);
            leave_out_newest(census);
            return true;
        }
    }
    return false;
}

void python_census_free(struct python_census *census)
{
    free(census->states);
    free(census->watch.ranges);
}

static pid_t inner_pid(pid_t pid)
{
    pid_t inner = pid == 0 ? getpid() : procfs_innermost_id("/proc", pid);
    return inner ? inner : pid;
}

static pid_t tid_at(struct python_target *target, const struct python_state *state, size_t offset)
{
    pid_t tid = 0;
    python_memory_read(&target->memory, state->pthread + offset, &tid, sizeof tid);
    return tid;
}

static bool is_thread_of(pid_t pid, pid_t tid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d", pid ? pid : getpid(), tid);
    return access(path, F_OK) == 0;
}

/* An offset is right if it gives the oldest thread's id. */
static size_t find_tid_offset(const struct python_census *census, struct python_target *target)
{
    const struct python_state *oldest = &census->states[census->count - 1];
    for (size_t index = 0; index < COUNT_OF(tid_offsets); index++) {
        pid_t tid = tid_at(target, oldest, tid_offsets[index]);
        if (tid > 0 &&
            ((target->minor > 10 && (uintptr_t)tid == oldest->identity) ||
             tid == inner_pid(target->memory.pid) || is_thread_of(target->memory.pid, tid)))
            return tid_offsets[index];
    }
    return 0;
}

/* The C library is asked first. Python's own note of the id is missing in 3.10, and in some later
 * releases it is still the parent's after a fork. */
pid_t python_census_tid(struct python_census *census, struct python_target *target,
                        const struct python_state *state)
{
    if (census->tid_offset == 0)
        census->tid_offset = find_tid_offset(census, target);
    if (census->tid_offset == 0)
        return target->minor == 10 ? -1 : (pid_t)(state->identity & INT32_MAX);
    pid_t tid = tid_at(target, state, census->tid_offset);
    return MAX(tid, 0);
}
