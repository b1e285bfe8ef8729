/* The spans that each thread is inside at a moment. */
#pragma once

#include "client/analysis/session/session.h"

/* NO_LABEL stands for no number. */
struct stack_span {
    int64_t pid;
    int64_t rank;
    int64_t tid;
    int64_t step;
    int64_t dur; /* so far */
    struct text host;
    struct text process;
    struct text thread;
    struct text args; /* a JSON object */
    const struct name *name;
    const struct event *event;
};

struct stacks_request {
    int64_t moment;
    bool has_ended_ones; /* a process that had ended by then is shown as it was at its end */
    /* Gets them thread by thread, outermost first. Each is good until it returns. */
    void (*take)(void *context, const struct stack_span *span);
    void *context;
};

/* It keeps to the selection's processes, and not to its window. One that has fallen silent is shown
 * as it was last heard from. */
int stacks_find(struct session *session, const struct selection *selection,
                const struct stacks_request *request, struct notices *notices);
