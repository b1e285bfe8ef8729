/* Who may do what, judged by the socket's peer credentials alone. Root, the daemon's own user and
 * its group are privileged. Anyone else may send events and save their own, and no more. */
#pragma once

#include "daemon/loop/connection.h"

struct access_rules {
    gid_t group;
    bool has_group;
    size_t producer_limit; /* so that descriptors are left for controllers and sessions */
};

/* Looks up the configured group, and lets it read the folder. Only a shared daemon has one. */
void access_apply_group(struct daemon *daemon);

/* Decides whether a new connection stays, and whether it is privileged. */
int access_admit(struct connection *connection, struct failure *failure);

bool access_allows_another_stream(const struct connection *connection);
