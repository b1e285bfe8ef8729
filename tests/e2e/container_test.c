/* Jobs in containers, which share nothing with the daemon but the socket's folder. */
#include "common/procfs.h"
#include "tests/support/faults.h"
#include "tests/support/serial_job.h"
#include "tests/support/trace.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

static const char enter_container[] =
    "mount --bind run mounted && mount -t tmpfs none run && mount -t tmpfs none sessions &&"
    "PROFD_SOCKET=$PWD/mounted/socket exec \"$@\"";

#define IN_CONTAINER(clock_seconds)                                                                \
    "unshare", "--pid", "--mount-proc", "--net", "--ipc", "--uts", "--time",                       \
        format("--monotonic=%d", clock_seconds), "--kill-child", "sh", "-c", enter_container, "sh"

static void enter(void)
{
    sandbox_enter();
    cr_assert(mkdir("run", 0700) == 0 && mkdir("mounted", 0700) == 0 &&
              mkdir("sessions", 0700) == 0);
    AUTO_FREE char *folder = getcwd(NULL, 0);
    setenv("PROFD_SOCKET", format("%s/run/socket", folder), 1);
}

TestSuite(container, .init = enter, .fini = sandbox_leave);

static void require_containers(void)
{
    if (run(WORDS(IN_CONTAINER(1), "true")).status != 0)
        SKIP_TEST("this user may not make the namespaces of a container");
}

static void start_daemon_in_own_pid_namespace(void)
{
    int own = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    cr_assert(own >= 0 && unshare(CLONE_NEWPID) == 0);
    daemon_start_through(WORDS("unshare", "--mount-proc"));
    cr_assert_eq(setns(own, CLONE_NEWPID), 0);
    close(own);
}

static uint64_t start_tick_inside(struct process *container)
{
    puppet_do(container, "await 0");
    const char *children =
        read_file(format("/proc/%d/task/%d/children", container->pid, container->pid), NULL);
    struct process_status status;
    cr_assert_eq(procfs_process_status((pid_t)strtol(children, NULL, 10), &status), 0);
    return status.start_tick;
}

/* Ranks that are launched together have one pid, one command and often one start tick. A job
 * connects only at its first event, so those that are turned down leave no trace. */
static bool start_twins(struct process twins[2])
{
    twins[0] = process_start(WORDS(IN_CONTAINER(5000), PROGRAM("serial_job"), "2"));
    twins[1] = process_start(WORDS(IN_CONTAINER(90000), PROGRAM("serial_job"), "2"));
    if (start_tick_inside(&twins[0]) == start_tick_inside(&twins[1]))
        return true;
    puppet_finish(&twins[0]);
    puppet_finish(&twins[1]);
    return false;
}

/* They take turns, so their clocks' offsets would show in the order. One ends abruptly. */
static void record_twins(void)
{
    profctl("start", "s");
    struct process twins[2];
    wait_until(start_twins(twins));
    for (int turn = 0; turn < 4; turn++)
        puppet_do(&twins[turn % 2], "emit 500");
    fputs("_exit 1\n", twins[0].input);
    process_finish(&twins[0]);
    wait_until(query_int("SELECT count(end_ts) FROM processes") == 1);
    puppet_do(&twins[1], "emit 500");
    puppet_finish(&twins[1]);
    wait_until(query_int("SELECT count(*) - count(end_ts) FROM processes") == 0);
    profctl("stop");
}

static void check_twins(void)
{
    assert_query("SELECT own_pid, end_reason FROM processes ORDER BY start_ts", "1,abrupt 1,exit");
    assert_all_stored(ANY_PROCESS, 5000);
    assert_query("SELECT count(*) FROM losses", "0");
    assert_query("SELECT count(DISTINCT thread_id), sum(open) FROM spans", "4,4");
    assert_query("SELECT process_id, (args ->> 'serial') / 1000 AS turn FROM spans"
                 " WHERE name = 'work' GROUP BY 1, 2 ORDER BY min(ts)",
                 "1,0 2,0 1,1 2,1 2,2");
    json_t *trace = trace_export_all();
    cr_assert_eq(trace_count(trace, "X", "work"), 5000);
    cr_assert_str_neq(json_text_at(trace_find(trace, "X", "thread", 0), "pid"),
                      json_text_at(trace_find(trace, "X", "thread", 3), "pid"));
}

Test(container, equal_pids_and_other_clocks_are_told_apart)
{
    require_containers();
    daemon_start();
    record_twins();
    check_twins();
    assert_query("SELECT count(DISTINCT pid), min(pid) > 1 FROM processes", "2,1");
}

Test(container, so_they_are_by_a_daemon_that_cannot_see_their_pids)
{
    require_containers();
    start_daemon_in_own_pid_namespace();
    record_twins();
    check_twins();
    assert_query("SELECT DISTINCT pid FROM processes", "0");
}

Test(container, a_job_finds_a_restarted_daemon_through_the_mounted_folder)
{
    require_containers();
    start_daemon_in_own_pid_namespace();
    profctl("start", "s");
    struct process job = process_start(WORDS(IN_CONTAINER(5000), PROGRAM("serial_job"), "2"));
    puppet_do(&job, "emit 500");
    serial_job_settle(&job);
    daemon_kill();
    int64_t emitted = puppet_do(&job, "emit 500");
    start_daemon_in_own_pid_namespace();
    serial_job_settle(&job);
    puppet_finish(&job);
    profctl("stop");
    assert_all_stored(ANY_PROCESS, emitted);
    assert_query("SELECT end_reason, reason FROM processes, losses", "exit,daemon_down");
}
