#include "tests/support/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

static const char *small_disk;

struct faults *shim_begin(void)
{
    char path[] = "faults-XXXXXX";
    int file = mkstemp(path);
    cr_assert(file >= 0 && ftruncate(file, sizeof(struct faults)) == 0);
    struct faults *faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(faults != MAP_FAILED);
    close(file);
    setenv(FAULT_FILE_VARIABLE, path, 1);
    setenv("LD_PRELOAD", PROGRAM("fault_shim.so"), 1);
    const char *options = getenv("ASAN_OPTIONS");
    setenv("ASAN_OPTIONS", format("%s:verify_asan_link_order=0", options ? options : ""), 1);
    return faults;
}

void shim_end(void)
{
    unsetenv("LD_PRELOAD");
}

struct faults *daemon_start_with_shim(void)
{
    struct faults *faults = shim_begin();
    daemon_start();
    shim_end();
    return faults;
}

void daemon_start_through(const char *const *wrapper)
{
    const char *words[32] = {0};
    size_t count = 0;
    for (; wrapper[count]; count++)
        words[count] = wrapper[count];
    words[count++] = built("bin/profd");
    words[count++] = "--dir";
    words[count] = "sessions";
    daemon_process = process_start(words);
    wait_until(strstr(daemon_log(), "listening on"));
}

const char *daemon_log(void)
{
    return read_file(format("/proc/self/fd/%d", daemon_process.errors), NULL);
}

size_t count_occurrences(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

int64_t peak_kib_of(pid_t pid)
{
    const char *line = strstr(read_file(format("/proc/%d/status", pid), NULL), "VmHWM:");
    REQUIRE(line);
    return strtoll(line + strlen("VmHWM:"), NULL, 10);
}

void small_disk_mount(const char *folder, size_t size)
{
    cr_assert_eq(mkdir(folder, 0700), 0);
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", folder, "tmpfs", 0, format("size=%zu,mode=700", size)) < 0)
        SKIP_TEST("this user may not make a mount namespace");
    small_disk = folder;
}

void small_disk_leave(void)
{
    if (small_disk)
        umount2(small_disk, MNT_DETACH);
    sandbox_leave();
}

void small_disk_fill(void)
{
    static const char block[64 * KIB];
    int file = open(format("%s/filler", small_disk), O_WRONLY | O_CREAT | O_APPEND, 0600);
    while (write(file, block, sizeof block) > 0)
        continue;
    cr_assert_eq(errno, ENOSPC);
    close(file);
}

void small_disk_free(void)
{
    cr_assert_eq(unlink(format("%s/filler", small_disk)), 0);
}
