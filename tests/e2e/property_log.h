/* The calls that tests/programs/random_program.c says it made, and the exact time of each. */
#pragma once

#include "tests/support/trace.h"

/* How far profd's time for a call may be from the program's own readings around it. */
#define CLOCK_TOLERANCE (10 * MICROSECOND)

enum call_kind {
    CALL_BEGIN,
    CALL_END,
    CALL_INSTANT,
    CALL_COUNTER,
    CALL_ASYNC_BEGIN,
    CALL_ASYNC_END,
    CALL_FLOW_OUT,
    CALL_FLOW_IN,
    CALL_ALLOC,
    CALL_FREE,
    CALL_STEP,
    CALL_STEP_END,
    /* The rest have no time of their own. */
    CALL_ARG_NEXT,
    CALL_ARG_INT,
    CALL_ARG_DOUBLE,
    CALL_ARG_STRING,
    CALL_THREAD,
    CALL_EXIT,
    CALL_KINDS,
};

struct call {
    enum call_kind kind;
    int pid;
    int tid;
    int64_t earliest; /* by the program's clock, less and plus the tolerance */
    int64_t latest;
    int64_t ts; /* `earliest` where no table tells it, as for an out that no in answers */
    uint64_t id;
    const char *category;
    const char *name;
    const char *value;
    struct call *out; /* the one that a flow's in answers */
    bool is_answered;
};

struct call_log {
    struct call *calls;
    size_t count;
    size_t capacity;
};

/* Says which seed and window are being checked. Every failure begins with it. */
extern const char *property_case;

#define assert_property(condition, pattern, ...)                                                   \
    do {                                                                                           \
        if (!(condition))                                                                          \
            cr_assert_fail("%s: " pattern, property_case, ##__VA_ARGS__);                          \
    } while (0)

/*
 * Nothing but the times comes from `session`, which must have recorded every call. They must agree
 * with the program's clock and with the order of the log.
 */
struct call_log call_log_read(const char *path, const char *session);
void call_log_free(struct call_log *log);
