#include "daemon/host/cgroup.h"

#include "daemon/host/kept_files.h"

#include <ctype.h>

/* A container without a cgroup namespace has its own group mounted as the root, and none of the
 * folders that its path names. */
static void add_folder(void *context, const char *folder, bool is_unified)
{
    struct cgroup_folders *folders = context;
    folders->is_unified = is_unified;
    if (kept_folder_exists(folder))
        buffer_append(&folders->paths, folder, strlen(folder) + 1);
}

void cgroup_find(struct cgroup_folders *folders, pid_t pid, const char *controller)
{
    buffer_clear(&folders->paths);
    AUTO_BUFFER lines = {0};
    procfs_visit_cgroups(kept_file_read(&lines, 16 * KIB, "/proc/%d/cgroup", pid), controller,
                         add_folder, folders);
}

void cgroup_folders_free(struct cgroup_folders *folders)
{
    buffer_free(&folders->paths);
}

static const char *value_of(char *lines, const char *key)
{
    for (const char *line; (line = strsep(&lines, "\n"));) {
        if (starts_with(line, key) && line[strlen(key)] == ' ')
            return line + strlen(key) + 1;
    }
    return "";
}

bool cgroup_read_number(const char *folder, const char *file, const char *key, uint64_t *number)
{
    AUTO_BUFFER contents = {0};
    char *lines = kept_file_read(&contents, 16 * KIB, "%s/%s", folder, file);
    const char *value = key ? value_of(lines, key) : lines;
    if (!isdigit((unsigned char)value[0]))
        return false;
    *number = strtoull(value, NULL, 10);
    return true;
}
