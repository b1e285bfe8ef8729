/* The folder's budget, and the floor of free space. */
#include "tests/support/faults.h"
#include "tests/support/serial_job.h"
#include "tests/support/status.h"

#include <fcntl.h>

TestSuite(rolling_disk, .init = sandbox_enter, .fini = small_disk_leave);

#define NO_SAMPLING "[sampling]\nperiod = 0\n"
#define NO_RECENT "[recent]\nenabled = no\n"

/* A reload makes the daemon look at its folder at once. */
static void reload_with(const char *config)
{
    size_t reloads = count_occurrences(daemon_log(), "reloaded");
    config_write(config);
    kill(daemon_process.pid, SIGHUP);
    wait_until(count_occurrences(daemon_log(), "reloaded") > reloads);
}

static void take_room(const char *path, int64_t size)
{
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    cr_assert_eq(posix_fallocate(file, 0, size), 0);
    close(file);
}

static bool emits_past(struct process *job, int64_t bytes)
{
    puppet_do(job, "emit 40000");
    serial_job_settle(job);
    return bytes_on_disk("recent") > bytes;
}

Test(rolling_disk, recent_shrinks_when_something_else_takes_the_disk_and_loses_nothing, SLOW)
{
    small_disk_mount("sessions", 16 * MIB);
    setenv("PROFD_BLOCK", "1", 1);
    daemon_start_service(NO_SAMPLING "[disk]\nmin_free = 8M\n");
    struct process job = serial_job_start(2, 0);
    wait_until(emits_past(&job, 2 * MIB + MIB / 2));
    take_room("sessions/other", 8 * MIB);
    wait_until(!emits_past(&job, MIB * 11 / 10));
    cr_assert_eq(status_number("recent", "max_size"), MIB);
    int64_t emitted = puppet_do(&job, "emit 100");
    puppet_finish(&job);
    profctl("stop", "recent");
    assert_query_in(
        "recent", "SELECT reason FROM losses WHERE reason NOT IN ('thinned', 'outline_only')", "");
    assert_query_in(
        "recent",
        "SELECT count(*) + (SELECT sum(events) FROM losses) FROM spans WHERE name = 'work'",
        format("%" PRId64, emitted));

    unlink("sessions/other");
    profctl("start", "recent");
    wait_until(status_number("recent", "max_size") > 4 * (int64_t)MIB);
}

static const char *triggered_files(void)
{
    return run(WORDS("sh", "-c", "cd sessions && ls -tr trigger-*.db")).output;
}

static void fire_trigger(size_t count)
{
    setenv("PROFD_JOB", format("job%zu", count), 1);
    struct process puppet = puppet_start();
    puppet_do(&puppet, "error failed; flush 60000");
    puppet_finish(&puppet);
    wait_until(count_occurrences(triggered_files(), "\n") == count);
}

Test(rolling_disk, triggered_sessions_go_oldest_first_and_a_user_s_session_never)
{
#define QUICK_TRIGGERS NO_SAMPLING "[triggers]\nafter = 1ms\n"
    daemon_start_service(QUICK_TRIGGERS "[disk]\nmin_free = 0\n");
    profctl("start", "mine");
    profctl("stop", "mine");
    for (size_t count = 1; count <= 3; count++)
        fire_trigger(count);
    profctl("stop", "recent");
    const char *all = triggered_files();
    const char *newer_two = strchr(all, '\n') + 1;

    /* One byte too many. */
    int64_t used = strtoll(
        run_ok(WORDS("sh", "-c", "find sessions -type f -exec cat {} + | wc -c")).output, NULL, 10);
    take_room("sessions/other", (int64_t)(8 * MIB) - used + 1);
    reload_with(QUICK_TRIGGERS "[disk]\nmin_free = 0\nmax_size = 8M\n");
    wait_until(strcmp(triggered_files(), all) != 0);
    cr_assert_str_eq(triggered_files(), newer_two);

    reload_with(QUICK_TRIGGERS "[disk]\nmin_free = 0\nmax_size = 1M\n");
    wait_until(triggered_files()[0] == '\0');
    assert_fails(1, "at its budget", "start", "another");
    assert_query_in("mine", "PRAGMA integrity_check", "ok");
    cr_assert_eq(access("sessions/other", F_OK), 0);
}

static bool has_error_after_a_flush(struct process *job)
{
    puppet_do(job, "flush 60000");
    return status_error("s")[0] != '\0';
}

static void check_loss_for_want_of_space(struct process *job)
{
    wait_until(has_error_after_a_flush(job));
    assert_contains(status_error("s"), "floor of free space");
    for (int round = 0; round < 3; round++) {
        puppet_do(job, "emit 500");
        cr_assert(has_error_after_a_flush(job));
    }
    unlink("sessions/other");
    reload_with(read_file("profd.conf", NULL));
    wait_until(!has_error_after_a_flush(job));
    int64_t emitted = puppet_do(job, "emit 100");
    puppet_finish(job);
    profctl("stop");
    assert_query("SELECT DISTINCT reason FROM losses", "no_space");
    cr_assert_eq(assert_accounted_for(ANY_PROCESS, emitted), 3000);
}

Test(rolling_disk, at_the_floor_a_user_s_session_counts_its_loss_and_then_resumes)
{
    small_disk_mount("sessions", 32 * MIB);
    daemon_start_service(NO_SAMPLING NO_RECENT "[disk]\nmin_free = 16M\n");
    struct process job = serial_job_start_recorded();
    take_room("sessions/other", 20 * MIB);
    check_loss_for_want_of_space(&job);
}

Test(rolling_disk, at_the_folder_s_budget_it_does_the_same)
{
#define SMALL_FOLDER NO_SAMPLING NO_RECENT "[disk]\nmin_free = 0\nmax_size = 4M\n"
    daemon_start_service(SMALL_FOLDER);
    struct process job = serial_job_start_recorded();
    take_room("sessions/other", 4 * MIB);
    reload_with(SMALL_FOLDER);
    check_loss_for_want_of_space(&job);
}

Test(rolling_disk, a_daemon_that_starts_on_a_full_disk_resumes_once_there_is_room)
{
    small_disk_mount("sessions", 32 * MIB);
    daemon_start();
    struct process job = serial_job_start_recorded();
    daemon_kill();
    small_disk_fill();
    daemon_start();
    puppet_do(&job, "emit 100");
    small_disk_free();
    wait_until(status_of("s") && status_error("s")[0] == '\0');
    serial_job_settle(&job);
    int64_t emitted = puppet_do(&job, "emit 100");
    puppet_finish(&job);
    profctl("stop");
    assert_query(
        format("SELECT count(*) FROM spans WHERE args ->> 'serial' >= %" PRId64, emitted - 200),
        "200");
    assert_query("SELECT count(*) FROM spans WHERE args ->> 'serial' < 200", "200");
    /* A daemon with no session tells its jobs not to record. */
    assert_query("SELECT count(*) = 600 OR EXISTS (SELECT 1 FROM losses WHERE reason ="
                 " 'not_connected') FROM spans WHERE name = 'work'",
                 "1");
    assert_query("PRAGMA integrity_check", "ok");
}
