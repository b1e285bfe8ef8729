/* A dump of a blocked thread stands for its whole wait, which may begin and end far from the
 * moment at which it was taken. */
#pragma once

#include "schema/session/samples.h"

/* Whether the news that a wait had ended may have been lost with the process's other events. */
bool waits_may_lack_ends(struct reader *reader, int64_t process_id, struct time_range time);

/* Gives each process's dumps that lie outside the selection's window, and tell of a wait inside
 * it. It needs no pin, and what expires meanwhile is no loss of the reader's. */
typedef void dumps_taker(void *context, int64_t process_id, const struct event_list *dumps);
void waits_find_beside(struct reader *reader, const struct selection *selection, dumps_taker *take,
                       void *context);
