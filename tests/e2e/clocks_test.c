/* The clocks of many hosts. The second host is a daemon whose wall clock is ahead. */
#include "tests/support/faults.h"
#include "tests/support/trace.h"

#include <sys/stat.h>

DAEMON_SUITE(clocks);

#define AHEAD (3 * HOUR)
#define BOTH "sessions/s.db", "other/s.db"

#define query_many(...) csv_rows(profctl("query", "--format", "csv", __VA_ARGS__).output)
#define number_from(...) strtoll(query_many(__VA_ARGS__), NULL, 10)

static void record_two_hosts(const char *kind, const char *second_job)
{
    shim_begin()->wall_clock_seconds = AHEAD / SECOND;
    struct process other =
        process_start(WORDS(built("bin/profd"), "--socket", "other.sock", "--dir", "other"));
    shim_end();
    wait_until(run(PROFCTL("status", "--socket", "other.sock")).status == 0);
    cr_assert(mkfifo("there", 0600) == 0 && mkfifo("back", 0600) == 0);
    setenv("RANK", "1", 1);
    setenv("PROFD_JOB", second_job, 1);
    struct process second =
        process_start(PROFCTL("run", "--socket", "other.sock", "-s", "s", "--", PROGRAM("lockstep"),
                              kind, "300", "back", "there"));
    setenv("RANK", "0", 1);
    setenv("PROFD_JOB", "job", 1);
    profctl("run", "-s", "s", "--", PROGRAM("lockstep"), kind, "300", "there", "back");
    cr_assert_eq(process_finish(&second).status, 0);
    kill(other.pid, SIGTERM);
    cr_assert_eq(process_finish(&other).status, 0);
}

/* How far the wall clocks truly are apart, which the shift alone gives only to some microseconds.
 */
static int64_t true_correction(void)
{
    const char *sql = "SELECT value FROM meta WHERE key = 'clock_offset'";
    int64_t stored = number_from("sessions/s.db", sql) - number_from("other/s.db", sql);
    int64_t drift =
        number_from(BOTH, "SELECT sum(iif(path GLOB 'other*', -offset, offset)) FROM sessions");
    cr_assert_lt(llabs(stored + drift + AHEAD), 100 * MILLISECOND);
    return stored + drift;
}

static void assert_recovered(const char *basis, const char *steps)
{
#define SECOND_HOST(column)                                                                        \
    BOTH, "--align", "--steps", steps, ("SELECT " column " FROM sessions WHERE path GLOB 'other*'")
    cr_assert_str_eq(query_many(SECOND_HOST("aligned_by")), basis);
    int64_t error = number_from(SECOND_HOST("correction")) - true_correction();
    int64_t uncertainty = number_from(SECOND_HOST("uncertainty"));
    cr_assert_leq(llabs(error), uncertainty);
    int64_t longest = number_from(BOTH, "SELECT max(dur) FROM steps");
    cr_assert(uncertainty > 0 && uncertainty <= 2 * longest);
}

Test(clocks, the_wall_clock_is_the_default_and_an_offset_moves_a_host)
{
    record_two_hosts("spans", "job");
    const char *apart = "SELECT round(sum(iif(rank, ts, -ts)) / 36e11) FROM steps WHERE step = 7";
    cr_assert_str_eq(query_many(BOTH, apart), "3.0");
    cr_assert_str_eq(query_many(BOTH, "--offset", "other/s.db=-1h", apart), "2.0");
    cr_assert_str_eq(query_many(BOTH, "--offset", "sessions/s.db=+3h", apart), "0.0");
    const char *start = "SELECT min(ts) FROM spans WHERE rank = 1";
    cr_assert_eq(number_from(BOTH, "--offset", "other/s.db=1.5us", start),
                 number_from(BOTH, start) + 1500);
}

