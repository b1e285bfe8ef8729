#include "common/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Programs take the lowest free number, and select() needs the first 1,024. */
enum {
    HIGH_DESCRIPTOR = 900
};

struct descriptor descriptor_adopt(int number)
{
    if (number < 0)
        return NO_DESCRIPTOR;
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &limit);
    int moved = fcntl(number, F_DUPFD_CLOEXEC, (int)MIN(limit.rlim_cur * 3 / 4, HIGH_DESCRIPTOR));
    if (moved >= 0 || number <= STDERR_FILENO) {
        close(number);
        number = moved;
    }
    struct stat status;
    if (number < 0 || fstat(number, &status) < 0)
        return NO_DESCRIPTOR;
    return (struct descriptor){number, status.st_dev, status.st_ino};
}

bool descriptor_is_ours(const struct descriptor *descriptor)
{
    struct stat status;
    return descriptor->number >= 0 && fstat(descriptor->number, &status) == 0 &&
           status.st_dev == descriptor->device && status.st_ino == descriptor->inode;
}

void descriptor_close(struct descriptor *descriptor)
{
    if (descriptor_is_ours(descriptor))
        close(descriptor->number);
    *descriptor = NO_DESCRIPTOR;
}

/* To append means nothing to a reader, so no program's descriptor has this mark. Unlike an inode,
 * it is known from the instant of opening. */
#define BRIEF_FLAGS (O_RDONLY | O_APPEND)

int descriptor_open_briefly(const char *path)
{
    return open(path, BRIEF_FLAGS | O_CLOEXEC);
}

bool descriptor_is_brief(int number)
{
    int flags = fcntl(number, F_GETFL);
    /* In a sandbox that forbids the question, each one would be left open. */
    return flags < 0 ? errno != EBADF : (flags & (O_ACCMODE | O_APPEND)) == BRIEF_FLAGS;
}

struct descriptor descriptor_adopt_brief(int number)
{
    return descriptor_is_brief(number) ? descriptor_adopt(number) : NO_DESCRIPTOR;
}

bool descriptor_close_brief(int number)
{
    bool is_ours = descriptor_is_brief(number);
    if (is_ours)
        close(number);
    return is_ours;
}
