#include "client/stacks/thread_state.h"

#include "common/clock.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The scheduler brings another process's totals up to date only at its ticks. */
#define WATCHING_TIME (20 * MILLISECOND)

enum {
    PATH_SIZE = 64,
    LINE_SIZE = 1024,
    SYSTEM_CALL_NAME_SIZE = 32,
    SYSTEM_CALL_ARGUMENTS = 6,
    /* The field numbers of proc(5). */
    FIELD_STATE = 3,
    FIELD_PROCESSOR = 39,
};

static const char system_call_names[][SYSTEM_CALL_NAME_SIZE] = {
#include "client/stacks/system_calls.inc"
};

static const char *const file_names[THREAD_FILE_COUNT] = {[THREAD_FILE_SYSCALL] = "syscall",
                                                          [THREAD_FILE_STAT] = "stat",
                                                          [THREAD_FILE_SCHEDSTAT] = "schedstat",
                                                          [THREAD_FILE_COMM] = "comm",
                                                          [THREAD_FILE_WCHAN] = "wchan"};

static const char *name_of_system_call(long number)
{
    bool is_known =
        number >= 0 && (size_t)number < COUNT_OF(system_call_names) && system_call_names[number][0];
    return is_known ? system_call_names[number] : NULL;
}

/* ---- Clocks ---- */

int64_t thread_cpu_time(pid_t tid)
{
    /* How Linux numbers the clock of the time for which a thread was scheduled. */
    const unsigned scheduled_time_of_thread = 6;
    struct timespec time;
    if (clock_gettime((clockid_t)(~(unsigned)tid << 3 | scheduled_time_of_thread), &time) < 0)
        return -1;
    return time.tv_sec * SECOND + time.tv_nsec;
}

bool thread_cpu_time_is_exact(void)
{
    pid_t own = gettid();
    int64_t before = thread_cpu_time(own);
    int moves = 0;
    for (int reading = 0; reading < 8; reading++) {
        int64_t now = thread_cpu_time(own);
        moves += now > before;
        before = now;
    }
    return moves >= 6;
}

/* ---- Files ---- */

static void path_of_threads(char path[PATH_SIZE], pid_t pid)
{
    if (pid == 0)
        snprintf(path, PATH_SIZE, "/proc/self/task");
    else
        snprintf(path, PATH_SIZE, "/proc/%d/task", pid);
}

static int open_numbered(pid_t pid, pid_t number, const char *name)
{
    char path[2 * PATH_SIZE];
    path_of_threads(path, pid);
    snprintf(path + strlen(path), PATH_SIZE, "/%d/%s", number, name);
    return descriptor_open_briefly(path);
}

/* The /proc that is mounted may be that of an outer pid namespace. */
static pid_t find_in_proc(const struct thread_probe *probe)
{
    char path[PATH_SIZE];
    path_of_threads(path, probe->pid);
    DIR *threads = opendir(path);
    if (!threads)
        return errno == ENOENT ? -1 : 0;
    pid_t found = -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(threads));) {
        pid_t number = (pid_t)strtol(entry->d_name, NULL, 10);
        pid_t innermost = number > 0 ? procfs_innermost_id(path, number) : 0;
        if (innermost == probe->tid)
            found = number;
        else if (number > 0 && innermost == number)
            break;
    }
    closedir(threads);
    return found;
}

static int open_file(struct thread_probe *probe, const char *name)
{
    if (probe->number_in_proc == 0) {
        int file = open_numbered(probe->pid, probe->tid, name);
        if (file >= 0)
            probe->number_in_proc = probe->tid;
        if (file >= 0 || errno != ENOENT)
            return file;
        probe->number_in_proc = find_in_proc(probe);
    }
    return probe->number_in_proc > 0 ? open_numbered(probe->pid, probe->number_in_proc, name) : -1;
}

static bool read_line(int file, char line[LINE_SIZE])
{
    ssize_t size = pread(file, line, LINE_SIZE - 1, 0);
    line[MAX(size, 0)] = '\0';
    return size > 0;
}

size_t thread_probe_close_files(struct thread_probe *probe)
{
    size_t count = 0;
    for (struct descriptor *kept = probe->files; kept < probe->files + THREAD_FILE_COUNT; kept++) {
        if (kept->inode != 0) {
            descriptor_close(kept);
            count++;
        }
    }
    return count;
}

static bool read_and_keep(struct thread_probe *probe, enum thread_file which, int file,
                          char line[LINE_SIZE])
{
    struct descriptor kept = descriptor_adopt_brief(file);
    if (kept.inode == 0) {
        descriptor_close(&kept);
        return false;
    }
    *probe->spare_files -= probe->files[which].inode == 0;
    probe->files[which] = kept;
    return read_line(kept.number, line);
}

