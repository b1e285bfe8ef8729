/* Exports to several files: `--split` and `--per-rank`. */
#include "tests/support/trace.h"

#include <sys/stat.h>

DAEMON_SUITE(export_series);

static void record_steps(int steps, int pairs_in_each)
{
    setenv("PROFD_BLOCK", "1", 1);
    struct process runner = process_start(PROFCTL("run", "-s", "s", PROGRAM("puppet")));
    puppet_do(&runner, "begin run; counter level 5");
    for (int step = 1; step <= steps; step++)
        puppet_do(&runner, format("step %d; burst %d", step, pairs_in_each));
    puppet_do(&runner, "step_end; end");
    cr_assert_eq(process_finish(&runner).status, 0);
}

struct files {
    const char *paths[256];
    size_t count;
};

static struct files files_in(struct outcome outcome)
{
    struct files files = {0};
    char *rest = (char *)outcome.output;
    for (char *path; (path = strsep(&rest, "\n")) && path[0];) {
        REQUIRE(files.count + 1 < COUNT_OF(files.paths));
        files.paths[files.count++] = path;
    }
    return files;
}

#define split(amount, path) files_in(profctl("export", "s", "--split", amount, "-o", path))

static int64_t edge_of(json_t *trace, const char *path)
{
    return strtoll(json_string_value(json_at(trace, path)), NULL, 10);
}

static int64_t time_in_spans(json_t *trace)
{
    int64_t total = 0;
    size_t index = 0;
    json_t *event = NULL;
    json_array_foreach(json_at(trace, "traceEvents"), index, event)
    {
        if (json_at(event, "dur") && strcmp(json_text_at(event, "cat"), "\"test\"") == 0)
            total += trace_nanoseconds(event, "dur");
    }
    return total;
}

static void assert_adds_up(const struct files *files)
{
    trace_check(files->paths);
    int64_t reached = query_int("SELECT value FROM meta WHERE key = 'start_ts'");
    int64_t total = 0;
    for (size_t index = 0; index < files->count; index++) {
        json_t *trace = trace_parse(files->paths[index]);
        cr_assert_eq(edge_of(trace, "profd.from"), reached);
        reached = edge_of(trace, "profd.to");
        total += time_in_spans(trace);
    }
    cr_assert_eq(reached, query_int("SELECT value FROM meta WHERE key = 'stop_ts'"));
    cr_assert_eq(total, query_int("SELECT sum(dur) FROM spans"));
}

static void assert_sizes(const struct files *files, int64_t limit)
{
    int64_t total = 0;
    for (size_t index = 0; index < files->count; index++) {
        struct stat status;
        REQUIRE(stat(files->paths[index], &status) == 0);
        cr_assert_leq(status.st_size, limit, "%s", files->paths[index]);
        total += status.st_size;
    }
    cr_assert_gt(files->count, 1);
    cr_assert_gt(total, (int64_t)(files->count - 1) * limit / 2, "the files are half empty");
}

Test(export_series, files_of_equal_time_add_up)
{
    record_steps(5, 20);
    int64_t length = query_int("SELECT sum(iif(key = 'stop_ts', value, -value)) FROM meta WHERE "
                               "key IN ('start_ts', 'stop_ts')");
    struct files files = split(format("%" PRId64 "ns", length / 4 + 1), "trace.json");
    cr_assert_eq(files.count, 4);
    cr_assert_str_eq(files.paths[3], "trace-0004.json");
    assert_adds_up(&files);
    json_t *second = trace_parse(files.paths[1]);
    cr_assert_eq(edge_of(second, "profd.to") - edge_of(second, "profd.from"), length / 4 + 1);
    assert_fails(0, "trace-0002.json and any after it are not of this series", "export", "--split",
                 "10m", "-o", "trace.json");
}

Test(export_series, files_of_steps_are_each_complete)
{
    record_steps(7, 2);
    struct files files = split("3steps", "trace.json");
    cr_assert_eq(files.count, 3);
    assert_adds_up(&files);
    json_t *second = trace_parse(files.paths[1]);
    cr_assert_eq(edge_of(second, "profd.from"), query_int("SELECT ts FROM steps WHERE step = 4"));
    cr_assert_eq(trace_count(second, "X", "inner"), 6);
    assert_json(trace_find(second, "X", "run", 0), "args.clipped", "true");
    assert_json(trace_find(second, "C", "level", 0), "args.value", "5.0");
    cr_assert_str_eq(
        profctl("export", "--steps", "3..6", "--split", "2steps", "-o", "a.b.pftrace.gz").output,
        "a.b-0001.pftrace.gz\na.b-0002.pftrace.gz\n");
    cr_assert_str_eq(
        perfetto_query("a.b-0002.pftrace.gz",
                       "SELECT name FROM slice WHERE category = 'profd.step' ORDER BY ts"),
        "[\"step 5\"] [\"step 6\"]");
}

