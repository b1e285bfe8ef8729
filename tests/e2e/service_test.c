/* The daemon under a service manager: its configuration, its socket and what it reports. */
#include "common/locations.h"
#include "tests/support/service.h"

#include <sys/socket.h>
#include <sys/wait.h>

FOLDER_SUITE(service);

#define BAD_CONFIG "[recent]\nenabled = no\nkeep = soon\n"

Test(service, sighup_applies_changes)
{
    daemon_start();
    assert_text(column_of(profctl_json("status"), "name"), "");
    assert_fails(1, "set enabled = yes", "start", "recent");
    service_reconfigure(RECENT_CONFIG "[recent]\nmax_size = 64M\n");
    wait_until(strcmp(column_of(profctl_json("status"), "max_size"), "67108864") == 0);
    service_reconfigure(RECENT_CONFIG "[recent]\nmax_size = 32M\n");
    wait_until(strcmp(column_of(profctl_json("status"), "max_size"), "33554432") == 0);
    service_reconfigure(QUIET_CONFIG);
    wait_until(json_array_size(profctl_json("status")) == 0);
    assert_text(column_of(profctl_json("list"), "state"), "stopped");
    assert_text(profctl("status").errors, "");
}

Test(service, a_bad_file_is_named_with_its_line_and_changes_nothing)
{
    daemon_start_service(RECENT_CONFIG);
    service_reconfigure(BAD_CONFIG);
    assert_contains(daemon_log(), "profd.conf:3: ");
    assert_contains(profctl("status").errors, "profd.conf:3: ");
    assert_contains(profctl("status", "--format", "prometheus").output, "config_refused 1\n");
    struct process job = trainee_start("j");
    trainee_do(&job, "error oops");
    trigger_await("error", "j");
    service_reconfigure(RECENT_CONFIG);
    assert_text(profctl("status").errors, "");
}

Test(service, a_file_that_has_vanished_changes_nothing)
{
    daemon_start();
    profctl("status");
    unlink("profd.conf");
    kill(daemon_process.pid, SIGHUP);
    wait_until(strstr(profctl("status").errors, "profd.conf: cannot read it"));
    assert_text(column_of(profctl_json("status"), "name"), "");
}

Test(service, check_config_only_checks)
{
    const char *profd = built("bin/profd");
    run_ok(WORDS(profd, "--check-config", "--config", in_source("systemd/profd.conf")));
    cr_assert_eq(run(WORDS(profd, "--check-config", "--config", "absent.conf")).status, 1);
    unsetenv("XDG_CONFIG_HOME");
    run_ok(WORDS(profd, "--check-config"));
    config_write(BAD_CONFIG);
    run_ok(WORDS("install", "-D", "profd.conf", ".config/profd/profd.conf"));
    for (size_t index = 0; index < 2; index++) {
        struct outcome outcome = run(WORDS(profd, index ? "--service" : "--check-config"));
        cr_assert_eq(outcome.status, 1);
        assert_contains(outcome.errors, ".config/profd/profd.conf:3: ");
    }
    cr_assert_eq(count_files("*"), 1);
}

/* The daemon starts at the first connection, but no sooner than the test writes it a line. */
static void activate(void)
{
    config_write(RECENT_CONFIG);
    daemon_process = process_start(WORDS(
        "systemd-socket-activate", "-l", getenv("PROFD_SOCKET"), "-E", "TSAN_OPTIONS", "/bin/sh",
        "-c", "read go; exec \"$0\" --dir sessions --config profd.conf", built("bin/profd")));
    wait_until(strstr(daemon_log(), "Listening on"));
}

static void let_the_daemon_start(void)
{
    fputs("go\n", daemon_process.input);
    fflush(daemon_process.input);
}

Test(service, socket_activation_starts_it_and_the_socket_stays)
{
    activate();
    let_the_daemon_start();
    struct process job = trainee_start("j");
    assert_query_in("recent", "SELECT name, pid FROM spans", format("hello,%d", job.pid));
    daemon_stop();
    cr_assert_eq(count_files("socket*"), 1);
}

