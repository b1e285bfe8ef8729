#include "client/profctl/control/restarts.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/control/user_daemon.h"
#include "common/clock.h"
#include "common/locations.h"

#include <poll.h>
#include <signal.h>

/* Whoever started a daemon by hand gets this long to start the next. */
#define OTHERS_TURN (3 * SECOND)

/* The last one may still have its locks. */
#define RETRY_PERIOD SECOND
#define RECONNECT_PERIOD (20 * MILLISECOND)

struct restart_watch restarts_watch(struct daemon_link *link)
{
    AUTO_BUFFER own = {0};
    location_user_folder(&own);
    AUTO_FREE char *folder = realpath(buffer_string(&own), NULL);
    bool is_plain = !link->is_named && !link->status->config_path[0] && folder &&
                    strcmp(folder, link->status->folder) == 0;
    return (struct restart_watch){link, link->status->folder, is_plain};
}

static void start_if_due(struct restart_watch *watch)
{
    int64_t now = monotonic_now();
    if (watch->started > 0 && user_daemon_has_exited(watch->started))
        watch->started = 0;
    if (watch->absent_since == 0)
        watch->absent_since = now;
    int64_t turn = watch->link->has_started_daemon ? 0 : OTHERS_TURN;
    if (!watch->may_start || watch->started > 0 || now < watch->absent_since + turn)
        return;
    watch->started = user_daemon_start();
    watch->may_start = watch->started > 0;
    watch->absent_since = now + RETRY_PERIOD;
}

void restarts_tend(struct restart_watch *watch)
{
    struct daemon_link *link = watch->link;
    struct pollfd hang_up = {link->socket, POLLIN, 0};
    if (!watch->may_start || (link->is_connected && poll(&hang_up, 1, 0) == 0))
        return;
    if (location_is_listening(buffer_string(&link->path)))
        watch->absent_since = 0;
    else
        start_if_due(watch);
}

bool restarts_reconnect(struct restart_watch *watch, int64_t deadline)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    /* Those that have come so far were for the command. */
    while (sigtimedwait(&stops, NULL, &(struct timespec){0}) > 0)
        continue;
    for (bool has_said = false; !daemon_link_reconnect(watch->link); has_said = true) {
        if (monotonic_now() > deadline)
            return false;
        if (!has_said)
            say("waiting for the daemon at %s to come back", buffer_string(&watch->link->path));
        if (watch->link->is_absent)
            start_if_due(watch);
        if (sigtimedwait(&stops, NULL, &(struct timespec){0, RECONNECT_PERIOD}) > 0)
            return false;
    }
    return true;
}
