/* profd's command line, and its claim to a socket and a folder. */
#include "common/locations.h"
#include "common/units.h"
#include "daemon/daemon.h"
#include "daemon/log.h"

#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <malloc.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    EXIT_USAGE = 2,
    BACKLOG = 4096,
};

static const char usage[] =
    "Usage: profd [--socket PATH] [--dir DIR] [--exit-idle DURATION]\n"
    "\n"
    "Receives events from instrumented programs and stores them as sessions. It runs in the\n"
    "foreground until SIGTERM or SIGINT, which stop its sessions cleanly. `profctl run` and\n"
    "`profctl start` bring one up when there is none.\n"
    "\n"
    "Options:\n"
    "  --socket PATH         where to listen (default: PROFD_SOCKET, else the user's own socket)\n"
    "  --dir DIR             where to keep sessions (default: PROFD_DIR, else\n"
    "                        ~/.local/state/profd)\n"
    "  --exit-idle DURATION  exit after this long without sessions or clients, such as 10m\n"
    "  --version             print the version\n"
    "  -h, --help            print this\n"
    "\n"
    "Example:\n"
    "  profd --socket /tmp/mine/profd.sock --dir /scratch/sessions &\n"
    "  PROFD_SOCKET=/tmp/mine/profd.sock profctl run -- ./train\n";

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
        } else if (option == ':' || optarg[0] == '\0') {
            exit_with_usage_error("a value must follow", arguments[optind - 1 - (option != ':')]);
        } else if (option == 's') {
            daemon->socket_path = optarg;
        } else if (option == 'd') {
            daemon->folder = optarg;
        } else if (parse_duration(optarg, &daemon->idle_limit) < 0) {
            exit_with_usage_error("--exit-idle takes a duration such as 10m, not", optarg);
        }
    }
    if (optind < count)
        exit_with_usage_error("it takes only options, not", arguments[optind]);
}

/* The lock is held until the process ends, however that happens. */
static int lock(const char *place, const char *suffix, const char *option, struct failure *failure)
{
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s%s", place, suffix);
    int file = open(buffer_string(&path), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (file < 0)
        return FAIL(failure, -errno, "cannot create %s: %m; choose another %s", path.data, option);
    if (flock(file, LOCK_EX | LOCK_NB) < 0)
        return FAIL(failure, -errno, "another profd is using %s; stop it, or choose another %s",
                    place, option);
    return 0;
}

static int prepare_folder(const char *folder, bool is_default, struct failure *failure)
{
    int result = location_make_folder(folder, failure);
    return result == 0 && is_default ? location_check_private(folder, failure) : result;
}

static int claim_socket(const char *path, bool is_default, struct failure *failure)
{
    struct sockaddr_un address;
    if (location_socket_address(path, &address) < 0)
        return FAIL(failure, -ENAMETOOLONG,
                    "the socket's path has %zu bytes and may have %zu; choose a shorter --socket",
                    strlen(path), sizeof address.sun_path - 1);
    AUTO_FREE char *copy = strdup(path);
    int result = prepare_folder(copy ? dirname(copy) : ".", is_default, failure);
    if (result < 0)
        return result;
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return FAIL(failure, -EEXIST, "%s exists and is not a socket; choose another --socket",
                    path);
    return lock(path, ".lock", "--socket", failure);
}

static int listen_on(const char *path, struct failure *failure)
{
    struct sockaddr_un address;
    location_socket_address(path, &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener >= 0 && connect(listener, (struct sockaddr *)&address, sizeof address) == 0)
        return FAIL(failure, -EADDRINUSE,
                    "another program is listening on %s; choose another --socket", path);
    unlink(path);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, BACKLOG) < 0)
        return FAIL(failure, -errno, "cannot listen on %s: %m", path);
    return listener;
}

static void prepare_process(void)
{
    umask(077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);

    /* Each client takes three descriptors. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
#ifdef M_MMAP_THRESHOLD
    /* Batches come and go all the time; returning each to the kernel would cost page faults. */
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
#endif
}

static int serve(struct daemon *daemon, struct failure *failure)
{
    AUTO_BUFFER own_socket = {0};
    AUTO_BUFFER own_folder = {0};
    location_user_socket(&own_socket);
    location_user_folder(&own_folder);
    const char *socket =
        daemon->socket_path ? daemon->socket_path : environment_value("PROFD_SOCKET");
    daemon->socket_path = socket ? socket : buffer_string(&own_socket);
    const char *folder = daemon->folder ? daemon->folder : buffer_string(&own_folder);

    int result = claim_socket(daemon->socket_path, !socket, failure);
    if (result == 0)
        result =
            prepare_folder(folder, !daemon->folder && !environment_value("PROFD_DIR"), failure);
    if (result == 0)
        result = lock(folder, SESSION_FOLDER_LOCK, "--dir", failure);
    if (result < 0)
        return result;
    AUTO_FREE char *real_folder = realpath(folder, NULL);
    if (!real_folder)
        return FAIL(failure, -errno, "cannot use the folder %s: %m", folder);
    daemon->folder = real_folder;
    if (location_is_on_network(real_folder))
        log_message("%s seems to be on a network file system, where a live session can be "
                    "damaged; a local --dir is safer",
                    real_folder);
    int listener = listen_on(daemon->socket_path, failure);
    return listener < 0 ? listener : daemon_run(daemon, listener, failure);
}

int main(int count, char **arguments)
{
    static struct daemon daemon;
    parse_arguments(&daemon, count, arguments);
    prepare_process();
    struct failure failure;
    if (serve(&daemon, &failure) == 0)
        return EXIT_SUCCESS;
    log_message("%s", failure.message);
    return EXIT_FAILURE;
}
