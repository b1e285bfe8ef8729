#include "client/analysis/stats/thread_stacks.h"

/* A thread that has been in one place for so long is no longer just passing through. */
#define STANDSTILL SECOND

/* In the order in which they are shown. */
enum role {
    ROLE_RANK,
    ROLE_MAIN_THREAD,
    ROLE_PYTHON_THREAD,
    ROLE_OTHER_THREAD,
    ROLE_FINISHED,
};

/* From the widest sense in which threads are alike to the narrowest. */
enum likeness {
    SAME_ROLE, /* in the same job */
    SAME_FUNCTIONS,
    SAME_PYTHON,
    SAME_STACK,
    LIKENESS_COUNT,
};

struct kind {
    size_t process_count;
    int64_t last_process_id;
    size_t first_place;
    int64_t longest_stay; /* of its threads */
    int64_t state_count;  /* of the threads of the next wider kind that are in its rarest state */
    int64_t threads_by_state[STATE_END];
    int64_t threads_by_stillness[2]; /* of the narrower kind that each is in */
};

enum {
    ORDER_SIZE = 16
};

struct member {
    struct thread_stack thread;
    enum role role;
    int kinds[LIKENESS_COUNT];
    int64_t order[ORDER_SIZE];
};

struct grouping {
    struct hash_map ranks; /* by pid and host */
    struct string_table keys;
    struct kind *kinds;
    size_t kind_capacity;
};

/* ---- Telling what is alike ---- */

static bool note_ranks(struct grouping *grouping, const struct thread_stacks *stacks)
{
    for (size_t index = 0; index < stacks->count; index++) {
        const struct thread_stack *thread = &stacks->threads[index];
        int64_t *rank = hash_map_put(&grouping->ranks, MAP_KEY(thread->pid, thread->host));
        if (!rank)
            return false;
        *rank = thread->rank;
    }
    return true;
}

/* A worker inherits its parent's rank. */
static enum role role_of(const struct grouping *grouping, const struct thread_stack *thread)
{
    const int64_t *parents =
        hash_map_get(&grouping->ranks, MAP_KEY(thread->parent_pid, thread->host));
    if (thread->is_main && thread->rank != NO_LABEL && !(parents && *parents == thread->rank))
        return ROLE_RANK;
    if (thread->ending && !thread->has_failed && !thread->exception)
        return ROLE_FINISHED;
    if (thread->is_main)
        return ROLE_MAIN_THREAD;
    return thread_stack_has(thread, FRAME_PYTHON) || thread->exception ? ROLE_PYTHON_THREAD
                                                                       : ROLE_OTHER_THREAD;
}

static void append_frames(struct buffer *key, const struct merged_stack *frames,
                          enum likeness likeness)
{
    for (size_t index = 0; index < frames->count; index++) {
        struct merged_frame frame = frames->items[index];
        frame.line = likeness == SAME_FUNCTIONS ? 0 : frame.line;
        if (likeness == SAME_STACK || frame.kind == FRAME_PYTHON)
            buffer_append(key, &frame, sizeof frame);
    }
}

/* Whether a thread that could run has a CPU is chance. */
static enum sample_state rough_state(const struct thread_stack *thread)
{
    return thread->state == STATE_WAITING_FOR_CPU ? STATE_ON_CPU : thread->state;
}

static void append_key(struct buffer *key, const struct member *member, enum likeness likeness)
{
    const struct thread_stack *thread = &member->thread;
    const uint32_t facts[] = {likeness,
                              member->role,
                              thread->job,
                              thread->ending,
                              thread->exception,
                              thread->traceback,
                              thread->is_stopped,
                              thread->is_old && thread->age >= STANDSTILL,
                              thread->is_old,
                              rough_state(thread),
                              thread->system_call,
                              thread->holds_gil,
                              thread->is_main};
    static const size_t fact_counts[] = {
        [SAME_ROLE] = 3, [SAME_FUNCTIONS] = 8, [SAME_PYTHON] = 8, [SAME_STACK] = COUNT_OF(facts)};
    buffer_append(key, facts, fact_counts[likeness] * sizeof *facts);
    if (likeness != SAME_ROLE)
        append_frames(key, &thread->frames, likeness);
}

/* Threads must come process by process. */
static bool classify(struct grouping *grouping, struct member *member, size_t place)
{
    member->role = role_of(grouping, &member->thread);
    for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++) {
        AUTO_BUFFER key = {0};
        append_key(&key, member, likeness);
        size_t known = grouping->keys.count;
        int number = key.failed ? -1 : string_table_intern(&grouping->keys, buffer_text(&key));
        if (number < 0 || !ARRAY_RESERVE(grouping->kinds, grouping->kind_capacity, known + 1))
            return false;
        struct kind *kind = &grouping->kinds[number];
        if ((size_t)number == known)
            *kind = (struct kind){1, member->thread.process_id, place, .state_count = INT64_MAX};
        kind->process_count += kind->last_process_id != member->thread.process_id;
        kind->last_process_id = member->thread.process_id;
        kind->longest_stay = MAX(kind->longest_stay, member->thread.dur + member->thread.age);
        kind->threads_by_state[rough_state(&member->thread)]++;
        member->kinds[likeness] = number;
    }
    return true;
}

/* ---- Telling what is odd ---- */

