/* What profctl says on standard error. Text from users is made safe for the terminal. */
#pragma once

#include "common/notices.h"

enum {
    EXIT_USAGE = 2
};

/* One line, after "profctl: ". */
void say(const char *format, ...) PRINTF_LIKE(1);

/* An indented line under the last one. */
void say_more(const char *format, ...) PRINTF_LIKE(1);

/* Until it is called with NULL, nothing is shown, and the buffer gets the latest line of `say`. */
void messages_divert(struct buffer *latest);

/* Say it, and give the exit status. */
#define SAY_FAILURE(...) (say(__VA_ARGS__), EXIT_FAILURE)
#define SAY_USAGE(...) (say(__VA_ARGS__), EXIT_USAGE)

/* Shown only on a terminal, and only once the work has taken a moment. A `total` of 0 is unknown.
 * It is cheap enough to call for every few thousand items. */
void progress_show(const char *what, uint64_t done, uint64_t total);
void progress_clear(void);

/* The notices for every library call. */
extern struct notices unsaid;

/* Says those, and gives the exit status for the call's `result`. */
int say_outcome(int result);

/* Says them and empties them. */
void say_notices(struct notices *notices);
