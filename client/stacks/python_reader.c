#include "client/stacks/python_reader.h"

#include "client/stacks/python_garbage.h"
#include "common/clock.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

enum {
    OWN_ATTEMPTS = 12,
    OTHER_ATTEMPTS = 200, /* another process is read seldom, and its stacks are harder to catch */
    LATE_ATTEMPTS = 3,    /* if more are late, the machine is just that slow */
    FRAMES_IN_A_READ = 1 << 19,
    MAX_LOOP_DISTANCE = 1 << 20, /* on the C stack, from one interpreter's loop to another's */
};

/* While Python starts, its lists are wrong for a moment. */
#define PATIENCE (2 * SECOND)

/* What is known of one of the census's states. */
struct tracked {
    struct python_state state;
    pid_t tid;
    uint64_t seen_in;
    struct python_trail trail;
    struct python_frame *frames;
    size_t frame_count;
    size_t frame_capacity;
    bool has_frames_of_now; /* until the GIL next changes hands */
};

struct found {
    struct python_thread thread;
    const struct python_state *state;
};

struct python_reader {
    struct python_target target;
    struct python_census census;
    struct python_sites sites;
    struct python_walker *walker;
    pid_t own_pid;
    uint64_t read_number;
    bool has_seen_threads;
    int64_t confused_since;
    struct python_gil last_gil;
    bool has_gil_stayed; /* since the read before */
    struct python_garbage garbage;
    bool (*is_still)(void *context, pid_t tid);
    void *context;
    struct hash_map tracked;
    struct found *found;
    size_t found_count;
    size_t found_capacity;
    struct python_thread *threads;
    size_t thread_capacity;
    struct python_frame *joined;
    size_t joined_capacity;
    struct python_frame frames[MAX_STACK_DEPTH];
    struct failure failure;
};

int python_reader_open(struct python_reader **opened, pid_t pid, struct failure *failure)
{
    struct python_reader *reader = calloc(1, sizeof *reader);
    *opened = NULL;
    if (!reader)
        return FAIL(failure, -ENOMEM, "out of memory");
    reader->tracked = HASH_MAP_OF(struct tracked);
    python_sites_start(&reader->sites, &reader->target);
    int result = python_target_open(&reader->target, pid, failure);
    if (result == 0 && !(reader->walker = python_walker_new(&reader->target)))
        result = FAIL(failure, -ENOMEM, "out of memory");
    if (result < 0)
        python_reader_close(reader);
    else
        *opened = reader;
    return result;
}

static void forget(struct tracked *tracked)
{
    python_trail_free(&tracked->trail);
    free(tracked->frames);
    *tracked = (struct tracked){0};
}

static void forget_all(struct python_reader *reader)
{
    MAP_FOR_EACH (struct tracked, entry, &reader->tracked)
        forget(entry.value);
    hash_map_free(&reader->tracked);
}

static void forget_unseen(struct python_reader *reader)
{
    struct map_key key;
    struct tracked *tracked = NULL;
    for (size_t position = 0; reader->tracked.count > reader->census.count &&
                              (tracked = hash_map_next(&reader->tracked, &position, &key));) {
        if (tracked->seen_in == reader->read_number)
            continue;
        forget(tracked);
        hash_map_remove(&reader->tracked, key);
        position--; /* another may have moved into its place */
    }
}

void python_reader_close(struct python_reader *reader)
{
    if (!reader)
        return;
    forget_all(reader);
    python_memory_close(&reader->target.memory);
    python_census_free(&reader->census);
    python_sites_free(&reader->sites);
    free(reader->walker);
    free(reader->found);
    free(reader->threads);
    free(reader->joined);
    free(reader);
}

void python_reader_skip_if(struct python_reader *reader, bool (*is_still)(void *context, pid_t tid),
                           void *context)
{
    reader->is_still = is_still;
    reader->context = context;
}

const struct failure *python_reader_failure(const struct python_reader *reader)
{
    return &reader->failure;
}

struct text python_reader_text(const struct python_reader *reader, uint32_t number)
{
    const struct string_table *texts = &reader->sites.texts;
    return number < texts->count ? string_table_get(texts, number) : text_of("");
}

