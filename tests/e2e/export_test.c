/* Windows, filters and output files. property_test.c holds exports to the rules of a trace. */
#include "tests/support/trace.h"

#include <sys/stat.h>

DAEMON_SUITE(export);

static void record_commands(const char *commands)
{
    struct process runner = process_start(PROFCTL("run", "-s", "s", PROGRAM("puppet")));
    puppet_do(&runner, commands);
    cr_assert_eq(process_finish(&runner).status, 0);
}

static void record_steps(void)
{
    record_commands("begin run; counter level 5; step 1; span a; step 2; begin b; span c; end;"
                    "counter level 6; step 3; span d; step_end; end");
}

static void assert_window(json_t *trace, int64_t from, int64_t to)
{
    assert_json(trace, "profd.from", format("\"%" PRId64 "\"", from));
    assert_json(trace, "profd.to", format("\"%" PRId64 "\"", to));
}

static const char *clock_time(int64_t ts, const char *pattern, const char *zone)
{
    char text[64];
    time_t seconds = ts / SECOND;
    strftime(text, sizeof text, pattern, gmtime(&seconds));
    return format("%s.%09" PRId64 "%s", text, ts % SECOND, zone);
}

Test(export, every_form_of_window_means_what_it_says)
{
    record_steps();
    int64_t start = query_int("SELECT value FROM meta WHERE key = 'start_ts'");
    int64_t end = query_int("SELECT value FROM meta WHERE key = 'stop_ts'");
    int64_t drift = query_int("SELECT wall_ts - ts FROM wall_clock");
    assert_window(trace_export_all(), start, end);
    assert_window(trace_export("--from", "+1.5us", "--to", "-0.002ms"), start + 1500, end - 2000);
    assert_window(trace_export("--last", "100us"), end - 100000, end);
    assert_window(trace_export("--around", "+50us", "--width", "20us"), start + 40000,
                  start + 60000);
    assert_window(trace_export("--around", "+50us"), start, end);
    assert_window(trace_export(format("--to=@%" PRId64 ".%09" PRId64, (end - 7) / SECOND,
                                      (end - 7) % SECOND)),
                  start, end - 7);
    assert_window(trace_export("--from", clock_time(start + drift + 3, "%H:%M:%S", ""), "--to",
                               clock_time(end + drift - 3 + 2 * HOUR, "%FT%T", "+02:00")),
                  start + 3, end - 3);
    assert_window(trace_export("--steps", "2..3"), query_int("SELECT ts FROM steps WHERE step = 2"),
                  query_int("SELECT ts + dur FROM steps WHERE step = 3"));
}

Test(export, a_window_of_steps_is_complete)
{
    record_steps();
    json_t *trace = trace_export("--steps", "2");
    assert_json(trace, "profd.counts.spans", "3");
    json_t *clipped = trace_find(trace, "X", "run", 0);
    assert_json(clipped, "args.clipped", "true");
    cr_assert_eq(trace_nanoseconds(clipped, "args.true_dur"),
                 query_int("SELECT dur FROM spans WHERE name = 'run'"));
    assert_json(trace_find(trace, "C", "level", 0), "args.value", "5.0");
    assert_json(trace_find(trace, "C", "level", 0), "ts", json_text_at(clipped, "ts"));
    cr_assert_eq(trace_count(trace, "X", "step 2"), 1);
}

Test(export, a_wrong_window_says_what_would_be_right)
{
    record_steps();
    assert_fails(2, "a time is +12.5s", "export", "--from", "yesterday", "-o", "out.json");
    assert_fails(2, "such as 30s", "export", "--last", "30", "-o", "out.json");
    assert_fails(2, "--from must be the earlier", "export", "--from", "+2us", "--to", "+1us", "-o",
                 "out.json");
    assert_fails(2, "only one of", "export", "--last", "1s", "--to", "+1s", "-o", "out.json");
    assert_fails(2, "write 1..3", "export", "--steps", "3..1", "-o", "out.json");
    assert_fails(1, "the steps here are 1..3", "export", "--steps", "50..60", "-o", "out.json");
    assert_fails(1, "puppet: --pid", "export", "--rank", "4", "-o", "out.json");
    cr_assert(access("out.json", F_OK) < 0);
    assert_fails(0, "outside the session", "export", "--from", "+1h", "-o", "out.json");
    cr_assert_eq(trace_count(trace_load("out.json"), "X", NULL), 0);
}

Test(export, steps_that_occur_twice_list_their_candidates)
{
    profctl("start", "s");
    struct process programs[3];
    for (int index = 0; index < 3; index++) {
        setenv("PROFD_JOB", index < 2 ? "first" : "second", 1);
        setenv("RANK", format("%d", index), 1);
        programs[index] = puppet_start();
        puppet_do(&programs[index], "step 1; span work; step 2; step_end");
    }
    assert_fails(1, "steps 1..2: --job second", "export", "--steps", "1..2", "-o", "out.json");
    cr_assert_eq(trace_count(trace_export("--steps", "1..2", "--job", "first"), "X", "work"), 2);
    puppet_do(&programs[2], "step 1; step_end");
    assert_fails(1, "steps 1..1: --job second", "export", "--steps", "1..2", "--job", "second",
                 "-o", "out.json");
    cr_assert_eq(trace_count(trace_export("--rank", "0,2"), "X", "work"), 2);
    cr_assert_eq(trace_count(trace_export("--pid", format("%d", programs[1].pid)), "X", "work"), 1);
    for (int index = 0; index < 3; index++)
        puppet_finish(&programs[index]);
}

