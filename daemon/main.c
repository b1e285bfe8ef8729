/* profd's command line, and its settings as a process. */
#include "common/locations.h"
#include "common/units.h"
#include "daemon/base/log.h"
#include "daemon/host/nvml.h"
#include "daemon/loop/daemon.h"

#include <getopt.h>
#include <malloc.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum {
    EXIT_USAGE = 2,
    MAX_STREAMS = 8192,
    SPARE_DESCRIPTORS = 512,
};

static const char usage[] =
    "Usage: profd [--system | --service] [--config FILE] [--socket PATH] [--dir DIR] [OPTION]...\n"
    "\n"
    "Receives events from instrumented programs and stores them as sessions. It runs in the\n"
    "foreground until SIGTERM or SIGINT, and leaves its sessions for the next daemon to carry\n"
    "on. `profctl run` and `profctl start` bring one up when there is none.\n"
    "\n"
    "Any of the first three options makes it a service: it records the rolling session `recent`,\n"
    "saves the time around trouble, and reads its configuration again on SIGHUP.\n"
    "\n"
    "Options:\n"
    "  --system              serve all users, at " SERVICE_SOCKET ", with sessions in\n"
    "                        " SERVICE_FOLDER " and " SERVICE_CONFIG " if there is one\n"
    "  --service             serve this user, with ~/.config/profd/profd.conf if there is one\n"
    "  --config FILE         the configuration\n"
    "  --check-config        only check the configuration\n"
    "  --socket PATH         where to listen (default: PROFD_SOCKET, else the user's own socket)\n"
    "  --dir DIR             where to keep sessions (default: PROFD_DIR, else\n"
    "                        ~/.local/state/profd)\n"
    "  --exit-idle DURATION  exit after this long without sessions or clients, such as 10m\n"
    "  --version             print the version\n"
    "  -h, --help            print this\n"
    "\n"
    "Examples:\n"
    "  profd --service --socket ~/mine.sock --dir ~/mine &\n"
    "  export PROFD_SOCKET=~/mine.sock\n"
    "  until profctl status; do sleep 1; done\n"
    "  ./train; profctl export recent --last 5m -o trace.json\n";

static bool should_only_check;

static _Noreturn void exit_with_usage_error(const char *problem, const char *word)
{
    fprintf(stderr, "profd: %s '%s'; see profd --help\n", problem, word);
    exit(EXIT_USAGE);
}

static void parse_arguments(struct daemon *daemon, int count, char **arguments)
{
    static const struct option options[] = {
        {"socket", required_argument, NULL, 's'},
        {"dir", required_argument, NULL, 'd'},
        {"config", required_argument, NULL, 'c'},
        {"check-config", no_argument, NULL, 'C'},
        {"system", no_argument, NULL, 'S'},
        {"service", no_argument, NULL, 'U'},
        {"exit-idle", required_argument, NULL, 'i'},
        {"version", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    opterr = 0;
    for (int option; (option = getopt_long(count, arguments, ":h", options, NULL)) != -1;) {
        if (option == 'h' || option == 'v') {
            fputs(option == 'h' ? usage : "profd " PROFD_RELEASE "\n", stdout);
            exit(EXIT_SUCCESS);
        } else if (option == '?') {
            exit_with_usage_error("there is no option", arguments[optind - 1]);
        } else if (option == 'C') {
            should_only_check = true;
        } else if (option == 'S' || option == 'U') {
            daemon->service.is_enabled = true;
            daemon->paths.is_shared |= option == 'S';
        } else if (option == ':' || optarg[0] == '\0') {
            exit_with_usage_error("a value must follow", arguments[optind - 1 - (option != ':')]);
        } else if (option == 's') {
            daemon->paths.socket = optarg;
        } else if (option == 'c') {
            daemon->service.config_path = optarg;
            daemon->service.is_enabled = true;
        } else if (option == 'd') {
            daemon->paths.folder = optarg;
        } else if (parse_duration(optarg, &daemon->idle_limit) < 0) {
            exit_with_usage_error("--exit-idle takes a duration such as 10m, not", optarg);
        }
    }
    if (optind < count)
        exit_with_usage_error("it takes only options, not", arguments[optind]);
}

static void prepare_process(struct daemon *daemon)
{
    /* Started from a job's environment, it would otherwise record its own threads. */
    setenv("PROFD_DISABLE", "1", 1);
    umask(daemon->paths.is_shared ? 027 : 077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGHUP);
    sigprocmask(SIG_BLOCK, &stops, NULL);

    /* Each client takes three descriptors. */
    struct rlimit limit = {1024, 1024};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    rlim_t for_clients = limit.rlim_cur - MIN(limit.rlim_cur / 2, SPARE_DESCRIPTORS);
    daemon->access.producer_limit = MIN(for_clients / 3, MAX_STREAMS);
    /* Counting allocations takes a lock for each, and nothing here reads the count. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
#ifdef M_MMAP_THRESHOLD
    /* Batches come and go all the time; returning each to the kernel would cost page faults. */
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
}

static int configure(struct daemon *daemon, struct buffer *own_config, struct failure *failure)
{
    if (!daemon->service.config_path && (daemon->service.is_enabled || should_only_check)) {
        location_user_config(own_config);
        daemon->service.config_path =
            daemon->paths.is_shared ? SERVICE_CONFIG : buffer_string(own_config);
        daemon->service.is_config_optional = true;
    }
    return service_read_config(&daemon->service, failure);
}

static int serve(struct daemon *daemon, struct failure *failure)
{
    AUTO_BUFFER socket_path = {0};
    AUTO_BUFFER folder = {0};
    int listener = paths_acquire(daemon, &socket_path, &folder, failure);
    return listener < 0 ? listener : daemon_run(daemon, listener, failure);
}

int main(int count, char **arguments)
{
    static struct daemon daemon;
    parse_arguments(&daemon, count, arguments);
    prepare_process(&daemon);
    AUTO_BUFFER own_config = {0};
    struct failure failure;
    int result = configure(&daemon, &own_config, &failure);
    if (result == 0 && !should_only_check)
        result = serve(&daemon, &failure);
    if (result != 0)
        log_message("%s", failure.message);
    int status = result == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    /* NVML's destructors could wait for a call that hangs. */
    if (nvml_abandon())
        _exit(status);
    return status;
}
