/* The daemon is killed, stopped, held up by its disk or short of descriptors, under load. */
#include "tests/support/faults.h"
#include "tests/support/raw_client.h"
#include "tests/support/serial_job.h"

#include <dirent.h>
#include <errno.h>
#include <sys/resource.h>

FOLDER_SUITE(fault_daemon);

enum {
    RESTARTS = 20,
    LONG_SERIAL = 2000, /* digits */
    JOB_MEMORY_KIB = (2 + 32) * 1024,
    DAEMON_MEMORY_KIB = 64 * 1024,
};

/* ---- Killed ---- */

/* By turns: while the jobs send again, while it commits, and while it holds uncommitted events. */
static void kill_daemon_at_work(struct process *jobs, size_t count, int round)
{
    for (size_t index = 0; index < count; index++)
        puppet_do(&jobs[index], round % 3 == 0 ? "flush 0" : "flush 60000");
    puppet_do(&jobs[0], format("await %d", 1 + round * 5));
    for (size_t index = 0; index < count && round % 3 == 1; index++)
        puppet_do(&jobs[index], "flush 0");
    daemon_kill();
}

Test(fault_daemon, twenty_kills_under_load_lose_nothing_and_store_nothing_twice, SLOW)
{
    /* So that a sender that gets no processor for a while does not count as a loss. */
    setenv("PROFD_RING_SIZE", "16M", 1);
    daemon_start();
    profctl("start", "s");
    struct process jobs[] = {serial_job_start(2, 0), serial_job_start(2, 0)};
    for (size_t index = 0; index < COUNT_OF(jobs); index++)
        puppet_do(&jobs[index], "run 10");
    for (int round = 0; round < RESTARTS; round++) {
        kill_daemon_at_work(jobs, COUNT_OF(jobs), round);
        daemon_start();
        assert_query_in("sessions/s.db", "PRAGMA integrity_check", "ok");
    }
    int64_t emitted = 0;
    for (size_t index = 0; index < COUNT_OF(jobs); index++) {
        emitted += puppet_do(&jobs[index], "halt");
        serial_job_settle(&jobs[index]);
        puppet_finish(&jobs[index]);
    }
    profctl("stop");
    assert_all_stored(ANY_PROCESS, emitted);
    assert_query("SELECT reason, count(*) FROM losses GROUP BY 1",
                 format("daemon_down,%d", RESTARTS));
    assert_query("SELECT count(*), count(DISTINCT process_id) FROM spans WHERE name = 'thread'",
                 "4,2");
}

Test(fault_daemon, an_absence_that_outlasts_the_queue_is_counted_exactly)
{
    setenv("PROFD_QUEUE_SIZE", "8M", 1);
    daemon_start();
    profctl("start", "s");
    struct process job = serial_job_start(2, LONG_SERIAL);
    puppet_do(&job, "emit 10");
    for (int round = 0; round < 3; round++) {
        serial_job_settle(&job);
        daemon_kill();
        puppet_do(&job, "emit 4000");
        daemon_start();
        puppet_do(&job, "flush 0");
        daemon_kill();
        daemon_start();
    }
    serial_job_settle(&job);
    int64_t emitted = puppet_do(&job, "emit 10");
    puppet_finish(&job);
    profctl("stop");
    cr_assert_gt(assert_accounted_for(ANY_PROCESS, emitted), 0);
    assert_query(format("SELECT count(*) FROM spans"
                        " WHERE CAST(args ->> 'serial' AS INTEGER) >= %" PRId64,
                        emitted - 20),
                 "20");
}

/* ---- Held up ---- */

static struct process start_recorded_job(int digits)
{
    profctl("start", "s");
    struct process job = serial_job_start(2, digits);
    puppet_do(&job, "emit 10");
    serial_job_settle(&job);
    return job;
}

/* That it answers at all shows that it did not wait for the daemon. */
static void emit_100_megabytes(struct process *job)
{
    puppet_do(job, "emit 25000");
    int64_t peak = peak_kib_of(job->pid);
    cr_assert(IS_SANITIZED || peak < JOB_MEMORY_KIB, "the job took %" PRId64 " KiB", peak);
}

static void check_recovery(struct process *job)
{
    serial_job_settle(job);
    int64_t peak = peak_kib_of(daemon_process.pid);
    cr_assert(IS_SANITIZED || peak < DAEMON_MEMORY_KIB, "the daemon took %" PRId64 " KiB", peak);
    int64_t emitted = puppet_do(job, "emit 10");
    puppet_finish(job);
    assert_contains(profctl("stop").errors, "missing (ring_full)");
    cr_assert_gt(assert_accounted_for(ANY_PROCESS, emitted), 0);
}

Test(fault_daemon, a_stopped_one_costs_the_job_neither_time_nor_memory)
{
    daemon_start();
    struct process job = start_recorded_job(LONG_SERIAL);
    process_freeze(&daemon_process);
    emit_100_megabytes(&job);
    kill(daemon_process.pid, SIGCONT);
    check_recovery(&job);
}

