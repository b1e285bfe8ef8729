/* The few figures that sum a session up. The view `session_overview` has more. Failures are left in
 * the reader. */
#pragma once

#include "client/analysis/session/session.h"

struct lost {
    int64_t events;
    bool has_uncounted; /* there were more */
};

/* The events that the selection lost through a fault, and not by a pause or by expiry. SELECT_ALL
 * gives those of the session's whole life. `by_process`, a map of `struct lost`, may be NULL. */
struct lost lost_find(struct reader *reader, const struct selection *selection,
                      struct hash_map *by_process);

struct session_facts {
    int64_t processes;
    int64_t spans; /* those that have ended, or were open when their recording did */
    int64_t lost;
};

/* Of the selection's processes, since the session began. If those are not all, it needs
 * session_enable_sql. */
struct session_facts session_facts_of(struct session *session, const struct selection *selection);
