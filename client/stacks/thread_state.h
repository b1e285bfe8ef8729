/* What the kernel says that a thread is doing. */
#pragma once

#include "client/stacks/python_reader.h"
#include "common/descriptor.h"
#include "common/procfs.h"
#include "proto/profd.pb-c.h"

struct thread_state {
    Profd__ThreadState state; /* NOT_SAMPLED if it has ended */
    const char *system_call;  /* that it is blocked in; NULL if there is none, or it is not known */
    uintptr_t stack_pointer;  /* these two are 0 unless it is blocked */
    uintptr_t instruction_pointer;
    bool waits_for_storage; /* for a file or a page of memory, and not a pipe, socket or device */
};

/* A pid of 0 is the caller's own process. `python` tells a wait for the GIL, and may be NULL.
 * A running thread of another process is watched for a few milliseconds. */
struct thread_state thread_state_read(pid_t pid, pid_t tid, const struct python_snapshot *python);

/* Of a thread of the caller's own process; -1 if it has ended. */
int64_t thread_cpu_time(pid_t tid);

/* Whether that time moves whenever its thread runs. Some sandboxes count whole ticks. */
bool thread_cpu_time_is_exact(void);

enum thread_file {
    THREAD_FILE_SYSCALL,
    THREAD_FILE_STAT,
    THREAD_FILE_SCHEDSTAT,
    THREAD_FILE_COMM, /* this and the next are seldom read, and never kept open */
    THREAD_FILE_WCHAN,
    THREAD_FILE_COUNT
};

/* For asking about one thread again and again. */
struct thread_probe {
    pid_t pid;
    pid_t tid;            /* as the process's own pid namespace has it */
    pid_t number_in_proc; /* 0 until it is known, and -1 if /proc does not have the thread */
    int64_t run_time;     /* these two are the scheduler's totals, as they were last read */
    int64_t wait_time;
    double on_cpu_credit;
    /* Opening costs more than reading, and takes the lowest free descriptor for a moment. So while
     * the owner's count is above 0, files are kept open and taken from it. NULL keeps no more. */
    size_t *spare_files;
    struct descriptor files[THREAD_FILE_COUNT]; /* those with an inode are open */
};

#define THREAD_PROBE(process, thread) ((struct thread_probe){.pid = (process), .tid = (thread)})

/* Gives the number of those that it had kept. */
size_t thread_probe_close_files(struct thread_probe *probe);

/* Says WAITING_FOR_CPU of any thread that could run, as /proc does not tell which ones do. */
struct thread_state thread_probe_state(struct thread_probe *probe,
                                       const struct python_snapshot *python);

/* Likewise, for a thread of the caller's process that has run lately and does not now. It is ON_CPU
 * if it would be but for the caller. Over many calls those answers have the true share.
 * `may_well_run` only chooses the cheaper order of asking. */
struct thread_state thread_probe_displaced_state(struct thread_probe *probe,
                                                 const struct python_snapshot *python,
                                                 bool has_exact_clocks, bool may_well_run);

/* For how long it has waited for a CPU in all, as when throttled, but not when stopped. A wait
 * counts once it is over. 0 if the kernel does not say. */
int64_t thread_probe_wait_time(struct thread_probe *probe);

/* The kernel's name for it, which is empty if it cannot be read. */
void thread_probe_name(struct thread_probe *probe, char name[TASK_NAME_SIZE]);
