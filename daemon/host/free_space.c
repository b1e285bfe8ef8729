#include "daemon/host/free_space.h"

#include <limits.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#define SHARED_MEMORY "/dev/shm"

enum {
    MOST_MOUNTS_ASKED = 64,
    FULL_PART = 50, /* a file system with less than one part in so many free is all but full */
};

struct mount {
    dev_t device;
    const char *point;
    const char *type;
    bool is_writable;
};

/* The kernel writes a space as \040. */
static char *unescape(char *path)
{
    char *end = path;
    for (const char *next = path; *next; end++) {
        bool is_escape = next[0] == '\\' && strspn(next + 1, "01234567") >= 3;
        *end =
            (char)(is_escape ? (next[1] - '0') * 64 + (next[2] - '0') * 8 + next[3] - '0' : *next);
        next += is_escape ? 4 : 1;
    }
    *end = '\0';
    return path;
}

/* Takes a line such as "36 35 98:0 / /data rw master:1 - ext4 /dev/sdb rw" off the text. */
static bool take_mount(char **lines, struct mount *mount)
{
    enum {
        DEVICE = 2,
        POINT = 4,
        COUNT
    };
    char *line = strsep(lines, "\n");
    char *fields[COUNT];
    for (size_t index = 0; index < COUNT; index++)
        fields[index] = strsep(&line, " ");
    char *rest = line ? strstr(line, " - ") : NULL;
    if (!rest)
        return false;
    char *minor = NULL;
    unsigned major = (unsigned)strtoul(fields[DEVICE], &minor, 10);
    rest += strlen(" - ");
    *mount = (struct mount){makedev(major, (unsigned)strtoul(minor + (*minor != 0), NULL, 10)),
                            unescape(fields[POINT]), strsep(&rest, " ")};
    /* The last field is of the file system itself, which the service sees read-only. */
    strsep(&rest, " ");
    mount->is_writable = rest && starts_with(rest, "rw");
    return true;
}

static char *read_mounts(struct buffer *contents, pid_t pid)
{
    return pid ? procfs_read(contents, MIB, "/proc/%d/mountinfo", pid)
               : procfs_read(contents, MIB, "/proc/self/mountinfo");
}

static bool is_local(const struct mount *mount)
{
    static const char *const types[] = {"ext",  "xfs",     "btrfs", "zfs",
                                        "f2fs", "overlay", "tmpfs", NULL};
    return starts_with_any(mount->type, types);
}

/* The daemon's own list decides, as something else may be mounted at that place for it. */
static bool has_same_mount(struct text own_mounts, const struct mount *mount)
{
    AUTO_BUFFER copy = {0};
    buffer_append(&copy, own_mounts.data, own_mounts.size);
    char *lines = (char *)buffer_string(&copy);
    bool is_same = false;
    for (struct mount own; take_mount(&lines, &own);) {
        if (strcmp(own.point, mount->point) == 0)
            is_same = own.device == mount->device;
    }
    return is_same;
}

static void path_to(char *path, size_t size, pid_t pid, struct text own_mounts,
                    const struct mount *mount)
{
    if (pid == 0 || has_same_mount(own_mounts, mount))
        snprintf(path, size, "%s", mount->point);
    else
        snprintf(path, size, "/proc/%d/root%s", pid, mount->point);
}

struct mount_view mount_view_of(pid_t pid)
{
    AUTO_BUFFER own = {0};
    AUTO_BUFFER contents = {0};
    read_mounts(&own, 0);
    struct mount_view view = {0};
    char *lines = read_mounts(&contents, pid);
    for (struct mount mount; take_mount(&lines, &mount);) {
        if (strcmp(mount.point, "/") == 0)
            view.is_daemons = has_same_mount(buffer_text(&own), &mount);
        if (strcmp(mount.point, SHARED_MEMORY) != 0)
            continue;
        view.shared_memory[0] = '\0';
        if (is_local(&mount))
            path_to(view.shared_memory, sizeof view.shared_memory, pid, buffer_text(&own), &mount);
    }
    return view;
}

bool free_space_read(const char *path, struct free_space *space)
{
    struct statvfs status;
    if (!path[0] || statvfs(path, &status) < 0 || status.f_blocks == 0)
        return false;
    bool lacks_files = status.f_files > 0 && status.f_favail == 0;
    *space = (struct free_space){status.f_blocks * status.f_frsize,
                                 lacks_files ? 0 : status.f_bavail * status.f_frsize};
    return true;
}

void free_space_visit_full(pid_t pid, full_mount_visitor *visit, void *context)
{
    AUTO_BUFFER own = {0};
    AUTO_BUFFER contents = {0};
    read_mounts(&own, 0);
    char *lines = read_mounts(&contents, pid);
    dev_t asked[MOST_MOUNTS_ASKED];
    size_t count = 0;
    for (struct mount mount; count < COUNT_OF(asked) && take_mount(&lines, &mount);) {
        size_t place = 0;
        while (place < count && asked[place] != mount.device)
            place++;
        if (place < count || !is_local(&mount) || !mount.is_writable)
            continue;
        asked[count++] = mount.device;
        char path[PATH_MAX];
        path_to(path, sizeof path, pid, buffer_text(&own), &mount);
        struct free_space space;
        if (strcmp(mount.point, SHARED_MEMORY) != 0 && free_space_read(path, &space) &&
            space.free < space.size / FULL_PART)
            visit(context, mount.point, space.free);
    }
}
