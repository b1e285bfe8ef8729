#include "daemon/claim.h"

#include "common/locations.h"
#include "common/units.h"
#include "daemon/access.h"
#include "daemon/connection.h"
#include "daemon/log.h"
#include "daemon/operation.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    BACKLOG = 4096
};

static bool leads_to(const char *path, struct file_identity identity)
{
    struct stat status;
    return lstat(path, &status) == 0 && status.st_dev == identity.device &&
           status.st_ino == identity.inode;
}

static bool is_still_there(const char *path, int file)
{
    struct stat status;
    return fstat(file, &status) == 0 &&
           leads_to(path, (struct file_identity){status.st_dev, status.st_ino});
}

/* The lock is held until the process ends, however that happens. */
static int lock(int *held, const char *place, const char *suffix, const char *option,
                struct failure *failure)
{
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s%s", place, suffix);
    if (is_still_there(buffer_string(&path), *held))
        return 0;
    int file = open(buffer_string(&path), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0640);
    if (file < 0)
        return FAIL(failure, -errno, "cannot create %s: %m; choose another %s", path.data, option);
    if (flock(file, LOCK_EX | LOCK_NB) < 0) {
        close(file);
        return FAIL(failure, -EWOULDBLOCK,
                    "another profd is using %s; stop it, or choose another %s", place, option);
    }
    if (*held >= 0) {
        close(*held);
        log_message("%s was deleted or replaced; it has been made again", path.data);
    }
    *held = file;
    return 0;
}

static int prepare_folder(const char *folder, mode_t mode, bool is_default, struct failure *failure)
{
    mode_t mask = umask(022);
    int result = location_make_folder(folder, mode, failure);
    umask(mask);
    return result == 0 && is_default ? location_check_private(folder, failure) : result;
}

static int prepare_socket_folder(const struct daemon *daemon, struct failure *failure)
{
    AUTO_FREE char *copy = strdup(daemon->socket_path);
    return prepare_folder(copy ? dirname(copy) : ".", daemon->is_shared ? 0755 : 0700,
                          daemon->claims.is_socket_default, failure);
}

static bool is_something_else(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode);
}

static int lock_socket(struct daemon *daemon, struct failure *failure)
{
    return lock(&daemon->claims.socket_lock, daemon->socket_path, ".lock", "--socket", failure);
}

static int lock_folder(struct daemon *daemon, struct failure *failure)
{
    return lock(&daemon->claims.folder_lock, daemon->folder, SESSION_FOLDER_LOCK, "--dir", failure);
}

static int claim_socket(struct daemon *daemon, struct failure *failure)
{
    const char *path = daemon->socket_path;
    struct sockaddr_un address;
    if (location_socket_address(path, &address) < 0)
        return FAIL(failure, -ENAMETOOLONG,
                    "the socket's path has %zu bytes and may have %zu; choose a shorter --socket",
                    strlen(path), sizeof address.sun_path - 1);
    int result = prepare_socket_folder(daemon, failure);
    if (result < 0)
        return result;
    if (is_something_else(path))
        return FAIL(failure, -EEXIST, "%s exists and is not a socket; choose another --socket",
                    path);
    return lock_socket(daemon, failure);
}

static void note_socket(struct daemon *daemon)
{
    struct stat status;
    if (lstat(daemon->socket_path, &status) == 0)
        daemon->claims.socket = (struct file_identity){status.st_dev, status.st_ino};
}

static int listen_on_socket(struct daemon *daemon, struct failure *failure)
{
    const char *path = daemon->socket_path;
    if (location_is_listening(path))
        return FAIL(failure, -EADDRINUSE,
                    "another program is listening on %s; choose another --socket", path);
    struct sockaddr_un address;
    location_socket_address(path, &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    unlink(path);
    /* It gets its mode afterwards, as the umask is that of the store's thread too. */
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(path, daemon->is_shared ? 0666 : 0600) < 0 || listen(listener, BACKLOG) < 0) {
        int result = FAIL(failure, -errno, "cannot listen on %s: %m", path);
        if (listener >= 0)
            close(listener);
        return result;
    }
    note_socket(daemon);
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
    daemon->socket_path = buffer_string(path);
    daemon->claims.is_socket_default = !named;
    return claim_socket(daemon, failure);
}

