/* Names given to threads that have no slot yet. */
#pragma once

#include "common/base.h"

#include <sys/types.h>

/* A thread may end without an event, and its tid pass to another: the start tells them apart. */
struct thread_name {
    pid_t tid;
    uint32_t handle;
    uint64_t start_tick; /* 0 if unknown */
};

/* The caller's start, if any name waits. It may call malloc, so no lock may be held. */
uint64_t thread_names_own_start(void);

/* These two need the lock of slots.c. False if too many living threads wait already. */
bool thread_names_keep(const struct thread_name *name);

/* 0 if the thread was given none. */
uint32_t thread_names_take(pid_t tid, uint64_t start_tick);
