/* Who may do what, judged by the socket's peer credentials alone. */
#pragma once

#include "daemon/daemon.h"

/* Looks up the configured group, and lets it read the folder. Only a shared daemon has one. */
void access_take_up_group(struct daemon *daemon);

/* Decides whether a new connection stays, and whether as a guest. */
int access_admit(struct connection *connection, struct failure *failure);

bool access_allows_another_stream(const struct connection *connection);
