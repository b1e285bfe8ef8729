/* When a limit of the daemon's loop is reached, the largest job pays, and the others carry on. */
#include "tests/support/raw_client.h"
#include "tests/support/serial_job.h"
#include "tests/support/service.h"

#include <endian.h>

FOLDER_SUITE(loop_shares);

Test(loop_shares, a_job_that_has_every_place_gives_one_up)
{
    config_write(RECENT_CONFIG);
    daemon_process = process_start(WORDS("prlimit", "--nofile=96", built("bin/profd"), "--dir",
                                         "sessions", "--config", "profd.conf"));
    wait_until(strstr(daemon_log(), "listening on"));
    struct process first = trainee_start("large");
    pid_t last = 0;
    for (int count = 1; count < 16; count++)
        last = trainee_start("large").pid;
    struct process extra = process_start(WORDS("env", "PROFD_JOB=large", PROGRAM("trainee")));
    cr_assert_neq(puppet_do(&extra, "flush 60000"), 0);
    struct process small = trainee_start("small");
    trainee_do(&first, "span still");
    assert_query_in(
        "recent",
        "SELECT pid, end_reason, reason FROM processes JOIN losses USING (process_id, pid)",
        format("%d,refused,not_salvaged", last));
    puppet_finish(&small);
}

Test(loop_shares, a_flood_of_partial_frames_leaves_an_older_small_one_alone)
{
    daemon_start_service(RECENT_CONFIG);
    int slow = say_hello(1, 1);
    await(slow, PROFD__FROM_DAEMON__MESSAGE_CONTROL);
    /* A Flushed, but for its last byte. */
    cr_assert_eq(write(slow, "\2\0\0\0\32", 5), 5);
    static uint32_t half[MAX_FRAME_SIZE / 8];
    half[0] = htole32(MAX_FRAME_SIZE);
    for (int round = 0; round < 20; round++)
        cr_assert_gt(write(connect_to_daemon(), half, sizeof half), 0);
    wait_until(strstr(daemon_log(), "unfinished frames are over their budget"));
    cr_assert_eq(write(slow, "", 1), 1);
    send_batch(slow, 1, 0);
    cr_assert_eq(await(slow, PROFD__FROM_DAEMON__MESSAGE_ACK)->ack->sequence, 1);
}

static int64_t queued_bytes(void)
{
    const char *label = "\nprofd_queued_bytes ";
    const char *found = strstr(profctl("status", "--format", "prometheus").output, label);
    REQUIRE(found);
    return strtoll(found + strlen(label), NULL, 10);
}

Test(loop_shares, a_quiet_job_is_still_read_while_a_flood_is_held_back)
{
    struct faults *faults = daemon_start_with_shim();
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "s");
    struct process quiet = trainee_start("quiet");
    struct process flood = serial_job_start(2, 2000);
    serial_job_settle(&flood);
    faults->first_stalled_write = faults->writes + 1;
    puppet_do(&quiet, "span first; flush 0");
    wait_until(faults->writes >= faults->first_stalled_write);
    puppet_do(&flood, "emit 3000");
    wait_until(queued_bytes() > (int64_t)(8 * MIB));
    int64_t before = queued_bytes();
    puppet_do(&quiet, "noise 1000; flush 0");
    int64_t after = queued_bytes();
    for (int64_t deadline = monotonic_now() + 10 * SECOND;
         after == before && monotonic_now() < deadline;)
        after = queued_bytes();
    faults->first_stalled_write = 0;
    cr_assert(after > before && after < before + (int64_t)MIB, "from %" PRId64 " to %" PRId64,
              before, after);
}

static int64_t stored_names(void)
{
    const char *count = "SELECT max(name_id) FROM names";
    return strtoll(run_ok(WORDS("sqlite3", "-readonly", "sessions/recent.db", count)).output, NULL,
                   10);
}

static void check_passing_new_names(bool has_flood_ended)
{
    daemon_start_service(RECENT_CONFIG);
    setenv("PROFD_BLOCK", "1", 1);
    struct process quiet = trainee_start("quiet");
    struct process flood = trainee_start("flood");
    puppet_do(&flood, "names 400000");
    if (has_flood_ended)
        trainee_kill(&flood, SIGTERM);
    int64_t before = stored_names();
    trainee_do(&quiet, "span alive");
    cr_assert_lt(stored_names() - before, (400000 - before) * 3 / 4);
    daemon_kill();
}

Test(loop_shares, a_quiet_job_does_not_wait_for_anothers_new_names)
{
    check_passing_new_names(false);
}

Test(loop_shares, a_quiet_job_does_not_wait_while_those_are_salvaged)
{
    check_passing_new_names(true);
}

Test(loop_shares, one_jobs_errors_do_not_use_up_the_firings_of_another, SLOW)
{
    daemon_start_service(
        "[disk]\nmin_free = 0\n[triggers]\nafter = 1h\ncooldown = 0\nmax_per_hour = 0\n");
    struct process noisy = trainee_start("noisy");
    puppet_do(&noisy, "errors 4200");
    wait_until(strstr(profctl("status", "--format", "prometheus").output, "held_back_total 104\n"));
    struct process other = trainee_start("other");
    trainee_do(&other, "error oops");
    /* The oldest of the noisy job is saved early, to make room. */
    trigger_await("error", "noisy");
    assert_contains(profctl("status", "--format", "prometheus").output, "held_back_total 104\n");
    daemon_kill();
}
