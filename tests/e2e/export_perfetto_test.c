/* Perfetto's protobuf. Its trace processor must read exactly what the JSON of the window holds. */
#include "tests/support/gpu_host.h"
#include "tests/support/trace.h"

#include <sys/stat.h>

DAEMON_SUITE(export_perfetto);

/* Gives the numbers of slices, samples and flows. */
static json_t *compare_files(const char *protobuf)
{
    perfetto_query(protobuf, "SELECT 1");
    return json_parse(
        run_ok(WORDS(getenv("PROFD_TEST_PYTHON"), "-B", in_source("tests/tools/compare_traces.py"),
                     "trace.json", protobuf))
            .output);
}

#define compare_window(...)                                                                        \
    (profctl("export", "s", "-o", "trace.json", __VA_ARGS__),                                      \
     profctl("export", "s", "-o", "trace.pftrace", __VA_ARGS__), compare_files("trace.pftrace"))
#define compare_all() compare_window("--from", "+0")

static const char *time_of(const char *sql)
{
    int64_t ts = query_int(sql);
    return format("@%" PRId64 ".%09" PRId64, ts / SECOND, ts % SECOND);
}

static void record_commands(const char *commands)
{
    struct process runner = process_start(PROFCTL("run", "-s", "s", PROGRAM("puppet")));
    puppet_do(&runner, commands);
    cr_assert_eq(process_finish(&runner).status, 0);
}

static int64_t size_of(const char *path)
{
    struct stat status;
    REQUIRE(stat(path, &status) == 0);
    return status.st_size;
}

Test(export_perfetto, every_kind_of_event_is_there_in_any_window)
{
    setenv("PROFD_BLOCK", "1", 1);
    struct process program =
        process_start(PROFCTL("run", "-s", "s", "--", PROGRAM("random_program"), "1", "calls.log"));
    fputs("\n\n", program.input);
    cr_assert_eq(process_finish(&program).status, 0);
    json_t *counts = compare_all();
    cr_assert_gt(json_integer_value(json_at(counts, "slices")), 100);
    cr_assert_gt(json_integer_value(json_at(counts, "samples")), 10);
    cr_assert_gt(json_integer_value(json_at(counts, "flows")), 0);
    compare_window("--from", time_of("SELECT ts FROM spans ORDER BY ts LIMIT 1 OFFSET 50"), "--to",
                   time_of("SELECT ts FROM spans ORDER BY ts DESC LIMIT 1 OFFSET 50"));
    assert_json(compare_window("--from", "+1h"), "slices", "0");
}

Test(export_perfetto, awkward_text_stays_text)
{
    record_scenario("awkward_text");
    compare_all();
}

Test(export_perfetto, awkward_values_survive)
{
    record_scenario("awkward_values");
    compare_all();
}

Test(export_perfetto, an_arrow_points_from_the_sender_even_to_a_span_that_began_first)
{
    record_commands(
        "begin receiver; begin sender; instant mark; out 1; end; span other; in 1; end");
    compare_all();
    cr_assert_str_eq(
        perfetto_query("trace.pftrace",
                       "SELECT a.name AS sent, b.name AS received FROM flow JOIN slice a"
                       " ON a.id = slice_out JOIN slice b ON b.id = slice_in"),
        "[\"sender\",\"receiver\"]");
}

Test(export_perfetto, gpu_work_brings_its_launch_and_arrow)
{
    gpu_record(12,
               "step 1; begin op; kernel k 50000000; graph 1 4 node 500; end; copy htod 8; sync");
    assert_json(compare_all(), "flows", "7");
    compare_window("--from", time_of("SELECT ts + dur - 100 FROM kernels WHERE name = 'k'"));
    cr_assert_str_eq(
        perfetto_query("trace.pftrace",
                       "SELECT extract_arg(a.arg_set_id, 'debug.outside') FROM flow JOIN slice a"
                       " ON a.id = slice_out JOIN slice b ON b.id = slice_in WHERE b.name = 'k'"),
        "[1]");
}

Test(export_perfetto, births_and_shared_tracks_are_there)
{
    setenv("PROFD_BLOCK", "1", 1);
    profctl("run", "-s", "s", "--", PROGRAM("thread_cases"), "churn", "300");
    compare_all();
    cr_assert_str_eq(perfetto_query("trace.pftrace",
                                    "SELECT count(*) FROM slice WHERE name = 'work'"
                                    " AND extract_arg(arg_set_id, 'debug.true_tid') > 0"),
                     "[300]");
}

Test(export_perfetto, what_is_missing_is_shown_summed_up_and_said)
{
    record_commands("span a; end");
    assert_contains(profctl("export", "s", "-o", "trace.pftrace").errors,
                    "missing (unmatched_end)");
    compare_all();
    cr_assert_str_eq(
        perfetto_query("trace.pftrace",
                       "SELECT slice.name, str_value GLOB '*unmatched_end*' FROM slice, metadata"
                       " WHERE category = 'profd.missing' AND metadata.name = 'cr-profd'"),
        "[\"missing: unmatched_end\",1]");
}

Test(export_perfetto, names_survive_when_there_are_too_many_to_remember, SLOW)
{
    setenv("PROFD_BLOCK", "1", 1);
    struct process runner = process_start(PROFCTL("run", "-s", "s", PROGRAM("puppet")));
    for (int index = 0; index < 200; index++)
        puppet_do(&runner,
                  format("begin outer; text %050000d; arg key %d; end; end", index, index));
    cr_assert_eq(process_finish(&runner).status, 0);
    assert_json(compare_all(), "slices", "400");
}

Test(export_perfetto, it_takes_under_a_third_of_the_json, SLOW)
{
    setenv("PROFD_BLOCK", "1", 1);
    record_commands("burst 10000");
    assert_json(compare_all(), "slices", "20000");
    cr_assert_lt(size_of("trace.pftrace") * 3, size_of("trace.json"));
}

Test(export_perfetto, the_ending_or_the_option_chooses_it)
{
    profctl("run", "-s", "s", "-o", "run.pftrace", PROGRAM("static_user"));
    trace_export_all();
    profctl("export", "s", "-o", "trace.pftrace.gz");
    profctl("export", "s", "--format", "perfetto", "-o", "trace.bin");
    compare_files("run.pftrace");
    compare_files("trace.pftrace.gz");
    compare_files("trace.bin");
    run_ok(WORDS("gzip", "--test", "trace.pftrace.gz"));
}
