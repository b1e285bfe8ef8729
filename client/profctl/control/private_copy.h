/* A user who may not read the service's folder gets a copy of their own events over the socket. */
#pragma once

#include "client/profctl/cli/window.h"
#include "client/profctl/control/daemon_link.h"

/* The file has no name, and is the caller's to close even after a failure. Gives an exit status. */
int private_copy_fetch(struct daemon_link *link, const char *session,
                       const struct window_options *window, FILE **file);
