/*
 * A trace as lines of text, one to an event, with times in nanoseconds since the epoch. The model
 * and an exported file are both brought to this form, so that they can be compared whole.
 */
#pragma once

#include "tests/e2e/property_model.h"

struct lines {
    char **items;
    size_t count;
    size_t capacity;
};

/* What does not apply to an event is left 0. */
struct line {
    const char *phase; /* "b" and "s" stand for both ends */
    const char *process;
    const char *thread;
    const char *end_thread;
    size_t position; /* among the thread's spans, which tells a parent from a child clipped alike */
    const char *category;
    const char *name;
    uint64_t id;
    int64_t ts;
    int64_t dur;
    json_t *args;
};

void lines_add(struct lines *lines, struct line line);
void lines_free(struct lines *lines);

/* Sorts both. */
void lines_assert_equal(struct lines *expected, struct lines *actual);

/* A time in microseconds there, which must be a whole number of nanoseconds. */
int64_t nanoseconds_at(json_t *event, const char *path);

/* The ids of profd's own tracks mean nothing, so those go by their names alone. */
void lines_read_trace(struct lines *lines, json_t *trace, const struct model *model);
