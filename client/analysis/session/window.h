/* A window as a user gives it, by times or by steps, and the range of `ts` that it means. */
#pragma once

#include "client/analysis/session/session.h"

struct window {
    bool is_given;
    struct typed_time from;
    struct typed_time to;
    bool has_middle; /* which, with `width`, takes the place of those two */
    struct typed_time middle;
    int64_t width;
    bool has_steps;
    int64_t first_step;
    int64_t last_step;
};

/* A time that was left out gives way to the one that was given. */
static inline bool time_is_left_out(struct typed_time time, enum time_base base)
{
    return time.base == base && time.nanoseconds == 0;
}

/* As they were given: not yet cut to the session, nor to any steps. */
struct time_range window_times(const struct window *window, struct session *session);

/* Sets the selection's `from` and `to`, cut to the session. Its processes must be chosen first. */
int window_resolve(const struct window *window, struct session *session,
                   struct selection *selection, struct notices *notices);

/* The part of the selection's time that those steps took. Fails, with a list of the candidates, if
 * the numbers belong to two jobs or were used twice. It needs views_create, and leaves a failure to
 * read in the reader. */
int window_find_steps(struct reader *reader, const struct selection *selection, int64_t first,
                      int64_t last, struct time_range *range, struct notices *notices);

/* As parse_time takes it, to the nanosecond. */
struct short_text format_ts(int64_t ts);