static bool keep_frames(struct tracked *tracked, const struct python_frame *frames, size_t count)
{
    if (!ARRAY_RESERVE(tracked->frames, tracked->frame_capacity, count))
        return false;
    memcpy(tracked->frames, frames, count * sizeof *frames);
    tracked->frame_count = count;
    return true;
}

/* If the reader is held up between a chain and its code, other code may have taken that place. A
 * stack with a gap is slow to read at any time. */
static bool is_prompt(const struct python_chain *chain, int64_t began)
{
    return chain->gap_at ||
           monotonic_now() - began < (40 + (int64_t)chain->count / 4) * MICROSECOND;
}

static bool has_function(const struct python_frame *frames, size_t count,
                         const struct python_frame *wanted)
{
    for (size_t index = 0; index < count; index++)
        if (frames[index].function == wanted->function && frames[index].file == wanted->file)
            return true;
    return false;
}

/* Once the caller of some short calls is known, the sample is its. A later attempt may only say
 * more, or else the share would pass to whatever runs next. */
static bool read_frames(struct python_reader *reader, struct tracked *tracked, size_t *retries)
{
    size_t attempts = reader->target.memory.pid == 0 ? OWN_ATTEMPTS : OTHER_ATTEMPTS;
    size_t late = 0;
    const struct python_frame *caller = NULL;
    for (; *retries < attempts && !python_walker_is_spent(reader->walker); ++*retries) {
        int64_t began = monotonic_now();
        const struct python_chain *chain =
            python_chain_read(reader->walker, &tracked->state, &tracked->trail, *retries, !caller);
        int count = chain ? python_sites_resolve(&reader->sites, chain, reader->frames) : -EAGAIN;
        if (count < 0 || (!is_prompt(chain, began) && ++late <= LATE_ATTEMPTS))
            continue;
        if (caller && !has_function(reader->frames, (size_t)count, caller))
            return true;
        if (!keep_frames(tracked, reader->frames, (size_t)count))
            return false;
        if (!chain->has_short_calls)
            return true;
        caller = count > 1 ? &tracked->frames[count - 2] : NULL;
    }
    return caller != NULL;
}

/* NULL if memory ran out. */
static struct tracked *track(struct python_reader *reader, const struct python_state *state)
{
    struct tracked *tracked = hash_map_put(&reader->tracked, MAP_KEY(state->address, 0));
    if (!tracked)
        return NULL;
    if (tracked->state.pthread != state->pthread || tracked->state.identity != state->identity)
        forget(tracked);
    if (tracked->tid <= 0)
        tracked->tid = python_census_tid(&reader->census, &reader->target, state);
    tracked->has_frames_of_now &= !state->may_run && state->top == tracked->state.top &&
                                  tracked->seen_in + 1 == reader->read_number;
    tracked->state = *state;
    tracked->seen_in = reader->read_number;
    return tracked;
}

static struct python_thread read_thread(struct python_reader *reader, struct tracked *tracked)
{
    struct python_thread thread = {.tid = tracked->tid, .holds_gil = tracked->state.holds_gil};
    /* With several interpreters, a state's tid may not be that of the thread that runs it. */
    thread.is_skipped = reader->is_still && reader->census.interpreter_count == 1 &&
                        reader->is_still(reader->context, thread.tid);
    if (thread.is_skipped)
        return thread;
    thread.is_torn = !tracked->has_frames_of_now && !read_frames(reader, tracked, &thread.retries);
    tracked->has_frames_of_now = !thread.is_torn && !tracked->state.may_run;
    if (!thread.is_torn) {
        thread.frames = tracked->frames;
        thread.frame_count = tracked->frame_count;
    }
    return thread;
}

static int add_found(struct python_reader *reader, struct found found)
{
    const struct python_thread *thread = &found.thread;
    if (thread->tid <= 0 || (thread->frame_count == 0 && !thread->is_torn && !thread->is_skipped))
        return 0;
    return ARRAY_PUSH(reader->found, reader->found_capacity, reader->found_count, found)
               ? 0
               : FAIL(&reader->failure, -ENOMEM, "out of memory");
}

