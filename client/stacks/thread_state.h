/* What the kernel says that a thread is doing. */
#pragma once

#include "client/stacks/python_reader.h"
#include "proto/profd.pb-c.h"

struct thread_state {
    Profd__ThreadState state; /* NOT_SAMPLED if it has ended */
    const char *system_call;  /* that it is blocked in; NULL if there is none, or it is not known */
    uintptr_t stack_pointer;  /* these two are 0 unless it is blocked */
    uintptr_t instruction_pointer;
};

/* A pid of 0 is the caller's own process. `python` tells a wait for the GIL, and may be NULL. */
struct thread_state thread_state_read(pid_t pid, pid_t tid, const struct python_snapshot *python);