static bool read_file(struct thread_probe *probe, enum thread_file which, char line[LINE_SIZE])
{
    const struct descriptor *kept = &probe->files[which];
    if (kept->inode != 0 && descriptor_is_ours(kept))
        return read_line(kept->number, line);
    int file = open_file(probe, file_names[which]);
    if (file < 0)
        return false;
    if (which < THREAD_FILE_COMM && probe->spare_files &&
        (*probe->spare_files > 0 || kept->inode != 0))
        return read_and_keep(probe, which, file, line);
    bool is_read = read_line(file, line);
    return descriptor_close_brief(file) && is_read;
}

struct placement {
    char letter;   /* of its state; 0 if that cannot be read */
    int processor; /* that it runs on, waits for or last had; -1 if that cannot be read */
};

static struct placement read_placement(struct thread_probe *probe)
{
    char line[LINE_SIZE];
    const char *next = read_file(probe, THREAD_FILE_STAT, line) ? strrchr(line, ')') : NULL;
    if (!next || !next[1])
        return (struct placement){0, -1};
    struct placement placement = {next[2], -1};
    for (int field = FIELD_STATE; next && field <= FIELD_PROCESSOR; field++)
        next = strchr(next + 1, ' ');
    if (next)
        placement.processor = (int)strtol(next, NULL, 10);
    return placement;
}

void thread_probe_name(struct thread_probe *probe, char name[TASK_NAME_SIZE])
{
    char line[LINE_SIZE];
    memset(name, 0, TASK_NAME_SIZE);
    if (read_file(probe, THREAD_FILE_COMM, line) && line[0])
        snprintf(name, TASK_NAME_SIZE, "%.*s", (int)MIN(strlen(line), TASK_NAME_SIZE) - 1, line);
}

/* ---- States ---- */

/* The line has the call's number and arguments, or -1 outside a call, and then two pointers. */
static struct thread_state parse_blocked(char *line, const struct python_snapshot *python)
{
    long number = strtol(line, &line, 10);
    uintptr_t arguments[SYSTEM_CALL_ARGUMENTS] = {0};
    for (size_t index = 0; number >= 0 && index < COUNT_OF(arguments); index++)
        arguments[index] = strtoull(line, &line, 16);
    struct thread_state state = {PROFD__THREAD_STATE__BLOCKED, name_of_system_call(number)};
    state.stack_pointer = strtoull(line, &line, 16);
    state.instruction_pointer = strtoull(line, &line, 16);
    if (number == SYS_futex && python && arguments[0] >= python->gil_start &&
        arguments[0] < python->gil_end) {
        state.state = PROFD__THREAD_STATE__WAITING_FOR_GIL;
        state.system_call = NULL;
    }
    return state;
}

static bool is_call_on_file(const char *name)
{
    static const char *const prefixes[] = {
        "read",       "pread",  "write",     "pwrite",    "fsync",    "fdatasync",       "sync",
        "msync",      "open",   "close",     "creat",     "stat",     "lstat",           "fstat",
        "newfstatat", "access", "faccessat", "getdents",  "lseek",    "rename",          "unlink",
        "mkdir",      "rmdir",  "ftruncate", "fallocate", "sendfile", "copy_file_range", NULL};
    return starts_with_any(name, prefixes);
}

/* The same calls serve pipes, sockets and terminals, but a signal may end those waits, and not one
 * for a disk or NFS. FUSE's and Lustre's are known by where they sleep. Asking the descriptor what
 * it is could block the caller too. */
static bool waits_for_storage(struct thread_probe *probe, const char *system_call)
{
    static const char *const remote_waits[] = {"request_wait_answer", "fuse_", "__fuse_", "ptlrpc_",
                                               NULL};
    if (system_call && !is_call_on_file(system_call))
        return false;
    char letter = read_placement(probe).letter;
    char line[LINE_SIZE];
    if (letter != 'S')
        return letter == 'D' || letter == 'I';
    return read_file(probe, THREAD_FILE_WCHAN, line) && starts_with_any(line, remote_waits);
}

static bool has_ended(const struct thread_probe *probe)
{
    if (probe->pid == 0)
        return syscall(SYS_tgkill, getpid(), probe->tid, 0) < 0 && errno == ESRCH;
    return probe->number_in_proc < 0 || procfs_has_ended(probe->pid);
}

