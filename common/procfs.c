#include "common/procfs.h"

#include "common/clock.h"
#include "common/text.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define DELETED " (deleted)"

/* The field numbers of proc(5). */
enum {
    FIELD_PARENT = 4,
    FIELD_FLAGS = 9,
    FIELD_MAJOR_FAULTS = 12,
    FIELD_USER_TIME = 14,
    FIELD_SYSTEM_TIME = 15,
    FIELD_THREADS = 20,
    FIELD_START_TIME = 22,
    FIELD_RESIDENT = 24,
    FIELD_LAST_CPU = 39,
    FIELD_EXIT_CODE = 52,
    KERNEL_FLAG_EXITING = 4,
};

char *procfs_read(struct buffer *contents, size_t limit, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    buffer_clear(contents);
    if (buffer_read_file(contents, path, limit) < 0)
        buffer_clear(contents);
    return (char *)buffer_string(contents);
}

int procfs_process_status(pid_t pid, struct process_status *status)
{
    char path[64] = "/proc/self/stat";
    if (pid != 0)
        snprintf(path, sizeof path, "/proc/%d/stat", pid);
    AUTO_BUFFER contents = {0};
    int result = buffer_read_file(&contents, path, 4 * KIB);
    return result < 0 ? result : procfs_parse_status(buffer_string(&contents), status);
}

int procfs_parse_status(const char *line, struct process_status *status)
{
    const char *name = strchr(line, '(');
    char *next = name ? strrchr(name, ')') : NULL;
    if (!next || strlen(next) < 4)
        return -EINVAL;
    struct process_status parsed = {.state = next[2]};
    memcpy(parsed.name, name + 1, MIN((size_t)(next - name - 1), sizeof parsed.name - 1));
    next += 3;
    for (int field = FIELD_PARENT; field <= FIELD_EXIT_CODE; field++) {
        long long value = (long long)strtoull(next, &next, 10);
        if (field == FIELD_PARENT)
            parsed.parent = (pid_t)value;
        else if (field == FIELD_FLAGS)
            parsed.is_exiting = value & KERNEL_FLAG_EXITING;
        else if (field == FIELD_START_TIME)
            parsed.start_tick = (uint64_t)value;
        else if (field == FIELD_USER_TIME || field == FIELD_SYSTEM_TIME)
            parsed.cpu_ticks += (uint64_t)value;
        else if (field == FIELD_MAJOR_FAULTS)
            parsed.major_faults = (uint64_t)value;
        else if (field == FIELD_THREADS)
            parsed.thread_count = value;
        else if (field == FIELD_RESIDENT)
            parsed.resident_pages = value;
        else if (field == FIELD_LAST_CPU)
            parsed.last_cpu = (int)value;
        else if (field == FIELD_EXIT_CODE)
            parsed.wait_status = (int)value;
    }
    *status = parsed;
    return 0;
}

bool procfs_has_ended(pid_t pid)
{
    struct process_status status;
    if (procfs_process_status(pid, &status) == 0)
        return status.state == 'Z' && status.thread_count <= 1;
    return kill(pid, 0) < 0 && errno == ESRCH;
}

pid_t procfs_innermost_id(const char *folder, pid_t number)
{
    AUTO_BUFFER status = {0};
    char *next = strstr(procfs_read(&status, 64 * KIB, "%s/%d/status", folder, number), "\nNSpid:");
    pid_t innermost = 0;
    for (next = next ? strchr(next, '\t') : NULL; next && *next == '\t';)
        innermost = (pid_t)strtol(next, &next, 10);
    return innermost;
}

static char *after_field(char *text)
{
    text += strcspn(text, " ");
    return text + strspn(text, " ");
}

