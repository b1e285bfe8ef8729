/* The daemon's claim to a socket and a folder. */
#pragma once

#include "daemon/daemon.h"

/* Returns the listening socket. The daemon's two paths then point into the buffers. */
int claim_places(struct daemon *daemon, struct buffer *socket_path, struct buffer *folder,
                 struct failure *failure);

/* Makes the socket and the lock files again if they have been deleted or replaced. */
void claims_keep(struct daemon *daemon);

void claims_give_up_socket(struct daemon *daemon);
