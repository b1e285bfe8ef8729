/* A job dies while its threads emit: all that they had emitted is stored. */
#include "tests/support/serial_job.h"

#include <sys/resource.h>

DAEMON_SUITE(fault_death);

enum {
    THREADS = 4
};

/* The thread may have died anywhere in one more span, which it had not yet counted. */
static void check_thread(int index, int64_t finished)
{
    assert_query(format("SELECT sum(serial < %" PRId64
                        " AND NOT open), count(serial) - count(DISTINCT serial),"
                        " count(*) - %" PRId64 " IN (0, 1)"
                        " FROM (SELECT (args ->> 'serial') / %d AS serial, open FROM spans"
                        "  WHERE name = 'work' AND thread_id ="
                        "   (SELECT thread_id FROM spans WHERE args ->> 'serial' = %d))",
                        finished, finished, THREADS, index),
                 format("%" PRId64 ",0,1", finished));
}

static struct process start_busy_job(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setenv("PROFD_BLOCK", "1", 1);
    setenv("KEEP_COUNTS", "1", 1);
    profctl("start", "s");
    struct process job = serial_job_start(THREADS, 0);
    puppet_do(&job, "run 100");
    serial_job_settle(&job);
    return job;
}

static void end_job(struct process *job, const char *command, int status)
{
    puppet_do(job, "await 3000");
    fprintf(job->input, "%s\n", command);
    cr_assert_eq(process_finish(job).status, status);
}

static void check_nothing_is_lost(void)
{
    profctl("stop");
    const char *counts = read_file("finished", NULL);
    for (int index = 0; index < THREADS; index++) {
        int64_t finished = 0;
        memcpy(&finished, counts + index * sizeof finished, sizeof finished);
        cr_assert_geq(finished, 3000);
        check_thread(index, finished);
    }
    assert_query("SELECT count(*), sum(open) FROM spans WHERE name = 'thread'",
                 format("%d,%d", THREADS, THREADS));
    assert_query("SELECT end_reason, (SELECT count(*) FROM losses) FROM processes", "abrupt,0");
    assert_query("PRAGMA integrity_check", "ok");
}

Test(fault_death, sigkill_loses_nothing)
{
    struct process job = start_busy_job();
    end_job(&job, format("signal %d", SIGKILL), 128 + SIGKILL);
    check_nothing_is_lost();
}

Test(fault_death, sigsegv_loses_nothing)
{
    struct process job = start_busy_job();
    end_job(&job, format("signal %d", SIGSEGV), 128 + SIGSEGV);
    check_nothing_is_lost();
}

Test(fault_death, _exit_loses_nothing)
{
    struct process job = start_busy_job();
    end_job(&job, "_exit 3", 3);
    check_nothing_is_lost();
}

Test(fault_death, what_waited_in_the_socket_the_queue_and_the_rings_is_stored_once)
{
    struct process job = start_busy_job();
    process_freeze(&daemon_process);
    puppet_do(&job, "await 3000");
    cr_assert_neq(puppet_do(&job, "flush 0"), 0);
    end_job(&job, format("signal %d", SIGKILL), 128 + SIGKILL);
    kill(daemon_process.pid, SIGCONT);
    check_nothing_is_lost();
}
