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

/* Of garbage. */
struct python_collection {
    bool is_on;
    uint32_t totals_hash; /* the next collection has another */
    int64_t seen_at;      /* if it is on */
};

static inline bool python_is_same_collection(struct python_collection a, struct python_collection b)
{
    return a.is_on && b.is_on && a.totals_hash == b.totals_hash;
}

/* An OS thread has one of these for each interpreter that it is in. */
struct python_state {
    uintptr_t address;
    uintptr_t pthread;
    uintptr_t identity;
    uintptr_t top;      /* it changes whenever C calls Python */
    uintptr_t loop;     /* on the C stack; 0 from 3.13 on */
    size_t interpreter; /* the newest is 0, and the main one is last */
    int attachment;     /* without a GIL */
    bool holds_gil;
    bool may_run; /* it has its GIL or had it last, or there is no GIL */
};

struct python_census {
    struct python_state *states;
    size_t count;
    size_t capacity;
    size_t left_out;
    size_t interpreter_count;

    /* These are the main interpreter's. */
    uintptr_t interpreter;
    struct python_gil gil;
    struct python_collection collection;
    uintptr_t
        runner; /* the state that had the GIL last, or without one the only that runs Python */
    bool is_runner_running;
    bool are_others_suspended; /* without a GIL: the runner has stopped them all */

    struct python_watch watch;
    size_t tid_offset; /* in what a pthread_t points to; 0 until it is known */
};

/* False if the lists kept changing, or are not where the layout says. */
bool python_census_take(struct python_census *census, struct python_target *target);
void python_census_free(struct python_census *census);

/* Whether the collection that the census saw goes on now. */
bool python_census_still_collects(const struct python_census *census, struct python_target *target);

/* 0 if the thread has ended, and negative if it cannot be told. */
pid_t python_census_tid(struct python_census *census, struct python_target *target,
                        const struct python_state *state);