struct procfs_mapping procfs_parse_mapping(char *line)
{
    char *permissions = after_field(line);
    char *offset = after_field(permissions);
    char *inode = after_field(after_field(offset));
    char *path = after_field(inode);
    if (ends_with(path, DELETED))
        path[strlen(path) - strlen(DELETED)] = '\0';
    struct procfs_mapping mapping = {.offset = strtoull(offset, NULL, 16),
                                     .inode = strtoull(inode, NULL, 10),
                                     .path = path,
                                     .is_code = offset - permissions > 2 && permissions[2] == 'x'};
    mapping.start = strtoull(line, &line, 16);
    mapping.end = *line ? strtoull(line + 1, NULL, 16) : 0;
    return mapping;
}

int procfs_thread_name(pid_t tid, char name[TASK_NAME_SIZE])
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/comm", tid);
    AUTO_BUFFER line = {0};
    int result = buffer_read_file(&line, path, TASK_NAME_SIZE);
    if (result < 0 || line.size == 0)
        return result < 0 ? result : -ENODATA;
    memset(name, 0, TASK_NAME_SIZE);
    memcpy(name, line.data, line.size - 1);
    return 0;
}

static bool has_controller(char *list, const char *controller)
{
    for (const char *name; (name = strsep(&list, ","));) {
        if (strcmp(name, controller) == 0)
            return true;
    }
    return false;
}

void procfs_visit_cgroups(char *lines, const char *controller, cgroup_visitor *visit, void *context)
{
    AUTO_BUFFER folder = {0};
    for (char *group; (group = strsep(&lines, "\n"));) {
        bool is_unified = strcmp(strsep(&group, ":"), "0") == 0;
        char *controllers = strsep(&group, ":");
        if (!group || (!is_unified && !has_controller(controllers, controller)))
            continue;
        /* It is outside the caller's cgroup namespace, whose root is then not around it. */
        if (starts_with(group, "/.."))
            return;
        char *end = group + (strcmp(group, "/") == 0 ? 0 : strlen(group));
        for (; end; end = strrchr(group, '/')) {
            *end = '\0';
            buffer_clear(&folder);
            buffer_printf(&folder, "/sys/fs/cgroup%s%s%s", is_unified ? "" : "/",
                          is_unified ? "" : controller, group);
            visit(context, buffer_string(&folder), is_unified);
        }
        /* A controller is in one hierarchy, and the unified one is listed last. */
        return;
    }
}

struct least_measure {
    cgroup_measure *measure;
    uint64_t value;
};

static void keep_least(void *context, const char *folder, bool is_unified)
{
    struct least_measure *least = context;
    uint64_t value = least->measure(folder, is_unified);
    least->value = MIN(least->value, value);
}

uint64_t procfs_least_of_cgroups(pid_t pid, const char *controller, cgroup_measure *measure)
{
    struct least_measure least = {measure, UINT64_MAX};
    AUTO_BUFFER contents = {0};
    char *lines = pid ? procfs_read(&contents, 16 * KIB, "/proc/%d/cgroup", pid)
                      : procfs_read(&contents, 16 * KIB, "/proc/self/cgroup");
    procfs_visit_cgroups(lines, controller, keep_least, &least);
    return least.value;
}

int64_t procfs_monotonic_offset(void)
{
    AUTO_BUFFER contents = {0};
    buffer_read_file(&contents, "/proc/self/timens_offsets", KIB);
    char *next = strstr(buffer_string(&contents), "monotonic");
    if (!next)
        return 0;
    int64_t seconds = strtoll(next + strlen("monotonic"), &next, 10);
    return seconds * SECOND + strtoll(next, NULL, 10);
}

void procfs_boot_id(char boot_id[BOOT_ID_SIZE])
{
    AUTO_BUFFER contents = {0};
    const char *line = procfs_read(&contents, BOOT_ID_SIZE - 1, "/proc/sys/kernel/random/boot_id");
    snprintf(boot_id, BOOT_ID_SIZE, "%.*s", (int)strcspn(line, "\n"), line);
}

int procfs_executable(struct buffer *path)
{
    if (!buffer_reserve(path, PATH_MAX))
        return -ENOMEM;
    ssize_t size = readlink("/proc/self/exe", path->data + path->size, PATH_MAX);
    if (size < 0)
        return -errno;
    path->size += (size_t)size;
    return 0;
}
