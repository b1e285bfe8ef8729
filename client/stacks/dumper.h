/* Takes dumps of a process's threads: each one's state, Python frames and C stack of one moment,
 * with no signal and without stopping it. */
#pragma once

#include "client/stacks/stack_copy.h"
#include "client/stacks/thread_state.h"
#include "common/procfs.h"

struct thread_dump {
    pid_t tid;
    char name[TASK_NAME_SIZE];
    struct thread_state state;
    bool holds_gil;
    pid_t gil_holder; /* of the GIL that it waits for, or 0 */
    bool is_torn;     /* it has Python frames, which changed each time that they were read */
    const struct python_frame *frames;
    size_t frame_count;
    struct buffer *native; /* empty unless it stayed blocked; the visitor may add short lines */
};

typedef void dump_visitor(void *context, const struct thread_dump *dump);

/* Start it with the first two members. */
struct dumper {
    pid_t pid;                    /* 0 for the caller's own process */
    struct python_reader *python; /* may be NULL */
    struct address_space space;
    struct python_snapshot snapshot;
    struct buffer native;
};

/* Without success, dumps have no C stacks. Close it whatever the result; `python` stays open. */
int dumper_open(struct dumper *dumper);
void dumper_close(struct dumper *dumper);

/* How many of a process's threads to take at once. Each taking reads all of Python's threads, so
 * there must be few; but a thread has to stay where it is for a whole one. */
size_t dumper_group_size(size_t thread_count);

/* Visits each of these threads that has not ended, in any order. It is done with `tids` before
 * the first visit. False if there is no memory for it. */
bool dumper_take(struct dumper *dumper, const pid_t *tids, size_t count, dump_visitor *visit,
                 void *context);

struct tid_list {
    pid_t *items;
    size_t count;
    size_t capacity;
};

/* Replaces the list's items, which the caller frees, with the process's threads, as its own pid
 * namespace numbers them. */
void tid_list_read(struct tid_list *list, pid_t pid);
