/* The counters that the daemon takes of the host and of each process. */
#include "tests/support/service.h"

FOLDER_SUITE(samples);

#define SAMPLING(period) "[disk]\nmin_free = 0\n[sampling]\nperiod = " period "\n"

static int64_t number_in_recent(const char *sql)
{
    return strtoll(query_in("recent", sql), NULL, 10);
}

/* A pid of 0 is the host. -1 if there is no sample. */
static int64_t latest(pid_t pid, const char *name)
{
    return number_in_recent(format("SELECT ifnull((SELECT value FROM counters WHERE name = '%s'"
                                   " AND ifnull(pid, 0) = %d ORDER BY ts DESC LIMIT 1), -1)",
                                   name, pid));
}

static int64_t greatest(pid_t pid, const char *name)
{
    return number_in_recent(format("SELECT ifnull(max(value), -1) FROM counters"
                                   " WHERE name = '%s' AND ifnull(pid, 0) = %d",
                                   name, pid));
}

Test(samples, cpu_follows_what_a_process_burns)
{
    daemon_start_service(SAMPLING("200ms"));
    struct process idle = trainee_start("idle");
    struct process busy = trainee_start("busy");
    puppet_do(&busy, "burn");
    wait_until(greatest(busy.pid, "cpu %") >= 10 && greatest(0, "cpu %") > 0);
    wait_until(latest(idle.pid, "cpu %") == 0);
    cr_assert_leq(greatest(busy.pid, "cpu %"), 150);
    cr_assert_leq(greatest(0, "cpu %"), 150);
}

Test(samples, memory_and_threads_follow_a_process)
{
    daemon_start_service(SAMPLING("20ms"));
    struct process job = trainee_start("j");
    wait_until(latest(job.pid, "memory bytes") > 0);
    int64_t memory = latest(job.pid, "memory bytes");
    int64_t threads = latest(job.pid, "threads");
    puppet_do(&job, "touch 64; thread a; thread b; thread c");
    wait_until(latest(job.pid, "threads") == threads + 3);
    wait_until(latest(job.pid, "memory bytes") >= memory + 63 * (int64_t)MIB);
    cr_assert(IS_SANITIZED || latest(job.pid, "memory bytes") < memory + 80 * (int64_t)MIB);
    cr_assert_gt(latest(0, "threads"), threads + 3);
    cr_assert_gt(latest(0, "memory bytes"), 64 * MIB);
    cr_assert_lt(latest(0, "memory bytes"), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    assert_query_in("recent",
                    "SELECT DISTINCT category, pid IS NULL FROM counters ORDER BY category",
                    "profd.host,1 profd.process,0");
}

Test(samples, disk_rates_add_up_to_what_a_process_wrote)
{
    daemon_start_service(SAMPLING("200ms"));
    struct process job = trainee_start("j");
    const char *rate = "disk written bytes/s";
    if (access("/proc/self/io", R_OK) < 0)
        SKIP_TEST("the kernel does not count a process's bytes");
    wait_until(latest(job.pid, rate) == 0);
    puppet_do(&job, "write 16");
    if (strstr(read_file(format("/proc/%d/io", job.pid), NULL), "\nwrite_bytes: 0\n"))
        SKIP_TEST("the test's folder is not on a disk");
    /* A late sample covers more than a period, so this may fall short of the whole. */
    const char *total = format("SELECT CAST(total(value) / 5 AS INTEGER) FROM counters"
                               " WHERE name = '%s' AND pid IS NOT NULL",
                               rate);
    wait_until(number_in_recent(total) > (int64_t)MIB && latest(job.pid, rate) == 0);
    cr_assert_lt(number_in_recent(total), 20 * MIB);
}

Test(samples, there_are_none_while_sampling_is_off)
{
    daemon_start_service(SAMPLING("off"));
    struct process job = trainee_start("j");
    trainee_do(&job, "nap 1100");
    assert_query_in("recent", "SELECT count(*) FROM counters", "0");
    service_reconfigure(SAMPLING("10ms"));
    wait_until(latest(job.pid, "threads") > 0 && latest(job.pid, "cpu %") >= 0);
    service_reconfigure(SAMPLING("off"));
    int64_t threads = latest(job.pid, "threads");
    trainee_do(&job, "thread a; nap 100");
    cr_assert_eq(latest(job.pid, "threads"), threads);
}

Test(samples, a_paused_session_gets_none_and_is_right_afterwards)
{
    daemon_start_service(SAMPLING("10ms"));
    profctl("start", "s");
    struct process job = trainee_start("j");
    wait_until(latest(job.pid, "threads") > 0);
    int64_t threads = latest(job.pid, "threads") + 1;
    profctl("pause", "s");
    puppet_do(&job, "thread a");
    wait_until(latest(job.pid, "threads") == threads);
    profctl("resume", "s");
    wait_until(query_int("SELECT count(DISTINCT value) > 1 FROM counters"
                         " WHERE name = 'threads' AND pid IS NOT NULL"));
    assert_query("SELECT count(*) FROM counters, losses WHERE reason = 'paused'"
                 " AND counters.ts >= losses.ts AND counters.ts < losses.ts + losses.dur",
                 "0");
}

Test(samples, exports_with_them_are_valid_and_open_each_counter)
{
    daemon_start_service(SAMPLING("20ms"));
    struct process job = trainee_start("j");
    wait_until(latest(job.pid, "cpu %") >= 0 && latest(0, "cpu %") >= 0);
    profctl("export", "recent", "-o", "whole.json");
    profctl("save", "recent", "--last", "1ms", "--as", "s");
    profctl("export", "s", "-o", "end.json");
    trace_check(WORDS("whole.json", "end.json"));
    cr_assert_geq(trace_count(trace_parse("end.json"), "C", "threads"), 2);
    assert_text(perfetto_query("whole.json",
                               "SELECT p.name FROM process_counter_track t JOIN process p"
                               " USING (upid) WHERE t.name LIKE 'memory bytes%' ORDER BY 1"),
                "[\"host\"] [\"trainee\"]");
}
