/* The events of one dump of MXNet's engine, on the monotonic clock. */
#pragma once

#include "common/failure.h"
#include "common/string_table.h"
#include "proto/profd.pb-c.h"

struct engine_event {
    int64_t start;
    int64_t end;
    int64_t value; /* a counter's bits, or an async span's id */
    size_t order;
    uint32_t thread;
    uint32_t category;
    uint32_t name;
    Profd__PointKind kind; /* of a point */
};

struct engine_events {
    struct engine_event *items;
    size_t count;
    size_t capacity;
};

/* Zeroed memory is empty. Threads keep their numbers from one dump to the next. */
struct engine_dump {
    struct string_table threads;
    struct string_table strings;
    struct engine_events spans;
    struct engine_events points;
    int64_t wall_offset;
    int64_t skipped;
};

/* Replaces the events with the file's. An empty file has none. A failure keeps those before it. */
int engine_dump_read(struct engine_dump *dump, const char *path, struct failure *failure);

/* Counts the event as skipped if there is no memory for it. */
void engine_dump_add(struct engine_dump *dump, struct engine_events *list,
                     struct engine_event event);

void engine_dump_free(struct engine_dump *dump);
