/*
 * The kinds of stored event. Code that serves all kinds asks this table how one behaves, so that it
 * serves a new kind unchanged. CONTRIBUTING.md walks through adding one.
 */
#pragma once

#include "common/base.h"

/* These numbers are in session files, so a new kind goes last. */
enum event_kind {
    EVENT_SPAN = 1,
    EVENT_INSTANT,
    EVENT_COUNTER,
    EVENT_ASYNC,
    EVENT_FLOW,
    EVENT_ALLOCATION,
    EVENT_BIRTH, /* by `thread_id`, of `other_thread_id`; its name is the stack */
    EVENT_GPU_WORK,
    EVENT_GPU_CALL,
    EVENT_SAMPLES,
    EVENT_STACK_DUMP,
    EVENT_PHASE, /* of the step that begins at `ts`; see step_phases.h */
    EVENT_KIND_END,
};

/* Their tables in SQL, as a help text lists them. */
#define EVENT_TABLE_NAMES                                                                          \
    "spans, instants, counters, async_spans, flows, allocations,\n"                                \
    "thread_births, kernels, gpu_work, gpu_calls, stack_samples,\n"                                \
    "stack_dumps"

/* With none of these, an event is a named moment on a thread, and expires with the detail. */
struct kind_traits {
    bool has_length;      /* a least duration filters it, and the outline keeps the long ones */
    bool is_slice;        /* its chunks are in order of start, and its `value` is a duration */
    bool is_by_thread;    /* its chunk has its thread, and its own `thread_id` is 0 */
    bool has_two_threads; /* else `other_thread_id` is a span's id, or 0 */
    bool has_launch;      /* its fields are those of `gpu`, and its chunks are by GPU_TRACK */
    bool has_stack;       /* its fields are those of `sample`; see stack_event.h */
    bool is_nameless;     /* no category filters it */
    bool is_level;        /* `value` is a double that holds until the next of its name */
    bool is_instant;      /* a trace shows it as an instant event */
    bool is_not_exported; /* a trace leaves it out */
    bool is_derived;      /* from others, so that no count of events has it */
};

/* It is in the header so that a question about a known kind costs nothing. */
static const struct kind_traits traits_by_kind[] = {
    [EVENT_SPAN] = {.has_length = true, .is_slice = true, .is_by_thread = true},
    [EVENT_INSTANT] = {.is_instant = true},
    [EVENT_COUNTER] = {.is_level = true},
    [EVENT_ASYNC] = {.has_length = true, .has_two_threads = true},
    [EVENT_FLOW] = {.has_two_threads = true, .is_nameless = true},
    [EVENT_ALLOCATION] = {.is_not_exported = true},
    [EVENT_BIRTH] = {.has_two_threads = true},
    [EVENT_GPU_WORK] = {.has_length = true, .is_slice = true, .has_launch = true},
    [EVENT_GPU_CALL] = {.has_length = true, .is_slice = true},
    [EVENT_SAMPLES] = {.is_slice = true, .has_stack = true, .is_nameless = true},
    [EVENT_STACK_DUMP] = {.is_slice = true,
                          .has_stack = true,
                          .is_nameless = true,
                          .is_not_exported = true},
    [EVENT_PHASE] = {.is_slice = true,
                     .is_nameless = true,
                     .is_not_exported = true,
                     .is_derived = true},
};

_Static_assert(COUNT_OF(traits_by_kind) == EVENT_KIND_END, "each kind of event needs its traits");

/* A newer profd's file may hold a kind that is unknown here. It has no traits. */
static inline const struct kind_traits *kind_traits(enum event_kind kind)
{
    return &traits_by_kind[(unsigned)kind < EVENT_KIND_END ? kind : 0];
}