Test(clocks, a_shift_is_recovered_from_collectives_within_the_uncertainty)
{
    record_two_hosts("spans", "job");
    assert_recovered("collectives", "0..");
    assert_recovered("collectives", "100..110");
    struct outcome outcome =
        profctl("export", BOTH, "--align", "--steps", "5..6", "-o", "trace.json");
    assert_contains(outcome.errors, "(other/s.db): offset -");
    assert_contains(outcome.errors, "from 300 collectives");
    json_t *trace = trace_load("trace.json");
    assert_json(trace, "profd.sessions.0.aligned_by", "\"reference\"");
    cr_assert_eq(trace_count(trace, "X", "step 5"), 2);
    cr_assert_str_eq(
        query_many(BOTH, "--align",
                   ("SELECT count(*) FROM (SELECT max(ts) <= min(ts + dur) AS meets FROM spans"
                    " WHERE name = 'all_reduce' GROUP BY step) WHERE meets")),
        "300");
}

Test(clocks, async_collectives_serve)
{
    record_two_hosts("async", "job");
    assert_recovered("collectives", "0..");
}

Test(clocks, two_jobs_are_not_aligned_to_each_other)
{
    record_two_hosts("spans", "another");
    cr_assert_str_eq(query_many(BOTH, "--align", "SELECT correction, aligned_by FROM sessions"),
                     "0, 0,");
    assert_contains(profctl("stats", BOTH, "--align").errors, "aligned 0 of 2 clocks");
}

Test(clocks, steps_serve_where_there_are_no_collectives)
{
    record_two_hosts("steps", "job");
    assert_recovered("steps", "0..");
}

/* Each collective is a kernel of 1 ms, as PyTorch writes them. */
static void import_host(const char *name, int64_t error_us, const char *groups)
{
    FILE *file = fopen("trace.json", "w");
    REQUIRE(file);
    fprintf(file, "{\"host_name\":\"%s\",\"traceEvents\":[", name);
    for (const char *group = groups; *group; group++) {
        for (int sequence = 0; sequence < 5; sequence++)
            fprintf(
                file,
                "{\"ph\":\"X\",\"cat\":\"kernel\",\"name\":\"ncclDevKernel_AllReduce\",\"pid\":0,"
                "\"tid\":7,\"ts\":%" PRId64 ",\"dur\":1000,\"args\":{\"device\":0,\"stream\":7,"
                "\"Process Group Name\":\"%c\",\"Seq\":%d}},",
                1700000000000000 + error_us + (int64_t)*group * 100000 + (int64_t)sequence * 2000,
                *group, sequence);
    }
    fputs("{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":0,\"args\":{\"name\":\"p\"}}]}", file);
    fclose(file);
    profctl("import", "trace.json", "-o", format("hosts/%s.db", name));
}

#define CLOCKS "SELECT host, correction, uncertainty, aligned_by FROM sessions"

Test(clocks, a_host_is_reached_through_others_and_one_that_matches_none_is_named)
{
    mkdir("hosts", 0700);
    import_host("a", 9, "z");
    import_host("b", 0, "x");
    import_host("c", -7000000, "y");
    import_host("d", 5000000, "xy");
    cr_assert_str_eq(query_many("hosts/", "--align", CLOCKS),
                     "a,0,, b,0,,reference c,7000000000,2000000,collectives "
                     "d,-5000000000,1000000,collectives");
    assert_contains(profctl("stats", "hosts/", "--align").errors, "a (hosts/a.db): not aligned");
    cr_assert_str_eq(query_many("hosts/", "--align", "--offset", "d=0", CLOCKS),
                     "a,0,, b,5000000000,1000000,collectives c,12000000000,1000000,collectives "
                     "d,0,,hand");
}

Test(clocks, each_job_has_a_reference_of_its_own)
{
    mkdir("hosts", 0700);
    const char *const hosts[] = {"a", "b", "c", "d"};
    for (int index = 0; index < 4; index++) {
        import_host(hosts[index], (int64_t)index * 1000000, "x");
        run_ok(WORDS("sqlite3", format("hosts/%s.db", hosts[index]),
                     format("UPDATE processes SET job = 'job %d'", index % 2)));
    }
    cr_assert_str_eq(query_many("hosts/", "--align", "SELECT correction, aligned_by FROM sessions"),
                     "0,reference 0,reference -2000000000,collectives -2000000000,collectives");
}
