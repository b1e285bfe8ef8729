/* The options that choose a window and processes. Each int is an exit status. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/options.h"
#include "proto/profd.pb-c.h"

#define window_options window

int window_parse(const struct arguments *arguments, struct window *window);

/* Leaves the window alone if the option is not given. */
int window_parse_steps(const struct arguments *arguments, enum option option,
                       struct window *window);

int process_filter_parse(const struct arguments *arguments, struct process_filter *filter);

/* For a copy that the daemon is to make. */
struct window_request {
    Profd__Save save;
    Profd__Time times[2];
    Profd__Number steps[2];
};

void window_describe(const struct window *window, struct window_request *request);
