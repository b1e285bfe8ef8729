/*
 * The kernel pins a page for each range on the "remote" side of process_vm_readv, but copies the
 * caller's own side as any write does. So a process reads itself by *writing* the ranges into one
 * buffer of its own, which makes a range ten times as cheap, and a gathering nearly one instant.
 *
 * A seccomp filter may kill on those calls, and there is no safe way to ask. Under a filter the
 * buffer is therefore a file in memory, and the write a plain pwritev.
 */
#include "client/stacks/python_memory.h"

#include "common/procfs.h"

#include <errno.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LANDING_SIZE = 1 << 20, /* single reads land at its start, and gatherings after them */
    CACHE_LINE = 64,
    PREFETCHED_SIZE = 4 * CACHE_LINE,
};

static void release_landing(struct python_memory *memory)
{
    if (!memory->landing)
        return;
    descriptor_close(&memory->file);
    munmap(memory->landing, LANDING_SIZE);
    memory->landing = NULL;
}

static int map_landing(struct python_memory *memory, struct descriptor file)
{
    int kind = file.number < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    char *landing = mmap(NULL, LANDING_SIZE, PROT_READ | PROT_WRITE, kind, file.number, 0);
    if (landing == MAP_FAILED)
        return -errno;
    memory->landing = landing;
    memory->file = file;
    return 0;
}

static int land_in_file(struct python_memory *memory)
{
    release_landing(memory);
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    if (limit.rlim_cur < LANDING_SIZE)
        return -EFBIG;
    struct descriptor file =
        descriptor_adopt((int)syscall(SYS_memfd_create, "profd-stacks", MFD_CLOEXEC));
    if (file.number < 0)
        return -errno;
    int result = ftruncate(file.number, LANDING_SIZE) < 0 ? -errno : map_landing(memory, file);
    if (result < 0)
        descriptor_close(&file);
    memory->file_owner = getpid();
    return result;
}

static int prepare_landing(struct python_memory *memory)
{
    if (memory->pid != 0)
        return memory->landing ? 0 : map_landing(memory, NO_DESCRIPTOR);
    if (memory->landing && memory->file.number >= 0)
        return memory->file_owner == getpid() && descriptor_is_ours(&memory->file)
                   ? 0
                   : land_in_file(memory);
    if (prctl(PR_GET_SECCOMP, 0, 0, 0, 0) != 0 || memory->refusal)
        return land_in_file(memory);
    memory->caller = (pid_t)syscall(SYS_gettid);
    return memory->landing ? 0 : map_landing(memory, NO_DESCRIPTOR);
}

int python_memory_prepare(struct python_memory *memory, struct failure *failure)
{
    memory->peeked_end = 0;
    memory->refusal = prepare_landing(memory);
    return python_memory_explain(memory, failure);
}

void python_memory_close(struct python_memory *memory)
{
    release_landing(memory);
    free(memory->plan);
}

static int explain_ptrace_rules(pid_t pid, struct failure *failure)
{
    AUTO_BUFFER contents = {0};
    long scope =
        strtol(procfs_read(&contents, KIB, "/proc/sys/kernel/yama/ptrace_scope"), NULL, 10);
    if (scope >= 3)
        return FAIL(failure, -EPERM,
                    "kernel.yama.ptrace_scope is 3, so nobody may read the memory of process %d "
                    "until the next boot. Start the job with `profctl run` instead",
                    pid);
    const char *owner = strstr(procfs_read(&contents, 4 * KIB, "/proc/%d/status", pid), "\nUid:");
    unsigned long user = owner ? strtoul(owner + strlen("\nUid:"), NULL, 10) : getuid();
    buffer_clear(&contents);
    if (user != getuid())
        buffer_printf(&contents, "It belongs to user %lu. ", user);
    if (scope > 0)
        buffer_printf(&contents, "kernel.yama.ptrace_scope is %ld. ", scope);
    return FAIL(failure, -EPERM,
                "reading the memory of process %d is not allowed. %sRun this with CAP_SYS_PTRACE, "
                "as `sudo` gives it, or in a container `docker run --cap-add SYS_PTRACE`. The "
                "process's own user needs neither if %s",
                pid, buffer_string(&contents),
                scope > 0 ? "`sysctl kernel.yama.ptrace_scope=0` is set"
                          : "no sandbox forbids process_vm_readv, and the process is dumpable");
}

bool python_memory_is_short(int error)
{
    return error == -ENOMEM || error == -ENOSPC || error == -EMFILE || error == -ENFILE ||
           error == -EBADF || error == -EAGAIN;
}

