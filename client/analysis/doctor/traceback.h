/* Reading a traceback as Python prints it. The texts given back are parts of the one given. */
#pragma once

#include "client/analysis/stats/stack_owner.h"

/* The innermost frame of the last exception that passed through code of that kind or of one more
 * like the user's. False if there is none. */
bool traceback_find_frame(const char *traceback, enum code_kind least, struct stack_frame *frame);

/* A message may quote a worker's traceback. This is the worker's own message; NULL without one. */
const char *traceback_quoted_message(const char *message);

/* Whether a line other than a frame or its source has one of the phrases, in either case. NULL ends
 * the list. */
bool traceback_says(const char *text, const char *const *phrases);