Test(export_series, each_database_has_its_own_steps)
{
    record_steps(4, 2);
    cr_assert_eq(split("2steps", "part.db").count, 2);
    static const char sql[] = "SELECT group_concat(step, ' '), (SELECT count FROM op_stats WHERE "
                              "name = 'inner') FROM steps";
    assert_query_in("./part-0001.db", sql, "1 2,4");
    assert_query_in("./part-0002.db", sql, "3 4,4");
}

Test(export_series, no_file_is_larger_than_the_size)
{
    record_steps(4, 1500);
    struct files files = split("200K", "trace.json");
    assert_sizes(&files, 200 * KIB);
    assert_adds_up(&files);
    files = split("30K", "trace.json.gz");
    assert_sizes(&files, 30 * KIB);
    files = split("30K", "trace.pftrace");
    assert_sizes(&files, 30 * KIB);
    files = split("600K", "trace.db");
    assert_sizes(&files, 600 * KIB);
    cr_assert_eq(
        files_in(profctl("export", "--from", "+1h", "--split", "1M", "-o", "empty.json")).count, 1);
}

Test(export_series, a_wrong_split_says_what_would_be_right)
{
    record_steps(0, 0);
    static const char *const wrong[] = {"100", "0s", "0steps", "-3steps", "steps", "often"};
    for (size_t index = 0; index < COUNT_OF(wrong); index++)
        assert_fails(2, "such as 10s, 100steps or 200M", "export", "--split", wrong[index], "-o",
                     "t.json");
    assert_fails(2, "say where to write", "export", "--split", "1s");
    assert_fails(2, "needs a file's name", "export", "--split", "1s", "-o", "-");
    assert_fails(1, "choose a folder that exists", "export", "--split", "1s", "-o", "none/t.json");
    assert_fails(1, "there are no steps", "export", "--split", "2steps", "-o", "t.json");
    assert_fails(1, "over 9,999 files", "export", "--split", "1ns", "-o", "t.json");
    assert_fails(1, "give --split a larger size", "export", "--split", "100B", "-o", "t.json");
    cr_assert(access("t-0001.json", F_OK) < 0);
}

/* ---- By rank ---- */

static void run_rank(const char *job, const char *rank, const char *commands)
{
    struct process program =
        process_start(WORDS("env", format("PROFD_JOB=%s", job), format("RANK=%s", rank),
                            "WORLD_SIZE=8", PROGRAM("puppet")));
    puppet_do(&program, commands);
    puppet_finish(&program);
}

Test(export_series, each_rank_has_a_file_with_its_steps_as_spans)
{
    profctl("start", "s");
    run_rank("a", "2", "step 7; span work; step 8; step_end");
    run_rank("a", "2", "span loading");
    run_rank("a", "5", "step 7; begin ProfilerStep#7; end; step_end");
    run_rank("a", "", "span launcher");
    profctl("stop");
    struct outcome outcome = profctl("export", "--per-rank", "ranks");
    cr_assert_str_eq(outcome.output, "ranks/rank-2.json\nranks/rank-5.json\n");
    assert_contains(outcome.errors, "left out 1 process without a rank");
    json_t *first = trace_load("ranks/rank-2.json");
    json_t *second = trace_load("ranks/rank-5.json");
    assert_contains(read_file("ranks/rank-5.json", &(size_t){0}),
                    "\"distributedInfo\": {\"rank\": 5, \"world_size\": 8}");
    assert_json(first, "baseTimeNanoseconds", json_text_at(second, "baseTimeNanoseconds"));
    assert_json(first, "profd.counts.spans", "2");
    json_t *step = trace_find(first, "X", "ProfilerStep#7", 0);
    assert_json(step, "cat", "\"user_annotation\"");
    cr_assert_eq(trace_nanoseconds(step, "dur"),
                 query_int("SELECT dur FROM steps WHERE rank = 2 AND step = 7"));
    cr_assert_eq(trace_count(second, "X", "ProfilerStep#7"), 1);
    assert_fails(0, "also holds rank-2.json", "export", "--rank", "5", "--per-rank", "ranks");
}

Test(export_series, a_job_without_ranks_is_rank_0)
{
    record_steps(1, 1);
    cr_assert_str_eq(profctl("export", "--per-rank", "ranks/").output, "ranks/rank-0.json\n");
    json_t *trace = trace_load("ranks/rank-0.json");
    assert_json(trace, "distributedInfo.rank", "0");
    cr_assert_eq(trace_count(trace, "X", "inner"), 1);
}

Test(export_series, ranks_of_two_jobs_are_never_mixed)
{
    profctl("start", "s");
    run_rank("first", "0", "span a");
    run_rank("second", "0", "span b");
    assert_fails(1, "--job second", "export", "--per-rank", "ranks");
    assert_fails(2, "leave out -o", "export", "--per-rank", "ranks", "-o", "t.json");
    assert_fails(2, "reads only JSON", "export", "--per-rank", "ranks", "--format", "perfetto");
    assert_fails(1, "is not a folder", "export", "--job", "first", "--per-rank", "profd.conf");
    cr_assert(access("ranks", F_OK) < 0);
    profctl("export", "--job", "second", "--per-rank", "ranks");
    assert_json(trace_load("ranks/rank-0.json"), "profd.counts.spans", "1");
}
