/* What the commands know of a session besides what its file says. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/control/view.h"

/* Whether the session may still grow. */
bool view_is_live(const struct view *view);

/* Gives `lost`, or more: a daemon that cannot write a session knows of losses that the file does
 * not have yet. */
int64_t lost_with_unwritten(int64_t lost, struct daemon_link *link,
                            const struct arguments *arguments, const struct session *session);

/* Says what it holds and what it misses. Leaves `facts` alone if it cannot be read. */
void session_report_stopped(const char *folder, const char *name, struct session_facts *facts);
