/* SQL over a session: the tables of events, the computed ones, and the views in ../sql/. */
#pragma once

#include "client/analysis/session/session.h"

/* Gives the session's connection all of them, in place of those of an earlier call. What the
 * selection points to must outlast their use. No statement may be running. Failures are left in the
 * reader. */
void session_enable_sql(struct session *session, const struct selection *selection);

/* The same for one statement, and quicker, as it may leave out views which that does not name. */
void session_enable_sql_for(struct session *session, const struct selection *selection,
                            const char *statement);

/* Writes into a plain export the views that need nothing but its tables. */
void views_write_portable(struct sql *sql);

/* Creates the views that the connection lacks, for one statement or, given NULL, for any. */
void views_create(struct sql *sql, const char *statement);

/* Replaces a view by a table of its rows, for one that is read again and again. `names` has the
 * view, the columns of each index, and NULL. No statement may be running. */
void view_cache(struct sql *sql, const char *const *names, struct buffer *cached);

/* Makes views again of the names that view_cache has noted in `cached`, and frees that. */
void views_restore(struct sql *sql, struct buffer *cached);