/* Only a thread that has held the GIL can have other frames. */
static bool has_gil_stayed(struct python_reader *reader)
{
    struct python_gil before = reader->last_gil;
    bool is_alone = reader->census.interpreter_count == 1;
    reader->last_gil = is_alone ? reader->census.gil : (struct python_gil){0};
    return before.address && before.address == reader->last_gil.address &&
           before.last_holder == reader->last_gil.last_holder &&
           before.switches == reader->last_gil.switches;
}

static int read_threads(struct python_reader *reader, struct python_snapshot *snapshot)
{
    const struct python_census *census = &reader->census;
    reader->has_gil_stayed = has_gil_stayed(reader);
    python_walker_allow(reader->walker, FRAMES_IN_A_READ);
    /* The oldest threads come first, in case that there is too much to read. */
    for (size_t index = census->count; index-- > 0;) {
        const struct python_state *state = &census->states[index];
        struct tracked *tracked = track(reader, state);
        if (!tracked)
            return FAIL(&reader->failure, -ENOMEM, "out of memory");
        if (tracked->tid < 0 && !reader->has_seen_threads)
            return -ENOTSUP;
        tracked->has_frames_of_now &= reader->has_gil_stayed;
        if (state->holds_gil && !snapshot->gil_holder)
            snapshot->gil_holder = MAX(tracked->tid, 0);
        int result = add_found(reader, (struct found){read_thread(reader, tracked), state});
        if (result < 0)
            return result;
    }
    reader->has_seen_threads |= census->count > 0;
    forget_unseen(reader);
    return 0;
}

/* Without a census, the threads of the last one stand as torn. */
static int tear_threads(struct python_reader *reader)
{
    int result = 0;
    MAP_FOR_EACH (struct tracked, entry, &reader->tracked)
        if (result == 0)
            result = add_found(reader, (struct found){{.tid = entry.value->tid, .is_torn = true},
                                                      &entry.value->state});
    return result;
}

/* Before 3.12, any thread may run a subinterpreter in the state of the thread that made it. The C
 * stack tells which does. */
static void find_borrowers(struct python_reader *reader, struct python_snapshot *snapshot)
{
    size_t main = reader->census.interpreter_count - 1;
    for (struct found *inner = reader->found; inner < reader->found + reader->found_count;
         inner++) {
        uintptr_t nearest = inner->state->interpreter == main ? 0 : MAX_LOOP_DISTANCE;
        for (size_t index = 0; nearest > 0 && index < reader->found_count; index++) {
            const struct found *outer = &reader->found[index];
            uintptr_t distance = outer->state->loop - inner->state->loop;
            if (outer->state->interpreter == main && distance < nearest) {
                nearest = distance;
                inner->thread.tid = outer->thread.tid;
            }
        }
        if (inner->thread.holds_gil)
            snapshot->gil_holder = inner->thread.tid;
    }
}

static int compare_found(const void *first, const void *second)
{
    const struct found *a = first;
    const struct found *b = second;
    return a->thread.tid != b->thread.tid ? COMPARE(a->thread.tid, b->thread.tid)
                                          : COMPARE(b->state->interpreter, a->state->interpreter);
}

/* Makes one stack of a thread's frames in an interpreter, and in another that this one called. */
static void join(struct python_reader *reader, struct python_thread *outer,
                 const struct python_thread *inner, struct python_frame *frames)
{
    size_t inner_count = inner->frame_count;
    size_t outer_count = outer->frame_count;
    bool has_gap = inner_count + outer_count > MAX_STACK_DEPTH;
    if (has_gap) {
        inner_count = MIN(inner_count, MAX_STACK_DEPTH / 2);
        outer_count = MIN(outer_count, MAX_STACK_DEPTH / 2 - 1);
    }
    outer->holds_gil |= inner->holds_gil;
    outer->is_torn |=
        inner->is_torn || (has_gap && !python_sites_stand_in(&reader->sites, FRAMES_LEFT_OUT_NAME,
                                                             &frames[outer_count]));
    outer->frame_count = 0;
    if (outer->is_torn || outer->is_skipped)
        return;
    memcpy(frames, outer->frames, outer_count * sizeof *frames);
    memcpy(frames + outer_count + has_gap, inner->frames + inner->frame_count - inner_count,
           inner_count * sizeof *frames);
    outer->frames = frames;
    outer->frame_count = outer_count + has_gap + inner_count;
}

