/* Which session a reading command means when none is named. docs/commands.md has the order. */
#pragma once

#include "client/profctl/control/daemon_link.h"

/* The newest user's session that is recording, or NULL; `count` gets how many are. */
const char *default_session_recording(const Profd__Status *status, size_t *count);

/* Leaves `name` empty if the folder has no session. `link` is to the folder's daemon, or NULL. */
void default_session_in(const char *folder, struct daemon_link *link, const struct command *command,
                        struct buffer *name);

/* Whether an unprivileged user of the service means its `recent`, and not a session of their own.
 */
bool default_session_is_services_recent(struct daemon_link *service);

/* Whether the folder has a session that was not stopped. */
bool default_session_any_unfinished(const char *folder);
