#include "daemon/loop/paths.h"

#include "common/locations.h"
#include "common/units.h"
#include "daemon/base/log.h"
#include "daemon/host/host_clock.h"
#include "daemon/loop/operation.h"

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

static int prepare_socket_folder(const struct paths *paths, struct failure *failure)
{
    AUTO_FREE char *copy = strdup(paths->socket);
    return prepare_folder(copy ? dirname(copy) : ".", paths->is_shared ? 0755 : 0700,
                          paths->is_socket_default, failure);
}

static bool is_something_else(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode);
}

static int lock_socket(struct paths *paths, struct failure *failure)
{
    return lock(&paths->socket_lock, paths->socket, ".lock", "--socket", failure);
}

static int lock_folder(struct paths *paths, struct failure *failure)
{
    return lock(&paths->folder_lock, paths->folder, SESSION_FOLDER_LOCK, "--dir", failure);
}

static int acquire_socket(struct paths *paths, struct failure *failure)
{
    const char *path = paths->socket;
    struct sockaddr_un address;
    if (location_socket_address(path, &address) < 0)
        return FAIL(failure, -ENAMETOOLONG,
                    "the socket's path has %zu bytes and may have %zu; choose a shorter --socket",
                    strlen(path), sizeof address.sun_path - 1);
    int result = prepare_socket_folder(paths, failure);
    if (result < 0)
        return result;
    if (is_something_else(path))
        return FAIL(failure, -EEXIST, "%s exists and is not a socket; choose another --socket",
                    path);
    return lock_socket(paths, failure);
}

static void note_socket(struct paths *paths)
{
    struct stat status;
    if (lstat(paths->socket, &status) == 0)
        paths->socket_file = (struct file_identity){status.st_dev, status.st_ino};
}

static int listen_on_socket(struct paths *paths, struct failure *failure)
{
    const char *path = paths->socket;
    if (location_is_listening(path))
        return FAIL(failure, -EADDRINUSE,
                    "another program is listening on %s; choose another --socket", path);
    struct sockaddr_un address;
    location_socket_address(path, &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    unlink(path);
    /* It gets its mode afterwards, as the umask is that of the store's thread too. */
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(path, paths->is_shared ? 0666 : 0600) < 0 || listen(listener, BACKLOG) < 0) {
        int result = FAIL(failure, -errno, "cannot listen on %s: %m", path);
        if (listener >= 0)
            close(listener);
        return result;
    }
    note_socket(paths);
    return listener;
}

static int take_activated(struct paths *paths, struct buffer *path, struct failure *failure)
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
    paths->is_activated = true;
    return 0;
}

static int choose_socket(struct paths *paths, struct buffer *path, struct failure *failure)
{
    int result = take_activated(paths, path, failure);
    if (result < 0 || paths->is_activated)
        return result;
    const char *named = paths->socket;
    if (!named)
        named = paths->is_shared ? SERVICE_SOCKET : environment_value("PROFD_SOCKET");
    if (named)
        buffer_append_string(path, named);
    else
        location_user_socket(path);
    paths->socket = buffer_string(path);
    paths->is_socket_default = !named;
    return acquire_socket(paths, failure);
}

static mode_t folder_mode(const struct paths *paths)
{
    return paths->is_shared ? 0750 : 0700;
}

static int acquire_folder(struct daemon *daemon, struct buffer *real_path, struct failure *failure)
{
    struct paths *paths = &daemon->paths;
    AUTO_BUFFER own = {0};
    location_user_folder(&own);
    const char *named = paths->folder || !paths->is_shared ? paths->folder : SERVICE_FOLDER;
    const char *folder = named ? named : buffer_string(&own);
    int result = prepare_folder(folder, folder_mode(paths),
                                !named && !environment_value("PROFD_DIR"), failure);
    if (result < 0)
        return result;
    AUTO_FREE char *real = realpath(folder, NULL);
    if (!real)
        return FAIL(failure, -errno, "cannot use the folder %s: %m", folder);
    buffer_append_string(real_path, real);
    paths->folder = buffer_string(real_path);
    access_apply_group(daemon);
    if (location_is_on_network(real))
        log_message("%s seems to be on a network file system, where a live session can be "
                    "damaged; a local --dir is safer",
                    real);
    return lock_folder(paths, failure);
}

