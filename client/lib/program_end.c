#include "client/lib/program_end.h"

#include "client/lib/isolation.h"
#include "common/procfs.h"

#include <dirent.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The link goes with that thread, and reading it takes no descriptor. */
static bool is_main_thread_alive(void)
{
    char first = 0;
    return readlink("/proc/self/exe", &first, 1) > 0;
}

/* Each copy of the library has helpers of its own. */
static bool has_only_main_thread_and_helpers(void)
{
    DIR *tasks = opendir("/proc/self/task");
    size_t others = 0;
    for (struct dirent *task = NULL; tasks && others < 2 && (task = readdir(tasks));) {
        char name[TASK_NAME_SIZE] = "";
        if (task->d_name[0] != '.')
            others += procfs_thread_name((pid_t)strtol(task->d_name, NULL, 10), name) < 0 ||
                      !starts_with(name, HELPER_THREAD_PREFIX);
    }
    if (tasks)
        closedir(tasks);
    return others == 1;
}

/* The first process of a pid namespace survives it. */
static void die_by(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
}

/* The kernel would report the status of the last thread, which is a helper's 0. */
static void end_as(int status)
{
    if (WIFSIGNALED(status))
        die_by(WTERMSIG(status));
    syscall(SYS_exit_group, WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

bool program_end_follow(void)
{
    struct process_status status;
    if (is_main_thread_alive() || procfs_process_status(0, &status) < 0 || status.state != 'Z' ||
        !has_only_main_thread_and_helpers())
        return false;
    if (status.wait_status != 0)
        end_as(status.wait_status);
    return true;
}
