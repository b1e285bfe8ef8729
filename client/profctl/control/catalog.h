/* Which sessions there are, and which one a command means. Each int is an exit status. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/control/daemon_link.h"

/* --dir, else the daemon's folder, else the user's own. */
int catalog_folder(struct daemon_link *link, struct buffer *folder);

/* Finds the file for a name, a path or NULL. Says which it chose if it had to choose. */
int catalog_find_file(struct daemon_link *link, const char *wanted, struct buffer *path);

/* Connects, and finds the name of a recording session for stop, pause and resume. */
int catalog_find_recording(struct daemon_link *link, struct buffer *name);

/* The daemon's session that is writing the file; NULL if there is none. */
const Profd__SessionStatus *catalog_recording_of(struct daemon_link *link, const char *path);

/* Whether the command means a session of a service whose folder the user may not read. If so, the
 * link is to that service, and `wanted` is set. */
bool catalog_needs_private_copy(struct daemon_link *link, const char **wanted);

/* Whether it can only be meant as a file or a folder. */
bool catalog_is_path(const char *wanted);

/* Has a live session flushed, and if so ends its summary at the moment up to which everything has
 * been stored. `label` is for messages, and may be NULL. */
bool catalog_bring_up_to_date(struct daemon_link *link, const char *path, const char *label,
                              struct reader *reader, struct session_summary *session);

/* Says what it holds and what it misses. Gives its number of processes; -1 if unreadable. */
int64_t catalog_report_stopped(const char *folder, const char *name);

int catalog_report_unknown(const char *folder, const char *name);

/* The stored state, or "interrupted" for a session whose daemon is no longer recording it. */
const char *catalog_state(struct daemon_link *link, const char *path,
                          const struct session_summary *summary);

/* Gives `stored`, or more: a daemon that cannot write a session knows of losses that the file does
 * not have yet. */
int64_t catalog_lost(struct daemon_link *link, const struct session *session, int64_t stored);
