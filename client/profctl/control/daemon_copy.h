/* Copies of a session that the daemon makes. Each int is an exit status. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/control/daemon_link.h"

/* As a new session in its folder, which it keeps within its budget. */
int daemon_copy_save(struct daemon_link *link, const char *session,
                     const struct selection *selection, const char *name, uint64_t *size);

/* A user who may not read the service's folder gets their own events over the socket. The file has
 * no name, and is the caller's to close even after a failure. With `for_stacks`, it also has what
 * `profctl stacks` would show of those processes from before the window. */
int daemon_copy_fetch(struct daemon_link *link, const char *session, const struct window *window,
                      struct process_filter *for_stacks, FILE **file);
