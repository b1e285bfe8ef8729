#include "daemon/host/free_space.h"

#include <limits.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#define SHARED_MEMORY "/dev/shm"
#define MOST_LISTED (4 * MIB)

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

struct mounts {
    struct buffer text;
    struct mount *items;
    size_t count;
    size_t capacity;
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

static void read_mounts(struct mounts *mounts, pid_t pid)
{
    char *lines = pid ? procfs_read(&mounts->text, MOST_LISTED, "/proc/%d/mountinfo", pid)
                      : procfs_read(&mounts->text, MOST_LISTED, "/proc/self/mountinfo");
    bool is_whole = mounts->text.size < MOST_LISTED;
    for (struct mount mount; is_whole && take_mount(&lines, &mount);)
        is_whole = ARRAY_PUSH(mounts->items, mounts->capacity, mounts->count, mount);
    /* One that is not listed could lie over any of the others. */
    if (!is_whole)
        mounts->count = 0;
}

static void mounts_free(struct mounts *mounts)
{
    buffer_free(&mounts->text);
    free(mounts->items);
}

/* The last, which lies over the others. NULL if there is none. */
static const struct mount *mount_at(const struct mounts *mounts, const char *point)
{
    for (size_t index = mounts->count; index-- > 0;) {
        if (strcmp(mounts->items[index].point, point) == 0)
            return &mounts->items[index];
    }
    return NULL;
}

/* The daemon's own list decides, as something else may be mounted at that place for it. */
static bool has_same_mount(const struct mounts *own, const struct mount *mount)
{
    const struct mount *found = mount_at(own, mount->point);
    return found && found->device == mount->device;
}

static bool is_local(const struct mount *mount)
{
    static const char *const types[] = {"ext",  "xfs",     "btrfs", "zfs",
                                        "f2fs", "overlay", "tmpfs", NULL};
    return starts_with_any(mount->type, types);
}

static bool has_no_server(const struct mount *mount)
{
    static const char *const types[] = {"devtmpfs", "rootfs", "ramfs", "squashfs",
                                        "erofs",    "sysfs",  "proc",  NULL};
    return is_local(mount) || starts_with_any(mount->type, types);
}

static bool is_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    return starts_with(path, folder) && (size == 1 || path[size] == '/' || path[size] == '\0');
}

/* Looking up a path asks each file system on the way, and ends in whatever was mounted over it.
 * The daemon depends on its own root in any case. */
static bool is_way_clear(const struct mounts *mounts, const char *path, bool are_daemons)
{
    for (const struct mount *mount = mounts->items; mount < mounts->items + mounts->count;
         mount++) {
        bool is_own_root = are_daemons && strcmp(mount->point, "/") == 0;
        if (!is_own_root && is_within(path, mount->point) && !has_no_server(mount))
            return false;
    }
    return true;
}

/* Empty if asking could block. */
static void path_to(char *path, size_t size, pid_t pid, const struct mounts *own,
                    const struct mounts *theirs, const struct mount *mount)
{
    path[0] = '\0';
    if (has_same_mount(own, mount) && is_way_clear(own, mount->point, true))
        snprintf(path, size, "%s", mount->point);
    else if (pid != 0 && is_way_clear(theirs, mount->point, false))
        snprintf(path, size, "/proc/%d/root%s", pid, mount->point);
}

struct mount_view mount_view_of(pid_t pid)
{
    CLEANUP(mounts_free) struct mounts own = {0};
    CLEANUP(mounts_free) struct mounts theirs = {0};
    read_mounts(&own, 0);
    read_mounts(&theirs, pid);
    const struct mount *root = mount_at(&theirs, "/");
    struct mount_view view = {.is_daemons = root && has_same_mount(&own, root)};
    const struct mount *shared = mount_at(&theirs, SHARED_MEMORY);
    if (shared && is_local(shared))
        path_to(view.shared_memory, sizeof view.shared_memory, pid, &own, &theirs, shared);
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
    CLEANUP(mounts_free) struct mounts own = {0};
    CLEANUP(mounts_free) struct mounts theirs = {0};
    read_mounts(&own, 0);
    read_mounts(&theirs, pid);
    dev_t asked[MOST_MOUNTS_ASKED];
    size_t count = 0;
    for (size_t index = 0; index < theirs.count && count < COUNT_OF(asked); index++) {
        const struct mount *mount = &theirs.items[index];
        size_t place = 0;
        while (place < count && asked[place] != mount->device)
            place++;
        if (place < count || !is_local(mount) || !mount->is_writable)
            continue;
        asked[count++] = mount->device;
        char path[PATH_MAX];
        path_to(path, sizeof path, pid, &own, &theirs, mount);
        struct free_space space;
        if (strcmp(mount->point, SHARED_MEMORY) != 0 && free_space_read(path, &space) &&
            space.free < space.size / FULL_PART)
            visit(context, mount->point, space.free);
    }
}
