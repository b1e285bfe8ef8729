#include "client/collectors/torch/trial.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_SECONDS = 5
};

/* A fault whose signal is blocked kills, and runs no handler. abort unblocks its own. */
static void prepare_to_die_quietly(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    signal(SIGABRT, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGALRM);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    alarm(PATIENCE_SECONDS);
}

const char *trial_in_child(bool (*trial)(const void *subject), const void *subject,
                           const char *failure)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* Unlike fork, this runs no handlers, and the child's end sends no SIGCHLD. */
    pid_t child = (pid_t)syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (child == 0) {
        prepare_to_die_quietly();
        syscall(SYS_exit_group, trial(subject) ? 0 : 1);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (child < 0)
        return "the system refused a child process to run it in";
    int status = -1;
    while (waitpid(child, &status, __WALL) < 0 && errno == EINTR)
        continue;
    return status == 0 ? NULL : failure;
}
