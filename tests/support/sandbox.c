#include "tests/support/sandbox.h"

#include <ftw.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

enum {
    TEST_TIMEOUT_SECONDS = 600
};

struct process daemon_process;
static char folder[] = "/tmp/profd-test-XXXXXX";

static void forget_launcher_variables(void)
{
    static const char *const prefixes[] = {"PROFD_",         "SLURM_", "OMPI_",       "PMI",
                                           "TORCHELASTIC_",  "RANK=",  "LOCAL_RANK=", "WORLD_SIZE=",
                                           "NVTX_INJECTION", "CUDA_",  "LD_PRELOAD=", "OMP_"};
    for (size_t index = 0; environ[index];) {
        const char *variable = environ[index];
        bool is_unwanted = false;
        for (size_t prefix = 0; prefix < COUNT_OF(prefixes); prefix++)
            is_unwanted |= starts_with(variable, prefixes[prefix]);
        if (is_unwanted && !starts_with(variable, "PROFD_TEST_"))
            unsetenv(format("%.*s", (int)strcspn(variable, "="), variable));
        else
            index++;
    }
}

void sandbox_enter(void)
{
    alarm(TEST_TIMEOUT_SECONDS);
    signal(SIGPIPE, SIG_IGN);
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
    forget_launcher_variables();
    setenv("PROFD_SOCKET", format("%s/socket", folder), 1);
    setenv("XDG_RUNTIME_DIR", folder, 1);
    setenv("XDG_STATE_HOME", format("%s/state", folder), 1);
    setenv("HOME", folder, 1);
    setenv("TZ", "UTC", 1);
}

void sandbox_enter_with_daemon(void)
{
    sandbox_enter();
    daemon_start();
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

void sandbox_leave(void)
{
    /* Criterion does not fail a test for an assertion in its teardown, but does for a crash. */
    if (daemon_process.pid != 0) {
        kill(daemon_process.pid, SIGCONT);
        kill(daemon_process.pid, SIGTERM);
        struct outcome outcome = process_finish(&daemon_process);
        if (outcome.status != 0) {
            fprintf(stderr, "the daemon exited with %d: %s\n", outcome.status, outcome.errors);
            abort();
        }
    }
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static bool is_listening(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_up = connect(probe, (struct sockaddr *)&address, sizeof address) == 0;
    /* Once the daemon has hung up, its loop is running. */
    if (is_up && shutdown(probe, SHUT_WR) == 0)
        poll(&(struct pollfd){probe, POLLIN}, 1, 5000);
    close(probe);
    return is_up;
}

void daemon_start(void)
{
    daemon_start_service(QUIET_CONFIG);
}

void config_write(const char *config)
{
    write_file("profd.conf", config, strlen(config));
}

void daemon_start_service(const char *config)
{
    config_write(config);
    daemon_process =
        process_start(WORDS(built("bin/profd"), "--dir", "sessions", "--config", "profd.conf"));
    wait_until(is_listening(getenv("PROFD_SOCKET")));
}

const char *daemon_stop(void)
{
    kill(daemon_process.pid, SIGTERM);
    struct outcome outcome = process_finish(&daemon_process);
    cr_assert_eq(outcome.status, 0, "%s", outcome.errors);
    return outcome.errors;
}

void daemon_kill(void)
{
    kill(daemon_process.pid, SIGKILL);
    process_finish(&daemon_process);
}

const char *csv_rows(const char *csv)
{
    char *rows = strchr(format("%s", csv), '\n');
    for (char *empty = rows; (empty = strstr(empty, "\n\"\"\n"));)
        memmove(empty + 1, empty + 3, strlen(empty + 3) + 1);
    for (char *newline = ++rows; (newline = strchr(newline, '\n'));)
        *newline = newline[1] ? ' ' : '\0';
    return rows;
}

const char *query_in(const char *session, const char *sql)
{
    return csv_rows(profctl("query", "-s", session, "--format", "csv", sql).output);
}

int64_t query_int(const char *sql)
{
    char *end = NULL;
    const char *rows = query_in("s", sql);
    int64_t value = strtoll(rows, &end, 10);
    cr_assert(end > rows && *end == '\0', "%s gave '%s', not one integer", sql, rows);
    return value;
}

struct process puppet_start(void)
{
    return process_start(WORDS(PROGRAM("puppet")));
}

int64_t puppet_do(struct process *puppet, const char *commands)
{
    fprintf(puppet->input, "%s\n", commands);
    fflush(puppet->input);
    return strtoll(process_read_line(puppet), NULL, 10);
}

void puppet_finish(struct process *puppet)
{
    struct outcome outcome = process_finish(puppet);
    cr_assert_eq(outcome.status, 0, "%s", outcome.errors);
    cr_assert_str_empty(outcome.errors, "%s", outcome.errors);
}