int paths_acquire(struct daemon *daemon, struct buffer *socket_path, struct buffer *folder,
                  struct failure *failure)
{
    struct paths *paths = &daemon->paths;
    paths->socket_lock = paths->folder_lock = -1;
    int result = choose_socket(paths, socket_path, failure);
    paths->socket = buffer_string(socket_path);
    if (result == 0)
        result = acquire_folder(daemon, folder, failure);
    if (result < 0)
        return result;
    if (!paths->is_activated)
        return listen_on_socket(paths, failure);
    /* An earlier daemon may have had to put its own in the place of the service manager's. */
    if (location_is_listening(paths->socket))
        note_socket(paths);
    return SD_LISTEN_FDS_START;
}

/* ---- Repairing ---- */

static int make_socket_again(struct daemon *daemon, struct failure *failure)
{
    struct paths *paths = &daemon->paths;
    const char *path = paths->socket;
    int result = prepare_socket_folder(paths, failure);
    if (result == 0 && !paths->is_activated)
        result = lock_socket(paths, failure);
    if (result < 0)
        return result;
    AUTO_BUFFER aside = {0};
    buffer_printf(&aside, "%s.displaced", path);
    if (is_something_else(path) && rename(path, buffer_string(&aside)) == 0)
        log_message("moved %s, which is no socket, to %s", path, aside.data);
    int listener = listen_on_socket(paths, failure);
    if (listener < 0)
        return listener;
    connections_replace_listener(daemon, listener);
    struct refusal *shown = connections_add_refusal(&daemon->connections, EVERY_USER);
    failure_describe(&shown->reason,
                     "new processes for up to %s, as its socket %s was deleted or replaced; it has "
                     "been made again",
                     format_duration(shown->time - paths->reachable_until).text, path);
    log_message("refused %s", shown->reason.message);
    operation_note_unreachable(daemon, paths->reachable_until);
    return 0;
}

/* The sessions that are recording then write their files again. */
static void repair_folder(struct daemon *daemon, struct failure *failure)
{
    struct paths *paths = &daemon->paths;
    if (access(paths->folder, F_OK) < 0) {
        if (prepare_folder(paths->folder, folder_mode(paths), false, failure) < 0)
            return;
        log_message("%s was deleted or moved; it has been made again", paths->folder);
        access_apply_group(daemon);
    }
    lock_folder(paths, failure);
}

void paths_repair(struct daemon *daemon)
{
    struct paths *paths = &daemon->paths;
    struct failure failure = {""};
    /* The service manager's may be abstract, and have no file. */
    bool is_reachable = !paths->socket[0] || leads_to(paths->socket, paths->socket_file) ||
                        make_socket_again(daemon, &failure) == 0;
    if (is_reachable) {
        paths->reachable_until = host_now();
        if (!paths->is_activated)
            lock_socket(paths, &failure);
        repair_folder(daemon, &failure);
    }
    if (failure.message[0] && strcmp(failure.message, paths->problem.message) != 0)
        log_message("%s was deleted or replaced, and cannot be made again yet%s: %s",
                    is_reachable ? "the folder or a lock file" : "the socket",
                    !is_reachable && paths->is_activated
                        ? " (`systemctl restart profd.socket` makes it)"
                        : "",
                    failure.message);
    paths->problem = failure;
}

void paths_remove_socket(const struct paths *paths)
{
    if (!paths->is_activated && leads_to(paths->socket, paths->socket_file))
        unlink(paths->socket);
}
