/* Lists the interpreters' threads, and their GILs. */
#pragma once

#include "client/stacks/python_target.h"
#include "client/stacks/python_watch.h"

struct python_gil {
    uintptr_t address; /* 0 before it is made */
    uintptr_t last_holder;
    uintptr_t switches;
    bool is_locked;
};

/* An OS thread has one of these for each interpreter that it is in. */
struct python_state {
    uintptr_t address;
    uintptr_t pthread;
    uintptr_t identity;
    uintptr_t top;      /* it changes whenever C calls Python */
    uintptr_t loop;     /* on the C stack; 0 from 3.13 on */
    size_t interpreter; /* the newest is 0, and the main one is last */
    bool holds_gil;
    bool may_run; /* it has its GIL or had it last, or there is no GIL */
};

struct python_census {
    struct python_state *states;
    size_t count;
    size_t capacity;
    size_t left_out;
    size_t interpreter_count;
    struct python_gil gil; /* the main interpreter's */
    struct python_watch watch;
    size_t tid_offset; /* in what a pthread_t points to; 0 until it is known */
};

/* False if the lists kept changing, or are not where the layout says. */
bool python_census_take(struct python_census *census, struct python_target *target);
void python_census_free(struct python_census *census);

/* 0 if the thread has ended, and negative if it cannot be told. */
pid_t python_census_tid(struct python_census *census, struct python_target *target,
                        const struct python_state *state);