int python_memory_explain(const struct python_memory *memory, struct failure *failure)
{
    if (memory->refusal == 0)
        return 0;
    if (python_memory_is_short(memory->refusal))
        return FAIL(failure, -EAGAIN, "cannot copy the process's memory: %s",
                    strerror(-memory->refusal));
    if (memory->pid == 0)
        return FAIL(
            failure, -EPERM,
            "the job may not copy its own memory: %s. Allow memfd_create and pwritev in its "
            "sandbox, and files of 1 MiB",
            strerror(-memory->refusal));
    if (memory->refusal == -ESRCH)
        return FAIL(failure, -ESRCH, "there is no process %d", memory->pid);
    return explain_ptrace_rules(memory->pid, failure);
}

/* These go around the C library, whose wrappers a sanitizer would hold to valid addresses. */
static long copy_once(const struct python_memory *memory, const struct iovec *ranges, size_t count,
                      size_t offset, size_t size)
{
    struct iovec target = {memory->landing + offset, size};
    if (memory->pid != 0)
        return syscall(SYS_process_vm_readv, memory->pid, &target, 1L, ranges, count, 0L);
    if (memory->file.number < 0)
        return syscall(SYS_process_vm_writev, memory->caller, ranges, count, &target, 1L, 0L);
    /* By now the job may have a file of its own under that number. */
    if (descriptor_is_ours(&memory->file))
        return syscall(SYS_pwritev, memory->file.number, ranges, count, offset, 0L);
    errno = EBADF;
    return -1;
}

static bool copy(struct python_memory *memory, const struct iovec *ranges, size_t count,
                 size_t offset)
{
    for (size_t done = 0; done < count; done += IOV_MAX) {
        size_t part = MIN(count - done, IOV_MAX);
        size_t size = 0;
        for (size_t index = done; index < done + part; index++)
            size += ranges[index].iov_len;
        long copied = memory->refusal ? 0 : copy_once(memory, ranges + done, part, offset, size);
        if (copied < 0 && errno != EFAULT && errno != ENOMEM && errno != EINTR)
            memory->refusal = -errno;
        if (copied != (long)size)
            return false;
        offset += size;
    }
    return true;
}

static struct iovec range_of(uintptr_t address, size_t size)
{
    return (struct iovec){(void *)address, size}; /* NOLINT(performance-no-int-to-ptr) */
}

static bool copy_range(struct python_memory *memory, uintptr_t address, size_t size)
{
    struct iovec range = range_of(address, size);
    memory->peeked_end = 0;
    return is_plausible_address(address) && size <= MEMORY_MAX_READ && copy(memory, &range, 1, 0);
}

bool python_memory_read(struct python_memory *memory, uintptr_t address, void *bytes, size_t size)
{
    if (!copy_range(memory, address, size))
        return false;
    memcpy(bytes, memory->landing, size);
    return true;
}

uintptr_t python_memory_word(struct python_memory *memory, uintptr_t address)
{
    uintptr_t word = 0;
    python_memory_read(memory, address, &word, sizeof word);
    return word;
}

const char *python_memory_peek(struct python_memory *memory, uintptr_t address, size_t size)
{
    if (!is_plausible_address(address))
        return NULL;
    if (address < memory->peeked_start || address + size > memory->peeked_end) {
        uintptr_t start = address & -(uintptr_t)MEMORY_BLOCK_SIZE;
        uintptr_t end = (address + size + MEMORY_BLOCK_SIZE - 1) & -(uintptr_t)MEMORY_BLOCK_SIZE;
        if (!copy_range(memory, start, end - start))
            return NULL;
        memory->peeked_start = start;
        memory->peeked_end = end;
    }
    return memory->landing + (address - memory->peeked_start);
}

void python_memory_plan(struct python_memory *memory, uintptr_t address, size_t size)
{
    struct iovec range = range_of(address, size);
    memory->plan_size += size;
    if (!is_plausible_address(address) || memory->plan_size > LANDING_SIZE - MEMORY_MAX_READ ||
        !ARRAY_PUSH(memory->plan, memory->plan_capacity, memory->plan_count, range)) {
        memory->is_plan_spoilt = true;
        return;
    }
    /* A prefetch cannot fault. The kernel would wait for each of these misses in turn. */
    if (memory->pid == 0)
        for (size_t offset = 0; offset < MIN(size, PREFETCHED_SIZE); offset += CACHE_LINE)
            __builtin_prefetch((const char *)range.iov_base + offset);
}

const char *python_memory_gather(struct python_memory *memory)
{
    bool is_whole =
        !memory->is_plan_spoilt && copy(memory, memory->plan, memory->plan_count, MEMORY_MAX_READ);
    memory->plan_count = memory->plan_size = 0;
    memory->is_plan_spoilt = false;
    memory->peeked_end = 0;
    return is_whole ? memory->landing + MEMORY_MAX_READ : NULL;
}
