/*
 * Many sessions, read as one. docs/clusters.md has the rules.
 *
 * Add the files, and open them. The session that this gives reads through the merge, so close the
 * session first.
 */
#pragma once

#include "client/analysis/session/select.h"
#include "common/clock.h"
#include "schema/session/members.h"

/* Beyond this, a time could leave the range that chunks allow. */
#define MOST_CLOCK_OFFSET (36500 * DAY)

struct clock_offset {
    struct text name; /* of a host or a session */
    int64_t amount;   /* added to its times */
};

/* The merged session holds only what these ask for, of the part that is wanted. */
struct merge_needs {
    bool is_for_trace;  /* and so needs few plain rows */
    bool is_for_stacks; /* and so needs dumps and exceptions from outside the window */
    struct margins margins;
};

struct merge_request {
    const struct selection_request *wanted;
    struct merge_needs needs;
    bool aligns_clocks;
    const struct clock_offset *offsets;
    size_t offset_count;

    /* With this, what cannot be read is passed over. It is told of damage that is met later. */
    void (*on_damage)(const struct member *member, const char *reason);

    /* For each session that is not stopped. True if all is then stored up to its `last_ts`. */
    bool (*flush)(void *context, const char *path, const char *label, struct reader *reader,
                  struct session_summary *summary);
    void *context;
};

/* NULL without memory. The notices must last until merge_open has returned. */
struct merge *merge_new(struct notices *notices);

/* A file, or a folder with some at any depth. A file that is added twice counts once. */
int merge_add(struct merge *merge, const char *path, const char *label);

/* Call it once all are added. Gives the path if they came to one file, and else NULL. */
const char *merge_end_list(struct merge *merge);

/* -EBADMSG if a session cannot be read, and there is no `on_damage`. */
int merge_open(struct merge *merge, const struct merge_request *request, struct session *session);

void merge_free(struct merge *merge);
