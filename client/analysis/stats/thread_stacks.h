/* Each thread's Python and C frames at a moment, in groups of those that are alike. */
#pragma once

#include "client/analysis/stats/stacks.h"
#include "schema/codec/stack_event.h"
#include "schema/native/merged_stack.h"

/* NO_LABEL stands for no number. Each uint32_t is a text, for frame_text. */
struct thread_stack {
    int64_t process_id;
    int64_t thread_id;
    int64_t pid;
    int64_t parent_pid;
    int64_t rank;
    int64_t tid;
    int64_t step;
    uint32_t host;
    uint32_t job;
    uint32_t process;
    uint32_t thread;
    bool is_main;

    uint32_t ending; /* of its process, such as "was killed by signal 9 (Killed)" */
    bool has_failed;
    bool is_stopped; /* its process is so now, by a signal or a debugger */

    bool is_seen; /* else only its exception is known */
    bool is_old;  /* it should have been seen since, and was not */
    enum sample_state state;
    uint32_t system_call;
    bool holds_gil;
    int64_t gil_holder; /* a tid, or 0 */
    int64_t dur;        /* for so long it had been there whenever it was seen */
    int64_t age;        /* it was last seen so long before the moment, or its process's end */
    struct merged_stack frames;

    uint32_t exception; /* that nothing caught: its type and message */
    uint32_t traceback;
    int64_t exception_age;

    size_t group;
};

struct stack_group {
    size_t first; /* its threads follow each other */
    size_t count;
    size_t process_count;
    size_t ranks_of_job; /* 0 unless these are the main threads of ranks */
};

/* Zeroed memory is empty. */
struct thread_stacks {
    struct string_table texts;
    struct thread_stack *threads;
    size_t count;
    size_t capacity;
    struct stack_group *groups;
    size_t group_count;
    size_t group_capacity;
    bool failed;
};

/* Like stacks_find, of whose request it uses the first three members. They come in groups. */
int thread_stacks_find(struct session *session, const struct selection *selection,
                       const struct stacks_request *request, struct thread_stacks *stacks,
                       struct notices *notices);

/* Sorts the threads into groups: first the ranks' main threads, from the oddest on. */
void thread_stacks_group(struct thread_stacks *stacks);

/* It takes over the frames. */
void thread_stacks_add(struct thread_stacks *stacks, struct thread_stack thread);

static inline uint32_t thread_stacks_text(struct thread_stacks *stacks, struct text text)
{
    return frame_text_number(&stacks->texts, text, &stacks->failed);
}

/* Drops the frames that a forked worker has from its parent. */
void thread_stack_drop_inherited(struct thread_stack *thread, const struct string_table *texts);

/* Of a state's letter in /proc. */
static inline bool means_stopped(char letter)
{
    return letter == 'T' || letter == 't';
}

bool thread_stack_has(const struct thread_stack *thread, enum frame_kind kind);

void thread_stacks_free(struct thread_stacks *stacks);