Test(export, filters_never_leave_a_flow_without_its_span)
{
    profctl("run", "-s", "s", PROGRAM("static_user"));
    assert_json(trace_export("--category", "every"), "profd.counts",
                "{\"spans\":4,\"instants\":1,\"counter_samples\":1,\"async_spans\":1,\"flows\":1}");
    json_t *trace = trace_export("--category", "memory");
    assert_json(trace, "profd.counts",
                "{\"spans\":0,\"instants\":0,\"counter_samples\":2,\"async_spans\":0,\"flows\":0}");
    assert_json(trace, "profd.left_out.flows", "1");
    assert_fails(0, "there are: every, memory", "export", "--category", "evry", "-o", "out.json");
    const char *least = query_in("s", "SELECT dur FROM spans WHERE name = 'call'");
    assert_json(trace_export("--min-dur", format("%sns", least)), "profd.counts.spans",
                query_in("s", format("SELECT count(*) FROM spans WHERE dur >= %s", least)));
}

Test(export, gzip_and_standard_output_hold_the_same_trace)
{
    record_commands("burst 5000");
    profctl("export", "-o", "plain.json");
    profctl("export", "-o", "small.json.gz");
    trace_check(WORDS("plain.json", "small.json.gz"));
    const char *plain = read_file("plain.json", NULL);
    cr_assert(strcmp(run_ok(WORDS("gzip", "-dc", "small.json.gz")).output, plain) == 0);
    cr_assert(strcmp(profctl("export", "-o", "-").output, plain) == 0);
    cr_assert_str_eq(perfetto_query("small.json.gz", "SELECT count(*), max(depth) FROM slice"),
                     "[10000,1]");
}

Test(export, a_failed_export_leaves_the_old_file_and_nothing_else)
{
    record_commands("burst 5000");
    mkdir("out", 0700);
    static const char *const files[] = {"out/trace.json", "out/plain.db"};
    for (size_t index = 0; index < COUNT_OF(files); index++) {
        write_file(files[index], "old", 3);
        struct outcome outcome = run(
            WORDS("prlimit", "--fsize=100000", built("bin/profctl"), "export", "-o", files[index]));
        cr_assert_eq(outcome.status, 1, "%s", outcome.errors);
        assert_contains(outcome.errors, "it is as it was");
        cr_assert_str_eq(read_file(files[index], NULL), "old");
    }
    cr_assert_str_eq(run_ok(WORDS("ls", "-A", "out")).output, "plain.db\ntrace.json\n");
    assert_fails(1, "No space left", "export", "-o", "/dev/full");
    assert_fails(1, "is a session", "export", "-o", "sessions/s.db");
    assert_fails(1, "is a folder", "export", "-o", "out");
}

Test(export, plain_sqlite_needs_no_extension)
{
    record_steps();
    profctl("export", "--steps", "2", "-o", "window.db");
    cr_assert_str_eq(
        run_ok(WORDS("sqlite3", "window.db",
                     "SELECT group_concat(name) FROM (SELECT name FROM spans ORDER BY ts);"
                     "SELECT group_concat(value) FROM (SELECT value FROM counters ORDER BY ts);"
                     "SELECT step FROM steps; SELECT sum(count) FROM op_stats;"
                     "SELECT name FROM processes; PRAGMA integrity_check"))
            .output,
        "run,b,c\n5.0,6.0\n2\n3\npuppet\nok\n");
    assert_query_in("window.db", "SELECT * FROM spans WHERE name = 'b'",
                    query_in("s", "SELECT * FROM spans WHERE name = 'b'"));
    assert_contains(query_in("window.db", "EXPLAIN QUERY PLAN SELECT * FROM spans WHERE ts = 1"),
                    "INDEX");
    assert_fails(1, "plain export", "stats", "window.db");
}

Test(export, a_trace_too_large_for_viewers_says_so_and_takes_little_memory)
{
    if (IS_SANITIZED)
        SKIP_TEST("too slow under a sanitizer, whose memory use says nothing about profctl's");
    setenv("PROFD_BLOCK", "1", 1);
    record_commands("begin whole; burst 2100000; end");
    struct outcome outcome = profctl("export", "-o", "/dev/null");
    assert_contains(outcome.errors, "4,200,001 events");
    assert_contains(outcome.errors, "too large for most viewers");
    assert_contains(outcome.errors, "such as --last");
    cr_assert_lt(outcome.peak_kib, 64 * 1024);
}
