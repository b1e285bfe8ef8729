/* Reads a file of Chrome trace JSON as a stream of events, and repairs what it can on the way. */
#pragma once

#include "client/formats/import/problems.h"
#include "schema/codec/event.h"

/* Every text is valid UTF-8 of at most 64 KiB, and is good only during the handler's call. */
struct trace_arg {
    struct text key;
    enum arg_type type;
    int64_t value; /* an integer, or a double's bits */
    struct text text;
};

enum trace_event_flag {
    TRACE_HAS_TS = 1,
    TRACE_HAS_DUR = 2,
    TRACE_HAS_LOCAL_ID = 4,
    TRACE_BINDS_TO_ENCLOSING = 8,
    TRACE_FLOWS_IN = 16,
    TRACE_FLOWS_OUT = 32,
    TRACE_HAS_BAD_TIME = 64,
};

/* Ids are as the file spells them, without quotes. What the event lacks is empty. */
struct trace_event {
    char phase;
    unsigned flags;
    int64_t ts; /* nanoseconds after the file's `base`, which may be known only at its end */
    int64_t dur;
    struct text name;
    struct text category;
    struct text pid;
    struct text tid;
    struct text id;
    struct text scope;
    struct text bind_id;
    const struct trace_arg *args;
    size_t arg_count;
};

/* Each returns false to stop the reading. */
struct trace_handler {
    bool (*on_event)(void *context, const struct trace_event *event);

    /* A top-level member that describes the file, as strict JSON: baseTimeNanoseconds,
     * distributedInfo, deviceProperties, host_name or profd. May be NULL. */
    bool (*on_member)(void *context, struct text key, struct text json);
    void *context;

    /* What follows is of another trace in the same file. May be NULL. */
    bool (*on_next_trace)(void *context);

    const struct notices *notices; /* for progress; may be NULL */
};

/* `path` is "-" for standard input, and may be gzipped or zstd. Adds to `problems`. Fails with
 * -EINVAL if it is no trace, and with -ECANCELED if the handler stopped it. */
int trace_read(const char *path, const struct trace_handler *handler,
               struct import_problems *problems, struct failure *failure);
