/* Preloaded into a program, it fails or stalls calls and moves the wall clock as a test says. */
#include "fault_shim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

static struct faults no_faults;
static struct faults *faults = &no_faults;

__attribute__((constructor)) static void map_faults(void)
{
    const char *path = getenv(FAULT_FILE_VARIABLE);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *shared = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    faults = shared;
    close(file);
}

static bool is_log(int file)
{
    char link[32];
    char path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t size = readlink(link, path, sizeof path);
    return size >= 4 && memcmp(path + size - 4, "-wal", 4) == 0;
}

static bool may_write(int file)
{
    struct stat status;
    if (file <= STDERR_FILENO || fstat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return true;
    long long number = ++faults->writes;
    for (long long first; (first = faults->first_stalled_write) != 0 && number >= first;)
        usleep(1000);
    if (number != faults->failing_write && !(faults->is_log_failing && is_log(file)))
        return true;
    errno = EIO;
    return false;
}

ssize_t write(int file, const void *data, size_t size)
{
    return may_write(file) ? syscall(SYS_write, file, data, size) : -1;
}

ssize_t pwrite(int file, const void *data, size_t size, off_t offset)
{
    return may_write(file) ? syscall(SYS_pwrite64, file, data, size, offset) : -1;
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset)
{
    return pwrite(file, data, size, offset);
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME)
        time->tv_sec += faults->wall_clock_seconds;
    return result;
}

#ifndef LEAVE_MALLOC_ALONE
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

static bool may_allocate(void)
{
    if (++faults->allocations != faults->failing_allocation)
        return true;
    errno = ENOMEM;
    return false;
}

void *malloc(size_t size)
{
    return may_allocate() ? __libc_malloc(size) : NULL;
}

void *calloc(size_t count, size_t size)
{
    return may_allocate() ? __libc_calloc(count, size) : NULL;
}

void *realloc(void *block, size_t size)
{
    return size == 0 || may_allocate() ? __libc_realloc(block, size) : NULL;
}
#endif

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
