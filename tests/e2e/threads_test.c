/* Births of threads, from the collector to SQL and the export. */
#include "tests/support/trace.h"

DAEMON_SUITE(threads);

#define record_case(...) profctl("run", "-s", "s", "--", PROGRAM("thread_cases"), __VA_ARGS__)
#define BY_FUNCTION "SELECT function, count(*) FROM thread_births GROUP BY 1 ORDER BY 2 DESC"
#define BORN_NAMES "SELECT name FROM thread_births JOIN threads USING (thread_id) ORDER BY ts"

static struct process start_tracked(const char *name, const char *count)
{
    return process_start(WORDS("env",
                               format("LD_PRELOAD=%s", built("lib/profd/libprofd_preload.so")),
                               PROGRAM("thread_cases"), name, count));
}

static void finish_quietly(struct process *process)
{
    struct outcome outcome = process_finish(process);
    cr_assert_eq(outcome.status, 0, "%s", outcome.errors);
    cr_assert_str_empty(outcome.errors, "%s", outcome.errors);
}

Test(threads, those_created_without_end_are_put_down_to_their_creator)
{
    cr_assert_str_eq(profctl("run", "-s", "s", PROGRAM("openmp_teams")).output, "1000\n");
    assert_query(BY_FUNCTION, "wide_phase,601");
    assert_query("SELECT DISTINCT module LIKE '%/openmp_teams', location LIKE '%/openmp_teams.c:_',"
                 " stack LIKE '%libgomp%GOMP_parallel%wide_phase%main%', creator_tid = pid"
                 " FROM thread_births",
                 "1,1,1,1");
    assert_query("SELECT count(*), count(end_ts), count(DISTINCT thread_id) FROM thread_births"
                 " JOIN threads USING (thread_id, tid) WHERE ts <= start_ts",
                 "601,601,601");
    assert_query("SELECT (SELECT count(*) FROM threads), count(*) FROM losses", "602,0");
    /* The compiler may give the first round a call of its own. */
    cr_assert_leq(query_int("SELECT count(*) FROM names"), 2);

    json_t *trace = trace_export_all();
    cr_assert_eq(trace_count(trace, "i", "thread birth"), 601);
    cr_assert_eq(trace_count(trace, "X", "wide_phase"), 601);
    assert_json(trace_find(trace, "i", "thread birth", 0), "args.function", "\"wide_phase\"");
    cr_assert_str_eq(perfetto_query("trace.json", "SELECT count(*), max(depth) FROM slice"),
                     "[1202,0]");
}

Test(threads, every_way_to_sql_has_them)
{
    profctl("run", "-s", "s", PROGRAM("openmp_teams"));
    profctl("export", "s", "-o", "plain.db");
    cr_assert_str_eq(run_ok(WORDS("sqlite3", "plain.db", BY_FUNCTION)).output, "wide_phase|601\n");
    if (IS_SANITIZED)
        return;
    const char *load = format(".load %s", built("lib/profd/profd"));
    cr_assert_str_eq(run_ok(WORDS("sqlite3", "sessions/s.db", load, BY_FUNCTION)).output,
                     "wide_phase|601\n");
}

Test(threads, the_templates_of_cplusplus_count_as_its_runtime)
{
    profctl("run", "-s", "s", PROGRAM("standard_threads"));
    assert_query(BY_FUNCTION, "loader::prefetch(int),2");
}

Test(threads, a_file_that_is_stripped_changed_or_gone_gives_no_wrong_name)
{
    run_ok(WORDS("cp", PROGRAM("openmp_teams"), "job"));
    setenv("LD_LIBRARY_PATH", built("lib"), 1);
    profctl("run", "-s", "s", "./job");
    assert_query("SELECT DISTINCT function FROM thread_births", "wide_phase");
    static const char *const changes[] = {"strip job", "cp \"$0\" job", "echo text > job", "rm job",
                                          "mkfifo job"};
    for (size_t index = 0; index < COUNT_OF(changes); index++) {
        run_ok(WORDS("sh", "-ec", changes[index], built("bin/profctl")));
        assert_query("SELECT DISTINCT function GLOB 'job+0x*', location FROM thread_births", "1,");
    }
}

