/* A dump of a blocked thread stands for its whole wait, which may begin and end far from the
 * moment at which it was taken. */
#pragma once

#include "schema/session/samples.h"

/* Whether the news that a wait had ended may have been lost with the process's other events. */
bool waits_may_lack_ends(struct reader *reader, int64_t process_id, struct time_range time);

/* Fills a map from (thread, time) to bool with the dumps that lie outside the selection's window,
 * and tell of a wait inside it. */
void waits_find_beside(struct reader *reader, const struct selection *selection,
                       struct hash_map *dumps);