Test(service, jobs_that_came_and_went_before_the_daemon_are_recorded)
{
    activate();
    struct process job = puppet_start();
    puppet_do(&job, "span early; burst 100");
    puppet_finish(&job);
    job = puppet_start();
    puppet_do(&job, "begin killed; flush 200");
    trainee_kill(&job, SIGKILL);
    let_the_daemon_start();
    assert_query_in("recent", "SELECT name, count(*), sum(open) FROM spans GROUP BY 1",
                    "early,1,0 inner,100,0 killed,1,1 outer,100,0");
    assert_query_in("recent", "SELECT end_reason FROM processes ORDER BY 1", "abrupt exit");
}

static const char *next_notice(int manager)
{
    char notice[256];
    ssize_t size = recv(manager, notice, sizeof notice, 0);
    cr_assert_gt(size, 0);
    return format("%.*s", (int)size, notice);
}

static const char *next_change(int manager)
{
    const char *notice = NULL;
    wait_until(strcmp(notice = next_notice(manager), "WATCHDOG=1") != 0);
    return notice;
}

Test(service, it_tells_the_manager_of_each_change_and_that_it_lives)
{
    struct sockaddr_un address;
    setenv("NOTIFY_SOCKET", format("%s/notify", getenv("HOME")), 1);
    setenv("WATCHDOG_USEC", "600000", 1);
    unsetenv("WATCHDOG_PID");
    location_socket_address(getenv("NOTIFY_SOCKET"), &address);
    int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    cr_assert_eq(bind(manager, (struct sockaddr *)&address, sizeof address), 0);
    daemon_start_service(RECENT_CONFIG);
    assert_text(next_notice(manager), "READY=1");
    cr_assert_eq(count_files("sessions/recent.db"), 1);
    assert_text(next_notice(manager), "WATCHDOG=1");
    assert_text(next_notice(manager), "WATCHDOG=1");
    service_reconfigure(BAD_CONFIG);
    assert_contains(next_change(manager), "RELOADING=1\nMONOTONIC_USEC=");
    assert_contains(next_change(manager), "READY=1\nSTATUS=The configuration was refused");
    service_reconfigure(RECENT_CONFIG);
    assert_contains(next_change(manager), "RELOADING=1\nMONOTONIC_USEC=");
    assert_text(next_change(manager), "READY=1\nSTATUS=");
    kill(daemon_process.pid, SIGTERM);
    assert_text(next_change(manager), "STOPPING=1");
    close(manager);
    daemon_stop();
}

/* A copy starts libuv's workers, and any thread that does not block a signal may be given it. */
Test(service, more_signals_do_not_cut_a_stop_short_once_a_copy_was_made)
{
    daemon_start_service(RECENT_CONFIG);
    profctl("save", "recent", "--as", "copy");
    siginfo_t end = {0};
    while (waitid(P_PID, (id_t)daemon_process.pid, &end, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           end.si_pid == 0) {
        kill(daemon_process.pid, SIGTERM);
        sleep_for(50 * MICROSECOND);
    }
    assert_contains(daemon_stop(), "stopped");
}

Test(service, its_log_has_times_unless_it_goes_to_the_journal)
{
    static const char script[] = "JOURNAL_STREAM=$(stat -c %d:%i \"$1\") \"$0\" --check-config"
                                 " --config absent.conf 2>>journal; cat journal; : >journal";
    write_file("journal", "", 0);
    write_file("inherited", "", 0);
    const char *own = run_ok(WORDS("sh", "-c", script, built("bin/profd"), "journal")).output;
    assert_contains(own, "absent.conf");
    assert_lacks(own, " profd: ");
    assert_contains(run_ok(WORDS("sh", "-c", script, built("bin/profd"), "inherited")).output,
                    " profd: ");
}
