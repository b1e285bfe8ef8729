#include "client/profctl/control/user_daemon.h"

#include "client/profctl/cli/installation.h"
#include "client/profctl/cli/messages.h"
#include "common/locations.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_LOG_SIZE MIB

static void append_log_path(struct buffer *path)
{
    location_user_folder(path);
    buffer_append_string(path, "/profd.log");
}

static int open_log(void)
{
    AUTO_BUFFER folder = {0};
    location_user_folder(&folder);
    struct failure failure;
    if (location_make_folder(buffer_string(&folder), 0700, &failure) < 0 ||
        (!environment_value("PROFD_DIR") &&
         location_check_private(buffer_string(&folder), &failure) < 0)) {
        say("%s", failure.message);
        say_more("PROFD_DIR chooses another folder for sessions");
        return -1;
    }
    AUTO_BUFFER path = {0};
    append_log_path(&path);
    struct stat status;
    bool is_long =
        stat(buffer_string(&path), &status) == 0 && (size_t)status.st_size > MAX_LOG_SIZE;
    int log = open(buffer_string(&path),
                   O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC | (is_long ? O_TRUNC : 0),
                   0600);
    if (log < 0)
        say("cannot write %s: %m; PROFD_DIR chooses another folder", path.data);
    return log;
}

/* It must not hold the caller's terminal or pipes open, or whoever reads them would wait. */
static _Noreturn void become_daemon(const char *program, int log)
{
    setsid();
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) < 0) {
        for (int file = STDERR_FILENO + 1; file < 1024; file++)
            close(file);
    }
    /* It can only name the service's socket here, which this user may not control. */
    unsetenv("PROFD_SOCKET");
    /* A job's service manager would take the daemon's READY and STOPPING for the job's own. */
    unsetenv("NOTIFY_SOCKET");
    execl(program, "profd", "--exit-idle", "10m", NULL);
    fprintf(stderr, "cannot run %s: %m; it must be installed beside profctl\n", program);
    _exit(EXIT_FAILURE);
}

pid_t user_daemon_start(void)
{
    int log = open_log();
    if (log < 0)
        return -1;
    AUTO_BUFFER program = {0};
    installation_path(&program, "bin/profd");
    pid_t daemon = fork();
    if (daemon == 0)
        become_daemon(buffer_string(&program), log);
    if (daemon < 0)
        say("cannot start a daemon: %m");
    close(log);
    return daemon;
}

bool user_daemon_has_exited(pid_t daemon)
{
    return waitpid(daemon, NULL, WNOHANG) != 0;
}

int user_daemon_report_failure(void)
{
    AUTO_BUFFER path = {0};
    append_log_path(&path);
    AUTO_BUFFER log = {0};
    buffer_read_file(&log, buffer_string(&path), 2 * MAX_LOG_SIZE);
    log.size -= log.size > 0;
    const char *newline = strrchr(buffer_string(&log), '\n');
    say("the daemon did not start; %s ends with:", buffer_string(&path));
    say_more("%s", newline ? newline + 1 : buffer_string(&log));
    return EXIT_FAILURE;
}