Test(threads, each_has_one_row_with_its_creator_its_span_and_its_end)
{
    record_case("endings");
    assert_query("SELECT born.name, creator.name, spans.name, born.end_ts < processes.end_ts"
                 " FROM thread_births AS birth JOIN threads AS born USING (thread_id)"
                 " JOIN threads AS creator ON creator.thread_id = creator_thread_id"
                 " JOIN spans ON spans.id = span_id"
                 " JOIN processes ON processes.process_id = birth.process_id ORDER BY birth.ts",
                 "returns,thread_cases,outer,1 exits,thread_cases,outer,1 "
                 "emits,thread_cases,outer,1 creates,thread_cases,outer,1 "
                 "grandchild,creates,inner,1 cancelled,thread_cases,outer,1 "
                 "outlives,thread_cases,outer,0");
    assert_query("SELECT (SELECT count(*) FROM threads), count(*) FROM losses", "8,0");
    assert_query("SELECT name, open FROM spans JOIN thread_births USING (thread_id) ORDER BY 1",
                 "inner,0 work,0");
    json_t *work = trace_find(trace_export_all(), "X", "work", 0);
    assert_json(work, "args.own_tid", json_text_at(work, "tid"));
    assert_json(work, "args.true_tid", "absent");
}

Test(threads, those_of_c11_are_tracked)
{
    if (IS_SANITIZED)
        SKIP_TEST("the sanitizers do not know thrd_create");
    record_case("c11");
    assert_query(BORN_NAMES, "c11");
}

Test(threads, a_creation_that_fails_is_no_birth)
{
    record_case("failure");
    assert_query(BORN_NAMES, "after");
    assert_query("SELECT (SELECT count(*) FROM threads), count(*) FROM losses", "2,0");
}

Test(threads, a_forked_child_starts_afresh)
{
    if (IS_SANITIZED)
        SKIP_TEST("the sanitizers cannot end the child of a threaded process by its last thread");
    record_case("forking");
    assert_query(BORN_NAMES, "forks in child");
    assert_query("SELECT count(*) FROM threads GROUP BY process_id", "2 2");
}

Test(threads, the_smallest_stack_is_enough_to_create_one)
{
    record_case("small_stack");
    assert_query(BORN_NAMES, "small grandchild");
}

Test(threads, idle_ones_take_no_ring_and_little_memory)
{
    if (IS_SANITIZED)
        SKIP_TEST("a sanitizer's threads are large");
    struct outcome alone = run(WORDS(PROGRAM("thread_cases"), "crowd", "4500"));
    if (alone.status != 0)
        SKIP_TEST("this host does not allow 4,500 threads");
    setenv("PROFD_BLOCK", "1", 1);
    long tracked_kib = strtol(record_case("crowd", "4500").output, NULL, 10);
    cr_assert_lt(tracked_kib - strtol(alone.output, NULL, 10), 4500 * 2);
    assert_query("SELECT count(*), (SELECT name FROM spans), (SELECT count(*) FROM losses)"
                 " FROM thread_births",
                 "4501,work,0");
}

Test(threads, a_session_that_starts_later_sees_the_idle_ones)
{
    struct process job = start_tracked("crowd", "3");
    process_read_line(&job);
    profctl("start", "s");
    assert_query("SELECT count(*) FROM threads WHERE name = 'idle' AND end_ts IS NULL", "3");
    assert_query("SELECT count(*) FROM thread_births", "0");
    finish_quietly(&job);
    assert_query(BORN_NAMES, "emits");
}

Test(threads, those_of_a_killed_job_are_salvaged)
{
    profctl("start", "s");
    struct process job = start_tracked("crowd", "50");
    process_read_line(&job);
    kill(job.pid, SIGKILL);
    process_finish(&job);
    assert_query("SELECT count(*), count(creator_tid) FROM thread_births", "50,50");
}

Test(threads, a_job_runs_on_without_a_daemon)
{
    daemon_stop();
    struct process job = start_tracked("endings", "0");
    finish_quietly(&job);
}

