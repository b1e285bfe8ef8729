/* Staying with a daemon through its restarts, for as long as a command runs. */
#pragma once

#include "client/profctl/control/daemon_link.h"

struct restart_watch {
    struct daemon_link *link;
    const char *folder;
    bool may_start; /* it was the kind that profctl brings up */
    pid_t started;
    int64_t absent_since; /* 0 while one listens */
};

/* For a link that is connected. */
struct restart_watch restarts_watch(struct daemon_link *link);

/* Brings the user's daemon back if it has gone. It never waits. */
void restarts_tend(struct restart_watch *watch);

/* Connects afresh to the same socket, and waits for a daemon to be there. SIGINT and SIGTERM, which
 * must be blocked, end the wait. */
bool restarts_reconnect(struct restart_watch *watch, int64_t deadline);
