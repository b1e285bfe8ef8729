/* All the tables and views that `profctl query` knows, for an analysis that is written in SQL. */
#pragma once

#include "client/analysis/session/session.h"

/* The event tables show what the selection, which must outlast them, lets through. With
 * `is_narrowed` so do the plain ones. It replaces what an earlier call made. */
void session_enable_sql(struct session *session, const struct selection *selection,
                        bool is_narrowed);
