#include "client/profctl/commands/commands.h"
#include "client/profctl/control/export_options.h"
#include "client/profctl/control/job_environment.h"
#include "client/profctl/control/restarts.h"
#include "client/profctl/control/view.h"
#include "client/profctl/control/waiting_session.h"
#include "common/clock.h"
#include "common/locations.h"
#include "schema/session/session_file.h"

#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

#define TENDING_PERIOD (100 * MILLISECOND)
#define RESTART_PATIENCE (10 * SECOND)

struct recording {
    const char *name;
    int64_t started;
    struct restart_watch daemon;
    Profd__ChildEnd child; /* its pid is 0 if the command could not be run */
    bool is_left_waiting;  /* for a daemon to stop it */
};

static bool was_interrupted;

/* The token marks the command's descendants even after they have lost their parent. */
static int pass_on(const struct job_settings *settings, const char *token, const char *session)
{
    AUTO_BUFFER tokens = {0};
    const char *outer = environment_value("PROFD_RUN");
    buffer_printf(&tokens, "%s%s%s", token, outer ? ":" : "", outer ? outer : "");
    setenv("PROFD_RUN", buffer_string(&tokens), 1);
    setenv("PROFD_RUN_SESSION", session, 1);
    AUTO_JOB_ENVIRONMENT environment = {0};
    int status = job_environment_build(&environment, settings);
    for (size_t index = 0; status == 0 && index < environment.count; index++)
        setenv(environment.variables[index].name, environment.variables[index].value, 1);
    return status;
}

static const char *start_session(struct daemon_link *link, const char *name, char *token,
                                 bool is_without_gpu)
{
    Profd__Filter filter = PROFD__FILTER__INIT;
    filter.pid = (uint32_t)getpid();
    filter.run_token = token;
    Profd__Request request = daemon_request(PROFD__COMMAND__START, name ? name : "");
    request.filter = &filter;
    request.no_gpu = is_without_gpu;
    const Profd__Reply *reply = daemon_link_exchange(link, &request);
    return daemon_link_report(link, reply) == 0 ? reply->session : NULL;
}

static int wait_and_forward(struct recording *recording, pid_t child, const sigset_t *signals)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t received;
        int number = recording->daemon.may_start
                         ? sigtimedwait(signals, &received, &(struct timespec){0, TENDING_PERIOD})
                         : sigwaitinfo(signals, &received);
        /* What the terminal sends has reached the command already, if it is in our group. */
        if (number > 0 && number != SIGCHLD &&
            (received.si_code != SI_KERNEL || getpgid(child) != getpgrp() ||
             (number == SIGHUP && getsid(0) == getpid())))
            kill(child, number);
        restarts_tend(&recording->daemon);
    }
    recording->child.pid = (uint32_t)child;
    recording->child.wait_status = (uint32_t)status;
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    was_interrupted = WTERMSIG(status) == SIGINT;
    say("the command was ended by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
}

