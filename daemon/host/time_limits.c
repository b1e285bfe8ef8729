#include "daemon/host/time_limits.h"

#include "common/clock.h"
#include "daemon/host/kept_files.h"

#include <unistd.h>

#define LONGEST_LIMIT (3650 * DAY)

/* Such as "90", "1.5h" or "2d". */
static int64_t parse_timeout(const char *word)
{
    char *unit = NULL;
    double number = strtod(word, &unit);
    int64_t scale = *unit == 'd' ? DAY : *unit == 'h' ? HOUR : *unit == 'm' ? MINUTE : SECOND;
    double limit = number * (double)scale;
    return limit > 0 && limit < (double)LONGEST_LIMIT ? (int64_t)limit : 0;
}

/* A long option may be abbreviated, and a short one may end a group. */
static bool is_followed_by_value(const char *option)
{
    if (option[1] == '-')
        return (option[2] == 'k' || option[2] == 's') && !strchr(option, '=');
    const char *letter = strpbrk(option, "ks");
    return letter && !letter[1];
}

static int64_t limit_of_timeout(pid_t pid)
{
    AUTO_BUFFER words = {0};
    procfs_read(&words, KIB, "/proc/%d/cmdline", pid);
    bool is_passed_over = true;
    FOR_EACH_STRING (word, &words) {
        if (!is_passed_over && word[0] != '-')
            return parse_timeout(word);
        is_passed_over = !is_passed_over && is_followed_by_value(word);
    }
    return 0;
}

struct deadline deadline_of(const struct ancestry *ancestry)
{
    struct deadline earliest = {0};
    for (size_t index = 1; index < ancestry->count; index++) {
        struct process_identity ancestor = ancestry->items[index];
        struct process_status status;
        if (procfs_process_status(ancestor.pid, &status) < 0 ||
            status.start_tick != ancestor.start_tick || strcmp(status.name, "timeout") != 0)
            continue;
        int64_t limit = limit_of_timeout(ancestor.pid);
        int64_t end = (int64_t)status.start_tick * (SECOND / sysconf(_SC_CLK_TCK)) + limit;
        if (limit > 0 && (earliest.limit == 0 || end < earliest.end))
            earliest = (struct deadline){limit, end};
    }
    return earliest;
}

/* Anyone may read this file, while prlimit(2) is for the process's own user. */
int64_t cpu_time_limit_of(pid_t pid)
{
    static const char label[] = "Max cpu time";
    AUTO_BUFFER contents = {0};
    const char *line = strstr(kept_file_read(&contents, 256, "/proc/%d/limits", pid), label);
    uint64_t seconds = line ? strtoull(line + strlen(label), NULL, 10) : 0;
    return seconds < (uint64_t)(LONGEST_LIMIT / SECOND) ? (int64_t)seconds * SECOND : 0;
}
