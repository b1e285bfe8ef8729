/* Turns a range of step numbers into a range of time. */
#pragma once

#include "schema/session/reader.h"

/* Narrows the reader's window to those steps. Fails, with a list of the candidates, if the numbers
 * belong to two jobs or were used twice. Gives an exit status. */
int step_window_narrow(struct reader *reader, int64_t first, int64_t last);