/* Anyone may read this much, also of a process that is not dumpable. */
static Profd__ThreadState read_rough_state(struct thread_probe *probe)
{
    char letter = read_placement(probe).letter;
    if (letter ? letter == 'Z' || letter == 'X' : has_ended(probe))
        return PROFD__THREAD_STATE__NOT_SAMPLED;
    if (!letter)
        return PROFD__THREAD_STATE__STATE_UNKNOWN;
    return letter == 'R' ? PROFD__THREAD_STATE__WAITING_FOR_CPU : PROFD__THREAD_STATE__BLOCKED;
}

struct thread_state thread_probe_state(struct thread_probe *probe,
                                       const struct python_snapshot *python)
{
    char line[LINE_SIZE];
    bool is_read = read_file(probe, THREAD_FILE_SYSCALL, line);
    if (is_read && starts_with(line, "running"))
        return (struct thread_state){PROFD__THREAD_STATE__WAITING_FOR_CPU};
    struct thread_state state = is_read ? parse_blocked(line, python) : (struct thread_state){0};
    state.waits_for_storage =
        state.state == PROFD__THREAD_STATE__BLOCKED && waits_for_storage(probe, state.system_call);
    return state.stack_pointer ? state : (struct thread_state){read_rough_state(probe)};
}

struct scheduled_times {
    int64_t run;
    int64_t wait;
};

static struct scheduled_times read_scheduled_times(struct thread_probe *probe)
{
    char line[LINE_SIZE];
    char *next = line;
    if (!read_file(probe, THREAD_FILE_SCHEDSTAT, line))
        return (struct scheduled_times){0};
    int64_t run_time = strtoll(line, &next, 10);
    return (struct scheduled_times){run_time, strtoll(next, NULL, 10)};
}

int64_t thread_probe_wait_time(struct thread_probe *probe)
{
    return read_scheduled_times(probe).wait;
}

/* Of the time since the last call in which it could run, the part in which it did. */
static double read_share_on_cpu(struct thread_probe *probe)
{
    struct scheduled_times times = read_scheduled_times(probe);
    if (times.run == 0)
        return 1;
    int64_t ran = times.run - probe->run_time;
    int64_t waited = times.wait - probe->wait_time;
    probe->run_time = times.run;
    probe->wait_time = times.wait;
    return ran > 0 ? (double)ran / (double)(ran + MAX(waited, 0)) : 0;
}

/* The kernel does not say whom the caller took the CPU from. So a thread that shares that CPU is
 * owed one answer of "yes" for each whole that its shares add up to. */
static bool is_displaced(struct thread_probe *probe, int processor)
{
    if (processor >= 0 && processor != sched_getcpu())
        return false;
    probe->on_cpu_credit += read_share_on_cpu(probe);
    bool is_owed = probe->on_cpu_credit >= 0.5;
    probe->on_cpu_credit -= is_owed;
    return is_owed;
}

/* With coarse clocks it may be running on another CPU, unnoticed. */
static int processor_of(struct thread_probe *probe, bool has_exact_clocks)
{
    return has_exact_clocks ? read_placement(probe).processor : -1;
}

struct thread_state thread_probe_displaced_state(struct thread_probe *probe,
                                                 const struct python_snapshot *python,
                                                 bool has_exact_clocks, bool may_well_run)
{
    struct placement placement = {0};
    if (may_well_run && has_exact_clocks)
        placement = read_placement(probe);
    struct thread_state state = {PROFD__THREAD_STATE__WAITING_FOR_CPU};
    if (placement.letter != 'R')
        state = thread_probe_state(probe, python);
    if (state.state == PROFD__THREAD_STATE__WAITING_FOR_CPU &&
        is_displaced(probe, placement.letter == 'R' ? placement.processor
                                                    : processor_of(probe, has_exact_clocks)))
        state.state = PROFD__THREAD_STATE__ON_CPU;
    return state;
}

static bool is_on_cpu(struct thread_probe *probe)
{
    if (probe->pid == 0) {
        int64_t before = thread_cpu_time(probe->tid);
        return thread_cpu_time(probe->tid) > before ||
               is_displaced(probe, processor_of(probe, thread_cpu_time_is_exact()));
    }
    read_share_on_cpu(probe);
    sleep_for(WATCHING_TIME);
    return read_share_on_cpu(probe) >= 0.5;
}

struct thread_state thread_state_read(pid_t pid, pid_t tid, const struct python_snapshot *python)
{
    struct thread_probe probe = THREAD_PROBE(pid, tid);
    struct thread_state state = thread_probe_state(&probe, python);
    if (state.state == PROFD__THREAD_STATE__WAITING_FOR_CPU && is_on_cpu(&probe))
        state.state = PROFD__THREAD_STATE__ON_CPU;
    return state;
}
