/* The window options, from the command line to a range of `ts`. Each int is an exit status. */
#pragma once

#include "client/profctl/cli/options.h"
#include "common/units.h"
#include "proto/profd.pb-c.h"
#include "schema/session/reader.h"

struct window_options {
    bool is_given;
    struct typed_time from;
    struct typed_time to;
    bool has_middle;
    struct typed_time middle;
    int64_t width;
    bool has_steps;
    int64_t first_step;
    int64_t last_step;
};

int window_parse(const struct arguments *arguments, struct window_options *window);

/* Leaves the window alone if the option is not given. */
int window_parse_steps(const struct arguments *arguments, enum option option,
                       struct window_options *window);

/* As they were typed: not yet cut to the session, nor to any steps. */
struct time_range window_times(const struct window_options *window,
                               const struct session_summary *session, struct reader *reader);

/* Sets the reader's `from` and `to`, cut to the session, whose processes must be selected first. */
int window_resolve(const struct window_options *window, const struct session_summary *session,
                   struct reader *reader);

/* For a copy that the daemon is to make. */
struct window_request {
    Profd__Save save;
    Profd__Time times[2];
    Profd__Number steps[2];
};

void window_describe(const struct window_options *window, struct window_request *request);

/* As `--from` takes it, to the nanosecond. */
struct short_text format_ts(int64_t ts);
