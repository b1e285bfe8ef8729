/* Reads the stacks of a running CPython from its memory, with no signal and no lock. It only ever
 * copies that memory with a system call, so nothing that it finds there can make it fault. */
#pragma once

#include "common/failure.h"
#include "common/text.h"
#include "proto/wire/stand_ins.h"

#include <sys/types.h>

struct python_frame {
    uint32_t function; /* these two are for python_reader_text */
    uint32_t file;
    uint32_t line;        /* 0 if it is not known */
    uint32_t instruction; /* its index in the code */
    bool is_entry; /* C called it, so it is the first of one call of the interpreter's loop */
    bool is_generator;
};

struct python_thread {
    pid_t tid; /* as the process's own pid namespace has it */
    bool holds_gil;
    bool is_torn;    /* its stack changed each time that it was read, so it has no frames here */
    bool is_skipped; /* the caller said that it is still, so it has no frames here */
    /* Outermost first. Past MAX_STACK_DEPTH, one frame stands for those in the middle. See
     * stand_ins.h for the frames that are no function's. */
    const struct python_frame *frames;
    size_t frame_count;
    size_t retries; /* how often its stack had to be read again */
};

struct python_snapshot {
    const struct python_thread *threads; /* those that have frames, or are torn or skipped */
    size_t thread_count;
    size_t threads_left_out; /* the newest, past MAX_SAMPLED_THREADS */
    pid_t gil_holder;        /* 0 if it is free, or there is none */
    uintptr_t gil_start;     /* a thread that waits on a futex in this range waits for the GIL */
    uintptr_t gil_end;
    uint64_t text_generation; /* while it stays the same, equal numbers mean equal texts */
};

struct python_reader;

/* A pid of 0 is the caller's own process, also after a fork. -ENOENT means that it has no Python in
 * it, -EPERM that reading is forbidden, and -ENOTSUP that the interpreter is not known. Any other
 * failure may pass. */
int python_reader_open(struct python_reader **opened, pid_t pid, struct failure *failure);

/* For a caller that knows which threads have not run since it last had their frames. */
void python_reader_skip_if(struct python_reader *reader, bool (*is_still)(void *context, pid_t tid),
                           void *context);

/* The snapshot is good until the next call. Its threads are in the order of their ids. It has none
 * before Python has started, and after it has shut down. -EPERM and -ENOTSUP are as above, and
 * -ESRCH means that the process has ended. */
int python_reader_read(struct python_reader *reader, struct python_snapshot *snapshot);

/* Why the last read failed. */
const struct failure *python_reader_failure(const struct python_reader *reader);

/* Valid UTF-8 of at most 1,024 bytes, which is good until the next read. */
struct text python_reader_text(const struct python_reader *reader, uint32_t number);

void python_reader_close(struct python_reader *reader);
