/* `spans(from, to)`: any table of events, or computed from them, can be asked for another window
 * than the selection's. The arguments are conditions on two hidden columns, which come last. */
#pragma once

#include "schema/session/reader.h"

#define WINDOW_COLUMNS "window_from HIDDEN, window_to HIDDEN"

/* For the end of xBestIndex, with the number of other columns. It takes `idxNum` for itself. */
int window_arguments_choose(sqlite3_index_info *index, int column_count);

/* For the start of xFilter. The arguments are the last values, and are taken off their count. */
struct selection window_arguments_take(const struct selection *selection, int index_number,
                                       int *value_count, sqlite3_value **values);