Test(fault_daemon, a_stalled_disk_holds_up_neither_the_job_nor_status)
{
    struct faults *faults = daemon_start_with_shim();
    struct process job = start_recorded_job(LONG_SERIAL);
    faults->first_stalled_write = faults->writes + 1;
    puppet_do(&job, "emit 10");
    puppet_do(&job, "flush 0");
    wait_until(faults->writes >= faults->first_stalled_write);
    emit_100_megabytes(&job);
    assert_contains(profctl("status").output, "recording");
    faults->first_stalled_write = 0;
    check_recovery(&job);
}

static int64_t number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    REQUIRE(found);
    return strtoll(found + strlen(label), NULL, 10);
}

static int64_t queued_bytes(void)
{
    return number_after(profctl("status", "--format", "prometheus").output,
                        "\nprofd_queued_bytes ");
}

Test(fault_daemon, jobs_that_end_while_it_is_behind_add_nothing_to_its_queue)
{
    struct faults *faults = daemon_start_with_shim();
    setenv("PROFD_BLOCK", "1", 1);
    /* Another job's processes would still be read. */
    setenv("PROFD_JOB", "flood", 1);
    struct process flood = start_recorded_job(LONG_SERIAL);
    struct process jobs[2];
    for (size_t index = 0; index < COUNT_OF(jobs); index++) {
        jobs[index] = serial_job_start(2, LONG_SERIAL);
        serial_job_settle(&jobs[index]);
    }
    faults->first_stalled_write = faults->writes + 1;
    puppet_do(&flood, "emit 10");
    puppet_do(&flood, "flush 0");
    wait_until(faults->writes >= faults->first_stalled_write);
    int64_t emitted = puppet_do(&flood, "emit 3000");
    wait_until(queued_bytes() > (int64_t)(8 * MIB));

    int64_t before = queued_bytes();
    for (size_t index = 0; index < COUNT_OF(jobs); index++) {
        emitted += puppet_do(&jobs[index], "emit 500");
        puppet_finish(&jobs[index]);
    }
    int64_t after = queued_bytes();
    faults->first_stalled_write = 0;
    cr_assert_eq(after, before);
    puppet_finish(&flood);
    profctl("stop");
    assert_all_stored(ANY_PROCESS, emitted);
}

Test(fault_daemon, a_flush_that_waits_long_seldom_wakes)
{
    daemon_start();
    struct process job = start_recorded_job(0);
    process_freeze(&daemon_process);
    const char *status = format("/proc/%d/status", job.pid);
    const char *label = "\nvoluntary_ctxt_switches:";
    int64_t before = number_after(read_file(status, NULL), label);
    int64_t result = puppet_do(&job, "flush 1000");
    kill(daemon_process.pid, SIGCONT);
    cr_assert_eq(result, -ETIMEDOUT);
    cr_assert_lt(number_after(read_file(status, NULL), label) - before, 200);
    serial_job_settle(&job);
    puppet_finish(&job);
}

/* ---- Short of descriptors ---- */

static struct rlimit leave_descriptors(rlim_t spare)
{
    rlim_t used = 0;
    DIR *folder = opendir(format("/proc/%d/fd", daemon_process.pid));
    REQUIRE(folder);
    for (struct dirent *entry; (entry = readdir(folder));)
        used += entry->d_name[0] != '.';
    closedir(folder);
    struct rlimit usual;
    cr_assert_eq(prlimit(daemon_process.pid, RLIMIT_NOFILE, NULL, &usual), 0);
    struct rlimit lowered = {used + spare, usual.rlim_max};
    cr_assert_eq(prlimit(daemon_process.pid, RLIMIT_NOFILE, &lowered, NULL), 0);
    return usual;
}

Test(fault_daemon, without_descriptors_it_serves_whom_it_has_and_the_rest_later)
{
    daemon_start();
    struct process early = start_recorded_job(0);
    leave_descriptors(16);
    int idlers[20];
    for (size_t index = 0; index < COUNT_OF(idlers); index++)
        idlers[index] = connect_to_daemon();
    wait_until(strstr(daemon_log(), "Too many open files"));

    int64_t emitted = puppet_do(&early, "emit 1000");
    cr_assert_eq(puppet_do(&early, "flush 60000"), 0);
    struct process late = serial_job_start(2, 0);
    emitted += puppet_do(&late, "emit 1000");
    puppet_finish(&late);

    for (size_t index = 0; index < COUNT_OF(idlers); index++)
        close(idlers[index]);
    puppet_finish(&early);
    profctl("stop");
    assert_all_stored(ANY_PROCESS, emitted);
    assert_query("SELECT count(*) FROM losses", "0");
    cr_assert_lt(count_occurrences(daemon_log(), "Too many open files"), 20);
}

Test(fault_daemon, a_job_that_gets_the_last_descriptor_is_recorded_whole)
{
    daemon_start();
    struct process early = start_recorded_job(0);
    struct rlimit usual = leave_descriptors(1);
    struct process last = serial_job_start(2, 0);
    puppet_do(&last, "emit 1000");
    serial_job_settle(&last);
    int64_t emitted = puppet_do(&last, "emit 1000") + puppet_do(&early, "emit 10");
    puppet_finish(&last);
    cr_assert_eq(prlimit(daemon_process.pid, RLIMIT_NOFILE, &usual, NULL), 0);
    puppet_finish(&early);
    profctl("stop");
    assert_all_stored(ANY_PROCESS, emitted);
    assert_query("SELECT end_reason, (SELECT count(*) FROM losses) FROM processes",
                 "exit,0 exit,0");
}