/* These signals stay blocked afterwards, so that a second Ctrl-C cannot cost the recording. */
static int run_command(struct recording *recording, char **words, sigset_t *original)
{
    static const int forwarded[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
                                    SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t index = 0; index < COUNT_OF(forwarded); index++)
        sigaddset(&signals, forwarded[index]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, original);

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, original);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t child = 0;
    int error = posix_spawnp(&child, words[0], NULL, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    if (error == 0)
        return wait_and_forward(recording, child, &signals);
    say("cannot run %s: %s%s", words[0], strerror(error),
        error == ENOENT && !strchr(words[0], '/') ? "; for a program in this folder, write ./NAME"
                                                  : "");
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static void discard_pending_signals(const sigset_t *original)
{
    sigset_t all;
    sigfillset(&all);
    while (sigtimedwait(&all, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, original, NULL);
}

static void report_refusals(const Profd__Status *status, int64_t age)
{
    for (size_t index = 0; index < status->n_refusals; index++) {
        if ((int64_t)status->refusals[index]->age <= age)
            say("the daemon refused %s", status->refusals[index]->reason);
    }
}

static int stop_without_daemon(struct recording *recording)
{
    say("%s", buffer_string(&recording->daemon.link->problem));
    struct failure failure;
    const char *folder = recording->daemon.folder;
    recording->is_left_waiting =
        waiting_session_stop(folder, recording->name, &recording->child, &failure) < 0;
    if (recording->is_left_waiting)
        say("session %s misses all that was emitted since its daemon went away, and the next "
            "daemon will stop it: %s",
            recording->name, failure.message);
    else
        catalog_report_stopped(folder, recording->name);
    return EXIT_FAILURE;
}

/* On a new connection, as the daemon may have been restarted in the meantime, or be restarted now.
 */
static int stop_session(const struct arguments *arguments, struct recording *recording)
{
    struct daemon_link *link = recording->daemon.link;
    Profd__Request request = daemon_request(PROFD__COMMAND__STOP, recording->name);
    request.child_end = &recording->child;
    const Profd__Reply *reply = NULL;
    for (int64_t deadline = monotonic_now() + RESTART_PATIENCE; !reply;) {
        if (monotonic_now() > deadline || !restarts_reconnect(&recording->daemon, deadline))
            return stop_without_daemon(recording);
        /* The new daemon may keep its sessions elsewhere. */
        if (strcmp(link->status->folder, recording->daemon.folder) != 0) {
            buffer_printf(&link->problem, "the daemon now keeps its sessions in %s",
                          link->status->folder);
            return stop_without_daemon(recording);
        }
        reply = daemon_link_exchange(link, &request);
    }
    report_refusals(link->status, monotonic_now() - recording->started);
    if (reply->outcome == PROFD__OUTCOME__NO_SUCH_SESSION) {
        say("session %s was stopped before the command ended", recording->name);
        return 0;
    }
    int status = daemon_link_report(link, reply);
    if (status == 0 && catalog_report_stopped(recording->daemon.folder, recording->name) == 0)
        say("no process sent events; any Python that lives for 100 ms is sampled, unless the rate "
            "is 0, and another program must call libprofd (see profd.h), create a thread, or use "
            "PyTorch, %s",
            option_value(arguments, OPTION_NO_GPU) ? "or NVTX, as --no-gpu was given"
                                                   : "CUDA or NVTX");
    return status;
}

static int export_session(const struct arguments *arguments, const struct recording *recording)
{
    const struct export_format *format = NULL;
    AUTO_OUTPUT output = {0};
    AUTO_VIEW view = {0};
    AUTO_BUFFER path = {0};
    session_path(&path, recording->daemon.folder, recording->name);
    int status = export_prepare(arguments, &format, &output);
    if (status == 0)
        status = view_open(&view, arguments, buffer_string(&path));
    if (status != 0)
        return status;
    /* The trace then shows the rest of the run as not delivered. */
    int64_t now = view.session.summary.start_ts + monotonic_now() - recording->started;
    if (recording->is_left_waiting)
        view.selection.to = MAX(view.selection.to, now);
    return export_and_say(&view, format, &output);
}

/* Before the run, which may be long. The command must not inherit the ignoring of SIGXFSZ. */
static int check_output(const struct arguments *arguments)
{
    if (!option_value(arguments, OPTION_OUTPUT))
        return option_value(arguments, OPTION_TRACE_FORMAT)
                   ? SAY_USAGE("--format goes with -o FILE")
                   : 0;
    struct sigaction file_size;
    sigaction(SIGXFSZ, NULL, &file_size);
    const struct export_format *format = NULL;
    AUTO_OUTPUT output = {0};
    int status = export_prepare(arguments, &format, &output);
    sigaction(SIGXFSZ, &file_size, NULL);
    return status;
}

static int run(const struct arguments *arguments)
{
    const char *wanted = option_value(arguments, OPTION_SESSION);
    struct failure failure;
    if (wanted && session_name_check_new(wanted, &failure) < 0)
        return SAY_USAGE("%s", failure.message);
    const char *torch = option_value(arguments, OPTION_TORCH);
    const char *sample_rate = option_value(arguments, OPTION_SAMPLE_RATE);
    if (!job_torch_setting_is_valid("--torch", torch) ||
        !job_sample_rate_is_valid("--sample-rate", sample_rate))
        return EXIT_USAGE;
    AUTO_DAEMON_LINK link = {arguments};
    int status = check_output(arguments);
    if (status == 0)
        status = daemon_link_bring_up(&link);
    if (status != 0)
        return status;
    int64_t started = monotonic_now();
    char token[48];
    snprintf(token, sizeof token, "%x-%" PRIx64, (unsigned)getpid(), (uint64_t)started);
    bool is_without_gpu = option_value(arguments, OPTION_NO_GPU) != NULL;
    const char *name = start_session(&link, wanted, token, is_without_gpu);
    if (!name)
        return EXIT_FAILURE;

    struct recording recording = {name, started, restarts_watch(&link), PROFD__CHILD_END__INIT};
    sigset_t original;
    int exit_status = pass_on(&(struct job_settings){.socket = buffer_string(&link.path),
                                                     .torch = torch,
                                                     .sample_rate = sample_rate,
                                                     .is_without_gpu = is_without_gpu},
                              token, name);
    if (exit_status == 0)
        exit_status = run_command(&recording, arguments->operands.items, &original);
    if (recording.child.pid == 0) {
        daemon_link_ask(&link, PROFD__COMMAND__STOP, name);
        daemon_link_ask(&link, PROFD__COMMAND__REMOVE, name);
        return exit_status;
    }
    if (!link.is_named)
        unsetenv("PROFD_SOCKET");
    status = stop_session(arguments, &recording);
    discard_pending_signals(&original);
    /* Whatever went wrong, what was stored is worth having. */
    if (option_value(arguments, OPTION_OUTPUT) && export_session(arguments, &recording) != 0)
        status = EXIT_FAILURE;
    /* A shell leaves its loop only if the interrupt is what ended us. */
    if (was_interrupted) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
    return exit_status != 0 ? exit_status : status;
}

const struct command command_run = {
    .name = "run",
    .operands = "[--] COMMAND...",
    .summary = "record a command and its children",
    .description =
        "Records a command and its children in a new session, and stops the session when the\n"
        "command ends. Signals are passed on, the recording is kept if the command fails, and\n"
        "the exit status is the command's. Without a daemon, it brings one up for you.\n",
    .examples = "  profctl run -- ./train --epochs 3\n"
                "  profctl run -s baseline -o trace.json -- ./train\n"
                "  profctl run --torch shapes -- python train.py\n",
    .options = TAKES(SESSION) | TAKES(OUTPUT) | TAKES(TRACE_FORMAT) | TAKES(NO_GPU) | TAKES(TORCH) |
               TAKES(SAMPLE_RATE),
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .operands_end_options = true,
    .run = run,
};
