#include "daemon/loop/access.h"

#include "daemon/base/log.h"
#include "daemon/loop/shares.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

/* Unprivileged users leave some connections to the rest, and none can shut out the others. */
enum {
    KEPT_FOR_PRIVILEGED = 64,
    USUAL_GROUP_COUNT = 64,
};

void access_apply_group(struct daemon *daemon)
{
    if (!daemon->paths.is_shared)
        return;
    const struct group *group = getgrnam(daemon->service.config.group);
    daemon->access.has_group = group != NULL;
    if (!group) {
        log_message("there is no group '%s', so only root may control this daemon",
                    daemon->service.config.group);
        return;
    }
    daemon->access.group = group->gr_gid;
    struct stat folder;
    if (stat(daemon->paths.folder, &folder) < 0)
        return;
    /* New files take the folder's group only if it has that bit, or the daemon has the group. */
    mode_t mode = (folder.st_mode & 07777) | S_IRGRP | S_IXGRP |
                  (getegid() == daemon->access.group ? 0 : S_ISGID);
    if ((folder.st_gid != daemon->access.group &&
         chown(daemon->paths.folder, (uid_t)-1, daemon->access.group) < 0) ||
        (mode != (folder.st_mode & 07777) && chmod(daemon->paths.folder, mode) < 0))
        log_message("cannot let the group '%s' read %s: %m; run the daemon in that group, under "
                    "systemd with Group= in `systemctl edit profd`",
                    daemon->service.config.group, daemon->paths.folder);
}

static bool is_in_group(const struct connection *connection, gid_t wanted)
{
    if (connection->peer.gid == wanted)
        return true;
    socklen_t size = USUAL_GROUP_COUNT * sizeof(gid_t);
    for (int attempt = 0; attempt < 2; attempt++) {
        AUTO_FREE gid_t *groups = malloc(size);
        if (!groups || getsockopt(connection->socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
            continue;
        for (size_t index = 0; index < size / sizeof *groups; index++) {
            if (groups[index] == wanted)
                return true;
        }
        break;
    }
    return false;
}

static size_t connection_limit(const struct access_rules *rules)
{
    return MIN(MAX_CONNECTIONS, rules->producer_limit + rules->producer_limit / 8 + 4);
}

static bool has_room_for_unprivileged(struct connection *connection)
{
    const struct daemon *daemon = connection->daemon;
    size_t limit = connection_limit(&daemon->access);
    size_t own = 0;
    if (daemon->connections.count <= limit / 2)
        return true;
    LIST_FOR_EACH (struct connection, other, &daemon->connections.all)
        own += !other->is_closed && other->peer.uid == connection->peer.uid;
    return own <= limit / 2 &&
           (daemon->connections.count <= limit - MIN(limit / 8, KEPT_FOR_PRIVILEGED) ||
            shares_make_room_for_connection(connection, true));
}

int access_admit(struct connection *connection, struct failure *failure)
{
    const struct daemon *daemon = connection->daemon;
    uid_t uid = connection->peer.uid;
    bool is_owner = uid == geteuid() || uid == 0;
    if (!is_owner && !daemon->paths.is_shared)
        return FAIL(failure, -EACCES, "this daemon serves only user %u; run your own", geteuid());
    connection->is_unprivileged =
        !is_owner && !(daemon->access.has_group && is_in_group(connection, daemon->access.group));
    if (connection->is_unprivileged && !has_room_for_unprivileged(connection))
        return FAIL(failure, -EMFILE, "the daemon has no more connections for user %u", uid);
    if (daemon->connections.count > MAX_CONNECTIONS &&
        !shares_make_room_for_connection(connection, false))
        return FAIL(failure, -EMFILE, "the daemon has its limit of %d connections",
                    MAX_CONNECTIONS);
    return 0;
}

/* A stream outlives its connection, so these are counted apart. */
bool access_allows_another_stream(const struct connection *connection)
{
    const struct daemon *daemon = connection->daemon;
    if (!connection->is_unprivileged)
        return true;
    size_t own = 0;
    LIST_FOR_EACH (struct stream, stream, &daemon->streams.live)
        own += stream->stored.source.uid == connection->peer.uid;
    return own < MIN(daemon->access.producer_limit, MAX_CONNECTIONS) / 2;
}
