#include "common/locations.h"

#include <errno.h>
#include <libgen.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static char **environment_in_use;

void environment_use(char **copy)
{
    environment_in_use = copy;
}

char **environment_variables(void)
{
    return environment_in_use ? environment_in_use : environ;
}

const char *environment_value(const char *name)
{
    size_t size = strlen(name);
    char **variable = getauxval(AT_SECURE) ? NULL : environment_variables();
    for (; variable && *variable; variable++) {
        if (strncmp(*variable, name, size) == 0 && (*variable)[size] == '=')
            return (*variable)[size + 1] ? *variable + size + 1 : NULL;
    }
    return NULL;
}

static bool is_own_folder(const char *path)
{
    struct stat status;
    return path && path[0] == '/' && stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
           status.st_uid == geteuid();
}

void location_user_socket(struct buffer *path)
{
    /* Batch systems and `su` pass on a runtime folder that is absent or someone else's. */
    const char *runtime = environment_value("XDG_RUNTIME_DIR");
    if (is_own_folder(runtime))
        buffer_printf(path, "%s/profd/profd.sock", runtime);
    else
        buffer_printf(path, "/tmp/profd-%u/profd.sock", geteuid());
}

bool location_is_on_network(const char *path)
{
    static const uint32_t shared_types[] = {
        0x6969,     /* NFS */
        0x517b,     /* SMB */
        0xff534d42, /* CIFS */
        0xfe534d42, /* SMB2 */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x00c36400, /* Ceph */
        0x19830326, /* BeeGFS */
        0xaad7aaea, /* PanFS */
        0x5346414f, /* OpenAFS */
        0x6b414653, /* kAFS */
        0x18031977, /* WekaFS */
        0x01021997, /* 9p */
        0x65735546, /* FUSE, which may hide any of them */
    };
    AUTO_FREE char *copy = strdup(path);
    struct statfs status = {0};
    for (char *folder = copy; folder && statfs(folder, &status) < 0; folder = dirname(folder)) {
        if (strcmp(folder, "/") == 0 || strcmp(folder, ".") == 0)
            return false;
    }
    for (size_t index = 0; index < COUNT_OF(shared_types); index++) {
        if ((uint32_t)status.f_type == shared_types[index])
            return true;
    }
    return false;
}

void location_user_folder(struct buffer *path)
{
    const char *chosen = environment_value("PROFD_DIR");
    const char *state = environment_value("XDG_STATE_HOME");
    const char *home = environment_value("HOME");
    if (chosen)
        buffer_append_string(path, chosen);
    else if (state && state[0] == '/' && !location_is_on_network(state))
        buffer_printf(path, "%s/profd", state);
    else if (is_own_folder(home) && !location_is_on_network(home))
        buffer_printf(path, "%s/.local/state/profd", home);
    else
        buffer_printf(path, "/var/tmp/profd-%u", geteuid());
}

void location_user_config(struct buffer *path)
{
    const char *config = environment_value("XDG_CONFIG_HOME");
    const char *home = environment_value("HOME");
    if (config && config[0] == '/')
        buffer_printf(path, "%s/profd/profd.conf", config);
    else
        buffer_printf(path, "%s/.config/profd/profd.conf", home ? home : "");
}

int location_make_folder(const char *path, mode_t mode, struct failure *failure)
{
    AUTO_FREE char *partial = strdup(path);
    if (!partial)
        return FAIL(failure, -ENOMEM, "out of memory");
    for (size_t size = 1; size <= strlen(path); size++) {
        if (path[size] != '/' && path[size] != '\0')
            continue;
        partial[size] = '\0';
        if (mkdir(partial, mode) < 0 && errno != EEXIST)
            return FAIL(failure, -errno, "cannot create the folder %s: %m", partial);
        partial[size] = path[size];
    }
    return 0;
}

int location_check_private(const char *path, struct failure *failure)
{
    struct stat link;
    struct stat target;
    if (lstat(path, &link) < 0 || stat(path, &target) < 0)
        return 0;
    if (link.st_uid != geteuid() || target.st_uid != geteuid() || (target.st_mode & S_IWOTH))
        return FAIL(failure, -EPERM,
                    "%s belongs to another user or is open to all; remove it, or choose other "
                    "places with XDG_RUNTIME_DIR and PROFD_DIR",
                    path);
    return 0;
}

int location_socket_address(const char *path, struct sockaddr_un *address)
{
    if (strlen(path) >= sizeof address->sun_path)
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, strlen(path) + 1);
    return 0;
}

bool location_is_served_by(int socket, uid_t user)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == user;
}

bool location_is_listening(const char *path)
{
    struct sockaddr_un address;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    bool is_listening =
        location_socket_address(path, &address) == 0 &&
        (connect(probe, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN);
    close(probe);
    return is_listening;
}