Test(threads, a_pause_counts_the_births_that_it_hides)
{
    profctl("start", "s");
    struct process job = start_tracked("churn_when_told", "40");
    process_read_line(&job);
    profctl("pause", "s");
    puppet_do(&job, "");
    process_read_line(&job);
    profctl("resume", "s");
    finish_quietly(&job);
    assert_query("SELECT count(*) FROM thread_births", "1");
    assert_query("SELECT reason FROM losses", "paused");
}

Test(threads, starts_and_ends_that_do_not_fit_are_counted)
{
    setenv("PROFD_RING_SIZE", "512K", 1);
    record_case("churn_unsent", "3200");
    int64_t births = query_int("SELECT count(*) FROM thread_births");
    int64_t ends = query_int("SELECT count(*) FROM threads"
                             " WHERE end_ts < (SELECT end_ts FROM processes)");
    cr_assert_lt(births, 3200);
    assert_query("SELECT reason, sum(events) FROM losses GROUP BY 1",
                 format("threads,%" PRId64, 2 * 3200 - births - ends));
}

Test(threads, stacks_without_end_leave_the_program_its_names)
{
    setenv("PROFD_BLOCK", "1", 1);
    /* Each frame has the program's path, so a long one fills the room sooner. */
    const char *program = format("./%0100d", 0);
    run_ok(WORDS("cp", PROGRAM("thread_cases"), program));
    setenv("LD_LIBRARY_PATH", built("lib"), 1);
    profctl("run", "-s", "s", program, "many_stacks");
    assert_query("SELECT count(*), (SELECT name FROM spans) FROM thread_births", "2048,afterwards");
    assert_query("SELECT DISTINCT reason FROM losses", "threads");
    assert_query("SELECT count(*) - count(function) = (SELECT sum(events) FROM losses)"
                 " FROM thread_births",
                 "1");
    assert_query("SELECT total(length(name)) < 4.1 * 1024 * 1024 FROM names", "1");
}

Test(threads, births_expire_with_their_stacks_and_threads)
{
    profctl("start", "s", "--keep", "1s", "--history", "0");
    struct process job = start_tracked("silent_churn", "40");
    finish_quietly(&job);
    struct process puppet = puppet_start();
    wait_until((puppet_do(&puppet, "span later"),
                query_int("SELECT (SELECT count(*) FROM thread_births) + (SELECT count(*) FROM"
                          " names WHERE category = 'profd.thread') + (SELECT count(*) FROM threads"
                          " WHERE name = 'thread_cases')") == 0));
    cr_assert_geq(query_int("SELECT sum(events) FROM losses"), 40);
    puppet_finish(&puppet);
}

Test(threads, a_saved_process_brings_its_own_births_and_stacks_alone)
{
    profctl("run", "-s", "s", "sh", "-ec", "\"$0\"; \"$1\" silent_churn", PROGRAM("openmp_teams"),
            PROGRAM("thread_cases"));
    profctl("save", "s", "--as", "part", "--pid",
            query_in("s", "SELECT pid FROM processes WHERE name = 'openmp_teams'"));
    assert_query_in("part", BY_FUNCTION, "wide_phase,601");
    assert_query_in("part", "SELECT count(tid), count(creator_tid) FROM thread_births", "601,601");
    size_t size = 0;
    const char *bytes = read_file("sessions/part.db", &size);
    cr_assert_null(memmem(bytes, size, "thread_cases", strlen("thread_cases")));
}

Test(threads, many_short_ones_share_a_few_tracks)
{
    setenv("PROFD_BLOCK", "1", 1);
    record_case("churn", "2000");
    assert_query("SELECT count(*), count(creator_tid), (SELECT count(*) FROM threads)"
                 " FROM thread_births",
                 "2000,2000,2001");
    json_t *trace = trace_export_all();
    cr_assert_leq(trace_count(trace, "M", "thread_name"), 24);
    assert_json(trace_find(trace, "i", "mark", 0), "args.true_thread", "\"thread_cases\"");
    cr_assert_str_eq(perfetto_query("trace.json",
                                    "SELECT count(*), max(depth) FROM slice WHERE name = 'work'"
                                    " AND extract_arg(arg_set_id, 'args.true_tid')"
                                    " = extract_arg(arg_set_id, 'args.own_tid')"),
                     "[2000,0]");
}