static mode_t folder_mode(const struct daemon *daemon)
{
    return daemon->is_shared ? 0750 : 0700;
}

static int claim_folder(struct daemon *daemon, struct buffer *real_path, struct failure *failure)
{
    AUTO_BUFFER own = {0};
    location_user_folder(&own);
    const char *named = daemon->folder || !daemon->is_shared ? daemon->folder : SERVICE_FOLDER;
    const char *folder = named ? named : buffer_string(&own);
    int result = prepare_folder(folder, folder_mode(daemon),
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
    return lock_folder(daemon, failure);
}

int claim_places(struct daemon *daemon, struct buffer *socket_path, struct buffer *folder,
                 struct failure *failure)
{
    daemon->claims = (struct claims){.socket_lock = -1, .folder_lock = -1};
    int result = choose_socket(daemon, socket_path, failure);
    daemon->socket_path = buffer_string(socket_path);
    if (result == 0)
        result = claim_folder(daemon, folder, failure);
    if (result < 0)
        return result;
    if (!daemon->is_activated)
        return listen_on_socket(daemon, failure);
    /* An earlier daemon may have had to put its own in the place of the service manager's. */
    if (location_is_listening(daemon->socket_path))
        note_socket(daemon);
    return SD_LISTEN_FDS_START;
}

/* ---- Keeping them ---- */

static int make_socket_again(struct daemon *daemon, struct failure *failure)
{
    const char *path = daemon->socket_path;
    int result = prepare_socket_folder(daemon, failure);
    if (result == 0 && !daemon->is_activated)
        result = lock_socket(daemon, failure);
    if (result < 0)
        return result;
    AUTO_BUFFER aside = {0};
    buffer_printf(&aside, "%s.displaced", path);
    if (is_something_else(path) && rename(path, buffer_string(&aside)) == 0)
        log_message("moved %s, which is no socket, to %s", path, aside.data);
    int listener = listen_on_socket(daemon, failure);
    if (listener < 0)
        return listener;
    connections_replace_listener(daemon, listener);
    struct refusal *shown = connections_add_refusal(daemon, EVERY_USER);
    failure_describe(&shown->reason,
                     "new processes for up to %s, as its socket %s was deleted or replaced; it has "
                     "been made again",
                     format_duration(shown->time - daemon->claims.reachable_until).text, path);
    log_message("refused %s", shown->reason.message);
    operation_note_unreachable(daemon, daemon->claims.reachable_until);
    return 0;
}

/* The sessions that are recording then write their files again. */
static void keep_folder(struct daemon *daemon, struct failure *failure)
{
    if (access(daemon->folder, F_OK) < 0) {
        if (prepare_folder(daemon->folder, folder_mode(daemon), false, failure) < 0)
            return;
        log_message("%s was deleted or moved; it has been made again", daemon->folder);
        access_take_up_group(daemon);
    }
    lock_folder(daemon, failure);
}

void claims_keep(struct daemon *daemon)
{
    struct claims *claims = &daemon->claims;
    struct failure failure = {""};
    /* The service manager's may be abstract, and have no file. */
    bool is_reachable = !daemon->socket_path[0] || leads_to(daemon->socket_path, claims->socket) ||
                        make_socket_again(daemon, &failure) == 0;
    if (is_reachable) {
        claims->reachable_until = daemon_now(daemon);
        if (!daemon->is_activated)
            lock_socket(daemon, &failure);
        keep_folder(daemon, &failure);
    }
    if (failure.message[0] && strcmp(failure.message, claims->problem.message) != 0)
        log_message("%s was deleted or replaced, and cannot be made again yet%s: %s",
                    is_reachable ? "the folder or a lock file" : "the socket",
                    !is_reachable && daemon->is_activated
                        ? " (`systemctl restart profd.socket` makes it)"
                        : "",
                    failure.message);
    claims->problem = failure;
}

void claims_give_up_socket(struct daemon *daemon)
{
    if (!daemon->is_activated && leads_to(daemon->socket_path, daemon->claims.socket))
        unlink(daemon->socket_path);
}
