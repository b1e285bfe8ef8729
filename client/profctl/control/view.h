/* What every reading command starts from: a session or many, brought up to date, with a window and
 * filters. Each int is an exit status. */
#pragma once

#include "client/profctl/cli/window.h"
#include "client/profctl/control/catalog.h"

/* Zeroed memory may be closed. */
struct view {
    /* Set these before opening. */
    struct merge_needs needs; /* of many sessions, and of a private copy */
    bool wants_a_moment;      /* rather than a stretch of time */
    bool takes_plain_export;
    bool skips_flush; /* to leave the daemon and the job alone */

    struct session session;
    struct selection selection;
    struct hash_map processes; /* the selection's */

    const struct arguments *arguments;
    struct daemon_link link;
    struct buffer named; /* the sessions as a command line names them, each followed by a NUL */
    struct buffer path;
    struct merge *merge; /* if the sessions were listed */
    FILE *private_copy;  /* an unprivileged user's own events, from the service */
};

#define AUTO_VIEW CLEANUP(view_close) struct view

/* `wanted` is a name, a path or NULL. */
int view_open(struct view *view, const struct arguments *arguments, const char *wanted);

/* The same for the names, files and folders of -s and of these operands. */
int view_open_operands(struct view *view, const struct arguments *arguments, size_t first,
                       size_t count);

/* The same, with what the command line names. */
int view_open_named(struct view *view, const struct arguments *arguments);

/* Whether the session may still grow. */
bool view_is_live(const struct view *view);

/* Says what went wrong in the reader, if anything did. */
int view_check(struct view *view);

void view_close(struct view *view);
