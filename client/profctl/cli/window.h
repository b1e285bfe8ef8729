/* The options that choose a window, processes and clock offsets. Each int is an exit status. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/options.h"

int window_parse(const struct arguments *arguments, struct window *window);

/* Leaves the window alone if the option is not given. */
int window_parse_steps(const struct arguments *arguments, enum option option,
                       struct window *window);

int selection_request_parse(const struct arguments *arguments, struct selection_request *request);

/* Fills in one for each --offset. */
int clock_offsets_parse(const struct arguments *arguments, struct clock_offset *offsets);
