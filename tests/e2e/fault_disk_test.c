/* The daemon's disk fills, or one of its writes or allocations fails. */
#include "tests/support/faults.h"
#include "tests/support/serial_job.h"
#include "tests/support/trace.h"

TestSuite(fault_disk, .init = sandbox_enter, .fini = small_disk_leave);

/* Empty if there is none. */
static const char *error_in_status(void)
{
    json_t *sessions = json_parse(profctl("status", "--format", "json").output);
    const char *error = json_string_value(json_at(sessions, "0.error"));
    return error ? error : "";
}

static bool emits_into_an_error(struct process *job)
{
    puppet_do(job, "emit 2000");
    puppet_do(job, "flush 60000");
    return error_in_status()[0] != '\0';
}

/* Ends the job and the session. What it emits now must all be stored. Returns the number lost. */
static int64_t check_recording_resumes(struct process *job)
{
    serial_job_settle(job);
    wait_until(error_in_status()[0] == '\0');
    int64_t emitted = puppet_do(job, "emit 100");
    puppet_finish(job);
    profctl("stop");
    assert_query(format("SELECT sum(serial < 200), sum(serial >= %" PRId64 ")"
                        " FROM (SELECT args ->> 'serial' AS serial FROM spans)",
                        emitted - 200),
                 "200,200");
    assert_query("SELECT count(*) FROM spans WHERE name = 'thread'", "2");
    assert_query("SELECT count(*) FROM losses WHERE reason NOT IN ('write_failed', 'no_space')",
                 "0");
    return assert_accounted_for(ANY_PROCESS, emitted);
}

Test(fault_disk, a_full_disk_is_named_its_loss_counted_and_recording_resumes)
{
    small_disk_mount("sessions", 32 * MIB);
    daemon_start();
    struct process job = serial_job_start_recorded();
    small_disk_fill();
    wait_until(emits_into_an_error(&job));
    const char *error = error_in_status();
    cr_assert(strstr(error, "full") || strstr(error, "space"), "%s", error);
    for (int round = 0; round < 3; round++)
        emits_into_an_error(&job);
    assert_query("SELECT count(*) FROM spans WHERE args ->> 'serial' < 200", "200");
    small_disk_free();
    cr_assert_gt(check_recording_resumes(&job), 0);
    daemon_stop();
}

Test(fault_disk, a_session_that_cannot_be_created_leaves_nothing_behind)
{
    small_disk_mount("sessions", 32 * MIB);
    daemon_start();
    small_disk_fill();
    cr_assert_eq(run(PROFCTL("start", "s")).status, 1);
    cr_assert_null(strstr(run_ok(WORDS("ls", "sessions")).output, "s.db"));
    small_disk_free();
    struct process job = serial_job_start_recorded();
    cr_assert_eq(check_recording_resumes(&job), 0);
    daemon_stop();
}

/* Fails the first call of a batch's way through the daemon, then the second, and so on, until a
 * batch gets through before its fault is due. tests/unit/writer_fault_test.c covers the rest. */
static void fail_each_in_turn(struct process *job, atomic_llong *calls, atomic_llong *failing)
{
    int nth = 0;
    do {
        *failing = *calls + ++nth;
        puppet_do(job, "emit 50");
        serial_job_settle(job);
    } while (*calls >= *failing);
    *failing = 0;
    cr_assert_gt(nth, 2);
}

Test(fault_disk, the_daemon_outlives_the_failure_of_any_write_for_a_batch)
{
    struct faults *faults = daemon_start_with_shim();
    struct process job = serial_job_start_recorded();
    fail_each_in_turn(&job, &faults->writes, &faults->failing_write);
    cr_assert_gt(check_recording_resumes(&job), 0);
}

Test(fault_disk, the_daemon_outlives_the_failure_of_any_allocation_for_a_batch)
{
    if (IS_SANITIZED)
        SKIP_TEST("a sanitizer's malloc cannot be replaced");
    struct faults *faults = daemon_start_with_shim();
    struct process job = serial_job_start_recorded();
    fail_each_in_turn(&job, &faults->allocations, &faults->failing_allocation);
    cr_assert_gt(check_recording_resumes(&job), 0);
}