static int list_threads(struct python_reader *reader, struct python_snapshot *snapshot)
{
    if (reader->census.interpreter_count > 1 && reader->target.minor < 13 &&
        reader->found_count > 0)
        find_borrowers(reader, snapshot);
    ARRAY_SORT(reader->found, reader->found_count, compare_found);
    size_t joins = 0;
    for (size_t index = 1; index < reader->found_count; index++)
        joins += reader->found[index].thread.tid == reader->found[index - 1].thread.tid;
    if (!ARRAY_RESERVE(reader->threads, reader->thread_capacity, reader->found_count) ||
        !ARRAY_RESERVE(reader->joined, reader->joined_capacity, joins * MAX_STACK_DEPTH))
        return FAIL(&reader->failure, -ENOMEM, "out of memory");
    size_t count = 0;
    for (size_t index = 0; index < reader->found_count; index++) {
        const struct python_thread *thread = &reader->found[index].thread;
        if (count > 0 && reader->threads[count - 1].tid == thread->tid)
            join(reader, &reader->threads[count - 1], thread,
                 reader->joined + --joins * MAX_STACK_DEPTH);
        else
            reader->threads[count++] = *thread;
    }
    snapshot->threads = reader->threads;
    snapshot->thread_count = count;
    return 0;
}

/* Lists that have never made sense are laid out in another way than was assumed. */
static int judge_confusion(struct python_reader *reader)
{
    if (reader->has_seen_threads)
        return tear_threads(reader);
    if (reader->confused_since == 0)
        reader->confused_since = monotonic_now();
    if (reader->target.memory.pid == 0 && monotonic_now() - reader->confused_since < PATIENCE)
        return 0;
    return python_target_refuse(&reader->target, &reader->failure);
}

static int begin_read(struct python_reader *reader)
{
    uint64_t generation = reader->sites.text_generation;
    pid_t own_pid = reader->target.memory.pid == 0 ? getpid() : 0;
    python_sites_trim(&reader->sites);
    if (own_pid != reader->own_pid || generation != reader->sites.text_generation)
        forget_all(reader);
    if (own_pid != reader->own_pid)
        reader->garbage = (struct python_garbage){0};
    reader->own_pid = own_pid;
    reader->read_number++;
    reader->found_count = 0;
    return python_memory_prepare(&reader->target.memory, &reader->failure);
}

static void describe_gil(const struct python_reader *reader, struct python_snapshot *snapshot)
{
    if (!reader->census.gil.address)
        return;
    /* A second pair serves the thread that has just given the GIL up. */
    snapshot->gil_start = reader->census.gil.address + reader->target.at.gil_condition;
    snapshot->gil_end =
        snapshot->gil_start + 2 * (sizeof(pthread_cond_t) + sizeof(pthread_mutex_t));
}

static void mark_collection(struct python_reader *reader, size_t thread_count)
{
    const struct python_census *census = &reader->census;
    const struct tracked *runner = hash_map_get(&reader->tracked, MAP_KEY(census->runner, 0));
    bool is_in_main = runner && runner->state.interpreter + 1 == census->interpreter_count;
    struct python_sighting sighting = {census,
                                       &reader->sites,
                                       reader->threads,
                                       thread_count,
                                       is_in_main ? MAX(runner->tid, 0) : 0,
                                       reader->has_gil_stayed};
    python_garbage_mark(&reader->garbage, &sighting);
}

int python_reader_read(struct python_reader *reader, struct python_snapshot *snapshot)
{
    int result = begin_read(reader);
    *snapshot = (struct python_snapshot){.text_generation = reader->sites.text_generation};
    if (result < 0)
        return result;
    result = python_census_take(&reader->census, &reader->target) ? read_threads(reader, snapshot)
                                                                  : -ENOTSUP;
    if (reader->target.memory.refusal)
        return python_memory_explain(&reader->target.memory, &reader->failure);
    bool has_census = result == 0;
    if (result == -ENOTSUP)
        result = judge_confusion(reader);
    describe_gil(reader, snapshot);
    snapshot->threads_left_out = reader->census.left_out;
    if (result == 0)
        result = list_threads(reader, snapshot);
    if (result == 0 && has_census)
        mark_collection(reader, snapshot->thread_count);
    return result;
}
