#include "daemon/claim.h"

#include "common/locations.h"
#include "daemon/access.h"
#include "daemon/log.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    BACKLOG = 4096
};

/* The lock is held until the process ends, however that happens. */
static int lock(const char *place, const char *suffix, const char *option, struct failure *failure)
{
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s%s", place, suffix);
    int file = open(buffer_string(&path), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0640);
    if (file < 0)
        return FAIL(failure, -errno, "cannot create %s: %m; choose another %s", path.data, option);
    if (flock(file, LOCK_EX | LOCK_NB) < 0)
        return FAIL(failure, -errno, "another profd is using %s; stop it, or choose another %s",
                    place, option);
    return 0;
}

static int prepare_folder(const char *folder, mode_t mode, bool is_default, struct failure *failure)
{
    mode_t mask = umask(022);
    int result = location_make_folder(folder, mode, failure);
    umask(mask);
    return result == 0 && is_default ? location_check_private(folder, failure) : result;
}

static int claim_socket(const char *path, bool is_shared, bool is_default, struct failure *failure)
{
    struct sockaddr_un address;
    if (location_socket_address(path, &address) < 0)
        return FAIL(failure, -ENAMETOOLONG,
                    "the socket's path has %zu bytes and may have %zu; choose a shorter --socket",
                    strlen(path), sizeof address.sun_path - 1);
    AUTO_FREE char *copy = strdup(path);
    int result =
        prepare_folder(copy ? dirname(copy) : ".", is_shared ? 0755 : 0700, is_default, failure);
    if (result < 0)
        return result;
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return FAIL(failure, -EEXIST, "%s exists and is not a socket; choose another --socket",
                    path);
    return lock(path, ".lock", "--socket", failure);
}

static int listen_on(const char *path, bool is_shared, struct failure *failure)
{
    struct sockaddr_un address;
    location_socket_address(path, &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener >= 0 && connect(listener, (struct sockaddr *)&address, sizeof address) == 0)
        return FAIL(failure, -EADDRINUSE,
                    "another program is listening on %s; choose another --socket", path);
    unlink(path);
    mode_t mask = umask(is_shared ? 0111 : 0177);
    bool is_bound =
        listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0;
    umask(mask);
    if (!is_bound || listen(listener, BACKLOG) < 0)
        return FAIL(failure, -errno, "cannot listen on %s: %m", path);
    return listener;
}

static int take_activated(struct daemon *daemon, struct buffer *path, struct failure *failure)
{
    int count = sd_listen_fds(true);
    if (count <= 0)
        return 0;
    struct sockaddr_un address = {0};
    socklen_t size = sizeof address - 1;
    if (count > 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, true, NULL, 0) <= 0 ||
        getsockname(SD_LISTEN_FDS_START, (struct sockaddr *)&address, &size) < 0 ||
        fcntl(SD_LISTEN_FDS_START, F_SETFL, O_NONBLOCK) < 0)
        return FAIL(failure, -EINVAL,
                    "the service manager must pass one listening Unix stream socket; check "
                    "ListenStream= in profd.socket");
    buffer_append_string(path, address.sun_path);
    daemon->is_activated = true;
    return 0;
}

static int choose_socket(struct daemon *daemon, struct buffer *path, struct failure *failure)
{
    int result = take_activated(daemon, path, failure);
    if (result < 0 || daemon->is_activated)
        return result;
    const char *named = daemon->socket_path;
    if (!named)
        named = daemon->is_shared ? SERVICE_SOCKET : environment_value("PROFD_SOCKET");
    if (named)
        buffer_append_string(path, named);
    else
        location_user_socket(path);
    return claim_socket(buffer_string(path), daemon->is_shared, !named, failure);
}

static int claim_folder(struct daemon *daemon, struct buffer *real_path, struct failure *failure)
{
    AUTO_BUFFER own = {0};
    location_user_folder(&own);
    const char *named = daemon->folder || !daemon->is_shared ? daemon->folder : SERVICE_FOLDER;
    const char *folder = named ? named : buffer_string(&own);
    int result = prepare_folder(folder, daemon->is_shared ? 0750 : 0700,
                                !named && !environment_value("PROFD_DIR"), failure);
    if (result < 0)
        return result;
    AUTO_FREE char *real = realpath(folder, NULL);
    if (!real)
        return FAIL(failure, -errno, "cannot use the folder %s: %m", folder);
    buffer_append_string(real_path, real);
    daemon->folder = buffer_string(real_path);
    access_take_up_group(daemon);
    if (location_is_on_network(real))
        log_message("%s seems to be on a network file system, where a live session can be "
                    "damaged; a local --dir is safer",
                    real);
    return lock(folder, SESSION_FOLDER_LOCK, "--dir", failure);
}

int claim_places(struct daemon *daemon, struct buffer *socket_path, struct buffer *folder,
                 struct failure *failure)
{
    int result = choose_socket(daemon, socket_path, failure);
    daemon->socket_path = buffer_string(socket_path);
    if (result == 0)
        result = claim_folder(daemon, folder, failure);
    if (result < 0)
        return result;
    return daemon->is_activated ? SD_LISTEN_FDS_START
                                : listen_on(daemon->socket_path, daemon->is_shared, failure);
}