static struct kind *kind_of(const struct grouping *grouping, const struct member *member,
                            enum likeness likeness)
{
    return &grouping->kinds[member->kinds[likeness]];
}

static bool stands_still(const struct kind *kind)
{
    return kind->longest_stay >= STANDSTILL;
}

static void count_in_wider_kinds(const struct grouping *grouping, const struct member *member)
{
    for (enum likeness likeness = SAME_FUNCTIONS; likeness <= SAME_PYTHON; likeness++) {
        struct kind *kind = kind_of(grouping, member, likeness);
        struct kind *wider = kind_of(grouping, member, likeness - 1);
        wider->threads_by_stillness[stands_still(kind)]++;
        kind->state_count =
            MIN(kind->state_count, wider->threads_by_state[rough_state(&member->thread)]);
    }
}

/* Healthy ranks are scattered over a step, so any of them may be alone in its place. Hence it
 * counts first whether few stand still while most move, or the reverse. Only living ranks are
 * expected to keep pace with each other. */
static int64_t *add_oddness(int64_t *order, const struct kind *kind, const struct kind *wider,
                            bool keeps_pace)
{
    *order++ = keeps_pace ? wider->threads_by_stillness[stands_still(kind)] : 0;
    *order++ = (int64_t)kind->process_count;
    *order++ = keeps_pace ? kind->state_count : 0;
    *order++ = keeps_pace ? -kind->longest_stay : 0;
    *order++ = (int64_t)kind->first_place;
    return order;
}

/* Python's frames decide what is odd, as a rank may lack C frames for no reason of its own. */
static void find_order(const struct grouping *grouping, struct member *member)
{
    int64_t *order = member->order;
    *order++ = member->thread.job;
    *order++ = member->role;
    *order++ = !member->thread.has_failed;
    for (enum likeness likeness = SAME_FUNCTIONS; likeness <= SAME_PYTHON; likeness++)
        order = add_oddness(order, kind_of(grouping, member, likeness),
                            kind_of(grouping, member, likeness - 1),
                            member->role == ROLE_RANK && !member->thread.has_failed);
    const struct kind *kind = kind_of(grouping, member, SAME_STACK);
    *order++ = !thread_stack_has(&member->thread, FRAME_NATIVE);
    *order++ = (int64_t)kind->process_count;
    *order = (int64_t)kind->first_place;
}

/* ---- Ordering ---- */

static int compare_keys(const int64_t *first, const int64_t *second, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        if (first[index] != second[index])
            return COMPARE(first[index], second[index]);
    }
    return 0;
}

#define THREAD_ORDER(thread)                                                                       \
    {                                                                                              \
        (thread)->job, (thread)->rank, (thread)->pid, (thread)->process_id, (thread)->tid          \
    }

static int compare_threads(const void *a, const void *b)
{
    const int64_t first[] = THREAD_ORDER((const struct thread_stack *)a);
    const int64_t second[] = THREAD_ORDER((const struct thread_stack *)b);
    return compare_keys(first, second, COUNT_OF(first));
}

static int compare_members(const void *a, const void *b)
{
    const struct member *one = a;
    const struct member *other = b;
    int order = compare_keys(one->order, other->order, ORDER_SIZE);
    return order ? order : compare_threads(&one->thread, &other->thread);
}

static bool list_groups(const struct grouping *grouping, struct thread_stacks *stacks,
                        const struct member *members)
{
    for (size_t index = 0; index < stacks->count; index++) {
        const struct member *member = &members[index];
        struct stack_group group = {
            index, 0, kind_of(grouping, member, SAME_STACK)->process_count,
            member->role == ROLE_RANK ? kind_of(grouping, member, SAME_ROLE)->process_count : 0};
        bool is_new = index == 0 || member->kinds[SAME_STACK] != member[-1].kinds[SAME_STACK];
        if (is_new &&
            !ARRAY_PUSH(stacks->groups, stacks->group_capacity, stacks->group_count, group))
            return false;
        stacks->groups[stacks->group_count - 1].count++;
    }
    for (size_t number = 0, index = 0; number < stacks->group_count; number++) {
        for (size_t left = stacks->groups[number].count; left > 0; left--, index++) {
            stacks->threads[index] = members[index].thread;
            stacks->threads[index].group = number;
        }
    }
    return true;
}

static bool group(struct grouping *grouping, struct thread_stacks *stacks, struct member *members)
{
    ARRAY_SORT(stacks->threads, stacks->count, compare_threads);
    for (size_t index = 0; index < stacks->count; index++) {
        members[index].thread = stacks->threads[index];
        if (!classify(grouping, &members[index], index))
            return false;
    }
    for (size_t index = 0; index < stacks->count; index++)
        count_in_wider_kinds(grouping, &members[index]);
    for (size_t index = 0; index < stacks->count; index++)
        find_order(grouping, &members[index]);
    ARRAY_SORT(members, stacks->count, compare_members);
    return list_groups(grouping, stacks, members);
}

void thread_stacks_group(struct thread_stacks *stacks)
{
    struct grouping grouping = {.ranks = HASH_MAP_OF(int64_t)};
    AUTO_FREE struct member *members = calloc(stacks->count + 1, sizeof *members);
    stacks->failed |=
        !members || !note_ranks(&grouping, stacks) || !group(&grouping, stacks, members);
    hash_map_free(&grouping.ranks);
    string_table_free(&grouping.keys);
    free(grouping.kinds);
}
