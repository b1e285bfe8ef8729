#include "client/analysis/stats/thread_stacks.h"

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
    SAME_PYTHON,
    SAME_STACK,
    LIKENESS_COUNT,
};

struct class
{
    size_t process_count;
    int64_t last_process_id;
    size_t first_place;
};

struct member {
    struct thread_stack thread;
    enum role role;
    bool has_native;
    int classes[LIKENESS_COUNT];
    struct class counts[LIKENESS_COUNT];
};

struct grouping {
    struct hash_map ranks; /* by pid and host */
    struct string_table keys;
    struct class *classes;
    size_t class_capacity;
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

static void append_frames(struct buffer *key, const struct merged_stack *frames, bool has_all)
{
    for (size_t index = 0; index < frames->count; index++) {
        if (has_all || frames->items[index].kind == FRAME_PYTHON)
            buffer_append(key, &frames->items[index], sizeof *frames->items);
    }
}

static void append_key(struct buffer *key, const struct member *member, enum likeness likeness)
{
    const struct thread_stack *thread = &member->thread;
    bool is_running = thread->state == STATE_ON_CPU || thread->state == STATE_WAITING_FOR_CPU;
    const uint32_t facts[] = {likeness,
                              member->role,
                              thread->job,
                              thread->ending,
                              thread->exception,
                              thread->traceback,
                              is_running ? STATE_ON_CPU : thread->state,
                              thread->system_call,
                              thread->holds_gil,
                              thread->is_main};
    static const size_t fact_counts[] = {
        [SAME_ROLE] = 3, [SAME_PYTHON] = 6, [SAME_STACK] = COUNT_OF(facts)};
    buffer_append(key, facts, fact_counts[likeness] * sizeof *facts);
    if (likeness != SAME_ROLE)
        append_frames(key, &thread->frames, likeness == SAME_STACK);
}

/* Threads must come process by process. */
static bool classify(struct grouping *grouping, struct member *member, size_t place)
{
    member->role = role_of(grouping, &member->thread);
    member->has_native = thread_stack_has(&member->thread, FRAME_NATIVE);
    for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++) {
        AUTO_BUFFER key = {0};
        append_key(&key, member, likeness);
        size_t known = grouping->keys.count;
        int number = key.failed ? -1 : string_table_intern(&grouping->keys, buffer_text(&key));
        if (number < 0 || !ARRAY_RESERVE(grouping->classes, grouping->class_capacity, known + 1))
            return false;
        struct class *class = &grouping->classes[number];
        if ((size_t)number == known)
            *class = (struct class){1, member->thread.process_id, place};
        class->process_count += class->last_process_id != member->thread.process_id;
        class->last_process_id = member->thread.process_id;
        member->classes[likeness] = number;
    }
    return true;
}

/* ---- Ordering ---- */

static int compare_keys(const int64_t *first, const int64_t *second, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        if (first[index] != second[index])
            return first[index] < second[index] ? -1 : 1;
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

/* Python's frames decide what is odd, as a rank may lack C frames for no reason of its own. */
#define MEMBER_ORDER(member)                                                                       \
    {                                                                                              \
        (member)->thread.job, (member)->role, !(member)->thread.has_failed,                        \
            (int64_t)(member)->counts[SAME_PYTHON].process_count,                                  \
            (int64_t)(member)->counts[SAME_PYTHON].first_place, !(member)->has_native,             \
            (int64_t)(member)->counts[SAME_STACK].process_count,                                   \
            (int64_t)(member)->counts[SAME_STACK].first_place                                      \
    }

static int compare_members(const void *a, const void *b)
{
    const struct member *one = a;
    const struct member *other = b;
    const int64_t first[] = MEMBER_ORDER(one);
    const int64_t second[] = MEMBER_ORDER(other);
    int order = compare_keys(first, second, COUNT_OF(first));
    return order ? order : compare_threads(&one->thread, &other->thread);
}

static bool list_groups(struct thread_stacks *stacks, const struct member *members)
{
    for (size_t index = 0; index < stacks->count; index++) {
        const struct member *member = &members[index];
        struct stack_group group = {
            index, 0, member->counts[SAME_STACK].process_count,
            member->role == ROLE_RANK ? member->counts[SAME_ROLE].process_count : 0};
        bool is_new = index == 0 || member->classes[SAME_STACK] != member[-1].classes[SAME_STACK];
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
    for (struct member *member = members; member < members + stacks->count; member++) {
        for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++)
            member->counts[likeness] = grouping->classes[member->classes[likeness]];
    }
    ARRAY_SORT(members, stacks->count, compare_members);
    return list_groups(stacks, members);
}

void thread_stacks_group(struct thread_stacks *stacks)
{
    struct grouping grouping = {.ranks = HASH_MAP_OF(int64_t)};
    AUTO_FREE struct member *members = calloc(stacks->count + 1, sizeof *members);
    stacks->failed |=
        !members || !note_ranks(&grouping, stacks) || !group(&grouping, stacks, members);
    hash_map_free(&grouping.ranks);
    string_table_free(&grouping.keys);
    free(grouping.classes);
}
