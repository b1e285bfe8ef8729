/* The NVTX collector, under programs built with NVIDIA's real headers and package. */
#include "tests/support/trace.h"

DAEMON_SUITE(nvtx);

#define COLLECTOR built("lib/profd/libprofd_nvtx.so")
#define TREE                                                                                       \
    "SELECT s.name || coalesce('<' || p.name, '') || iif(s.args ->> 'continued', '+', '')"         \
    " || iif(s.args ->> 'overrun_ns' > 0, '!', '') || iif(s.open, '?', '')"                        \
    " FROM spans s LEFT JOIN spans p ON p.id = s.parent_id ORDER BY s.ts"

static void inject(void)
{
    if (access(COLLECTOR, F_OK) < 0)
        SKIP_TEST("NVTX's headers were not found");
    setenv("NVTX_INJECTION64_PATH", COLLECTOR, 1);
}

static void record(const char *const *words)
{
    inject();
    profctl("start", "s");
    struct outcome outcome = run_ok(words);
    cr_assert_str_empty(outcome.output);
    cr_assert_str_empty(outcome.errors, "%s", outcome.errors);
    profctl("stop");
}

#define record_nvtx(...) record(WORDS(PROGRAM("nvtx_scenarios"), __VA_ARGS__))

static struct process start_puppet(void)
{
    inject();
    return process_start(WORDS(PROGRAM("nvtx_puppet")));
}

static void record_commands(const char *commands)
{
    profctl("start", "s");
    struct process puppet = start_puppet();
    puppet_do(&puppet, commands);
    puppet_finish(&puppet);
    profctl("stop");
}

static const char *repeated(const char *command, size_t count)
{
    const char *half = count > 1 ? repeated(command, count / 2) : "";
    return format("%s%s%s", half, half, count % 2 ? command : "");
}

Test(nvtx, each_call_gives_its_event)
{
    record_nvtx("every_call");
    assert_query("SELECT category, name, depth, open FROM spans ORDER BY ts",
                 "nvtx,narrow,0,0 nvtx,w\u00efde \u20ac\U0001F680,1,0 nvtx,full,2,0 "
                 "library,kept,3,0 nvtx,kept,3,0 nvtx,other thread,0,0");
    assert_query("SELECT category, name FROM instants ORDER BY ts",
                 "nvtx,a nvtx,w nvtx,full library,kept");
    assert_query("SELECT category, name, tid = end_tid, rank() OVER (ORDER BY ts + dur)"
                 " FROM async_spans ORDER BY ts",
                 "nvtx,a,1,1 nvtx,a,1,3 nvtx,w,1,2 nvtx,full,0,5 library,kept,1,4");
    assert_query("SELECT count(*) FROM losses", "0");
    trace_export_all();
    cr_assert_str_eq(perfetto_query("trace.json", "SELECT category, count(*) FROM slice"
                                                  " GROUP BY 1 ORDER BY 1"),
                     "[\"library\",3] [\"nvtx\",12]");
}

Test(nvtx, payloads_keep_their_value)
{
    record_nvtx("payloads");
    static const char *const tables[] = {"spans", "instants", "async_spans"};
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        assert_query(
            format("SELECT coalesce(args ->> 'payload', '-') FROM %s ORDER BY ts", tables[index]),
            "7 18446744073709551615 -9223372036854775808 0.25 4294967295 -5 1.5 -");
    trace_export_all();
}

Test(nvtx, categories_are_named_within_their_domain)
{
    record_nvtx("categories");
    assert_query("SELECT args ->> 'category' FROM instants ORDER BY ts",
                 "renamed 1 2 narrow 3 wide");
}

Test(nvtx, bad_input_harms_nothing)
{
    record_nvtx("bad_input");
    assert_query("SELECT substr(name, -9) FROM instants ORDER BY ts",
                 "\u20ac\u20ac\u20ac\u2026[cut] a\ufffd\ufffd\ufffd b\ufffd (unnamed) (unnamed) "
                 "(unnamed) (unnamed) (unnamed)");
    assert_query("SELECT reason, sum(events) FROM losses GROUP BY 1", "unmatched_end,2");
    assert_query("SELECT name FROM threads", "nvtx_scenarios");
    trace_export_all();
}

Test(nvtx, any_thread_can_be_given_a_long_name)
{
    record_nvtx("thread_names");
    assert_query("SELECT iif(length(t.name) > 99, length(t.name), t.name) FROM instants i"
                 " JOIN threads t USING (thread_id) ORDER BY ts",
                 "the main thread with a long name named before its first event "
                 "named after its last event resource by pthread_self nvtx_scenarios 248");
    trace_export_all();
    cr_assert_str_eq(
        perfetto_query("trace.json", "SELECT count(*) FROM thread WHERE name LIKE 'named %event'"),
        "[2]");
}

Test(nvtx, shared_objects_share_domains_and_may_be_unloaded)
{
    record_nvtx("plugins", PROGRAM("nvtx_plugin.so"));
    assert_query("SELECT category, name, depth, open FROM spans ORDER BY ts",
                 "shared,in plugin,0,0 shared,in plugin,1,0");
}

Test(nvtx, full_tables_show_in_the_names)
{
    record_nvtx("overflow");
    assert_query("SELECT name FROM spans ORDER BY ts", "early (too many NVTX names) early");
    assert_query("SELECT name, open FROM async_spans", "(too many NVTX names),0");
    assert_query("SELECT count(*) FROM instants WHERE name = 'late'", "1");
    assert_query("SELECT count(DISTINCT category), sum(category = '(too many NVTX domains)')"
                 " FROM instants WHERE name = 'in domain'",
                 "1023,978");
}

Test(nvtx, threads_may_register_the_same_things_at_once)
{
    record_nvtx("threads");
    assert_query("SELECT count(*), count(DISTINCT name) FROM spans WHERE name = category",
                 "2000,500");
}

Test(nvtx, ranges_and_spans_nest_in_each_other)
{
    record_commands("begin a; push - b; begin c; push d E; pop d; end; pop -; end");
    assert_query(TREE, "a b<a c<b E<c");
}

/* What ThreadSanitizer makes of reading a library's name depends on that name's length. */
Test(nvtx, a_collector_at_any_path_is_listed_in_silence)
{
    inject();
    profctl("start", "s");
    for (int length = 1; length <= 8; length++) {
        const char *path = format("./%0*d.so", length, 0);
        run_ok(WORDS("cp", COLLECTOR, path));
        setenv("NVTX_INJECTION64_PATH", path, 1);
        struct process puppet = process_start(WORDS(PROGRAM("nvtx_puppet")));
        puppet_do(&puppet, "begin a; push - b; pop -; end");
        wait_until(query_int("SELECT count(*) FROM modules WHERE path GLOB '*/0*.so'") == length);
        puppet_finish(&puppet);
    }
}

Test(nvtx, ranges_that_outlive_a_span_are_continued_after_it)
{
    record_commands("begin a; push - b; push d C; push - e; end; flush; mark m; pop -; pop d;"
                    "pop -; begin f; end");
    assert_query(TREE, "a b<a C<b e<C b+ C<b+ e<C+ f");
    assert_query("SELECT ts + dur < (SELECT ts FROM instants) FROM spans WHERE name = 'a'", "1");
    assert_query("SELECT count(*) FROM losses", "0");
    trace_export_all();
    cr_assert_str_eq(perfetto_query("trace.json", "SELECT count(*) FROM slice"), "[9]");
}

Test(nvtx, a_pop_ends_the_range_of_its_own_domain)
{
    record_commands("push x a; push y long_name; push y c; pop x; mark m; pop y; pop y");
    assert_query(TREE, "a long_name<a c<long_name long_name+ c<long_name+");
    assert_query("SELECT category FROM spans WHERE ts + dur > (SELECT ts FROM instants)", "y y");
}

Test(nvtx, a_pop_never_ends_or_cuts_the_program_s_span)
{
    record_commands("push - a; push x b; begin c; pop -; push - d; pop -; mark m; end; pop x");
    assert_query(TREE, "a! b<a c<b d<c b+");
    /* The pop came between the starts of c and d, and the range ended after the mark. */
    assert_query("SELECT a.args ->> 'overrun_ns' BETWEEN m.ts - d.ts AND a.ts + a.dur - c.ts,"
                 " a.ts + a.dur > m.ts FROM spans a, spans c, spans d, instants m"
                 " WHERE a.name = 'a' AND c.name = 'c' AND d.name = 'd'",
                 "1,1");
}

Test(nvtx, stray_ends_and_pops_end_nothing_of_the_other_s)
{
    record_commands("push - a; end; pop x; mark m; pop -; begin b; pop -; mark m; end");
    assert_query("SELECT s.name FROM instants i JOIN spans s ON s.id = i.span_id ORDER BY i.ts",
                 "a b");
    assert_query("SELECT reason, sum(events) FROM losses", "unmatched_end,3");
}

Test(nvtx, any_order_of_calls_leaves_the_program_s_spans_as_they_were)
{
    static const char *const owners[] = {"", "-", "x", "y"};
    profctl("start", "s");
    struct process puppet = start_puppet();
    int open[COUNT_OF(owners)] = {0};
    unsigned seed = 1;
    int spans = 0;
    for (int turn = 0; turn < 3000 || open[0] + open[1] + open[2] + open[3] > 0; turn++) {
        size_t owner = (size_t)rand_r(&seed) % COUNT_OF(owners);
        bool begins = turn < 3000 && open[owner] < 4 && rand_r(&seed) % 2;
        if (!begins && open[owner] == 0)
            continue;
        int level = begins ? open[owner]++ : --open[owner];
        spans += begins && owner == 0;
        if (owner == 0)
            puppet_do(&puppet, begins ? format("begin %d", level) : format("mark %d; end", level));
        else
            cr_assert_eq(puppet_do(&puppet, format("%s %s %s", begins ? "push" : "pop",
                                                   owners[owner], owners[owner])),
                         level);
    }
    puppet_finish(&puppet);
    profctl("stop");
    assert_query("SELECT count(*) FROM spans WHERE open OR category NOT IN"
                 " ('test', iif(name = '-', 'nvtx', name))",
                 "0");
    cr_assert_eq(query_int("SELECT count(*) FROM spans WHERE category = 'test'"), spans);
    const char *marked = query_in("s", "SELECT name FROM instants ORDER BY ts");
    assert_query("SELECT name FROM spans WHERE category = 'test' ORDER BY ts + dur", marked);
    assert_query("SELECT count(*) FROM losses", "0");
    trace_export_all();
}

Test(nvtx, ranges_past_the_greatest_depth_are_counted)
{
    profctl("start", "s");
    struct process puppet = start_puppet();
    cr_assert_eq(puppet_do(&puppet, format("%spush - deep", repeated("push - R;", 1025))), 1025);
    cr_assert_eq(puppet_do(&puppet, "begin a; pop -; pop -; pop -; end; pop -"), 1022);
    cr_assert_eq(puppet_do(&puppet, format("%spush - last", repeated("pop -;", 1022))), 0);
    puppet_finish(&puppet);
    profctl("stop");
    assert_query("SELECT name, count(*), max(depth), sum(open) FROM spans GROUP BY 1",
                 "R,1024,1023,0 last,1,0,1");
    assert_query("SELECT reason, sum(events) FROM losses", "too_deep,3");
}

Test(nvtx, a_session_that_starts_later_sees_open_ranges_and_names)
{
    struct process puppet = start_puppet();
    puppet_do(&puppet, "name named_before_any_session; begin a; flush");
    puppet_do(&puppet, "push - b; push x C; end; begin d; push - gone; pop -");
    int64_t id = puppet_do(&puppet, "start early");
    profctl("start", "s");
    assert_query(TREE, "b? C<b? d<C?");
    puppet_do(&puppet, format("end; pop x; pop -; finish %" PRId64, id));
    profctl("stop");
    assert_query(TREE, "b C<b d<C");
    assert_query("SELECT name, start_unknown FROM async_spans", "early,1");
    assert_query("SELECT name FROM threads", "named_before_any_session");

    puppet_do(&puppet, "begin e; push - f; end");
    profctl("start", "again");
    assert_query_in("again", TREE, "f?");
    puppet_finish(&puppet);
}

Test(nvtx, a_forked_child_may_pop_what_its_parent_pushed)
{
    /* In a child, LeakSanitizer complains that it cannot stop the parent's other threads. */
    setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
    profctl("start", "s");
    struct process puppet = start_puppet();
    cr_assert_eq(puppet_do(&puppet, "begin a; push - B; fork; push - B"), 1);
    cr_assert_eq(puppet_do(&puppet, "end; pop -; pop -"), 0);
    puppet_do(&puppet, "begin c; end; end");
    puppet_finish(&puppet);
    profctl("stop");
    assert_query(TREE, "a? B<a? B c");
    assert_query("SELECT reason, sum(events) FROM losses", "unmatched_end,1");
}

Test(nvtx, a_program_gets_the_same_answers_with_nothing_to_record)
{
    inject();
    daemon_stop();
    cr_assert_str_empty(run_ok(WORDS(PROGRAM("nvtx_scenarios"), "every_call")).errors);
    setenv("PROFD_DISABLE", "1", 1);
    cr_assert_str_empty(run_ok(WORDS(PROGRAM("nvtx_scenarios"), "every_call")).errors);
}

Test(nvtx, the_collector_exports_only_its_entry_point)
{
    inject();
    cr_assert_str_eq(run_ok(WORDS("nm", "-D", "--defined-only", "-j", COLLECTOR)).output,
                     "InitializeInjectionNvtx2\n");
}

Test(nvtx, the_cplusplus_interface_works)
{
    if (access(PROGRAM("nvtx_cplusplus"), F_OK) < 0)
        SKIP_TEST("nvtx3.hpp was not found");
    record(WORDS(PROGRAM("nvtx_cplusplus")));
    assert_query("SELECT category, name, depth, args ->> 'category', args ->> 'payload'"
                 " FROM spans ORDER BY ts",
                 "nvtx,main,0,, solver,solve,1,, solver,factor,2,algebra,2.5");
    assert_query("SELECT name FROM instants UNION ALL SELECT name FROM async_spans", "pivot whole");
}

Test(nvtx, the_python_package_works)
{
    if (IS_SANITIZED)
        SKIP_TEST("Python cannot load a sanitized library");
    if (access(in_source("build/tools/nvtx/nvtx"), F_OK) < 0)
        SKIP_TEST("the nvtx package was not fetched");
    setenv("PYTHONPATH", in_source("build/tools/nvtx"), 1);
    record(WORDS(getenv("PROFD_TEST_PYTHON"), "-B", "-c",
                 "import nvtx\n"
                 "@nvtx.annotate(domain='model', category='layers')\n"
                 "def forward():\n"
                 "    nvtx.mark('loss', payload=0.5)\n"
                 "epoch = nvtx.start_range('epoch', domain='model')\n"
                 "for step in range(2):\n"
                 "    with nvtx.annotate(f'step {step}', payload=step):\n"
                 "        forward()\n"
                 "nvtx.push_range()\n"
                 "nvtx.pop_range()\n"
                 "nvtx.end_range(epoch)\n"));
    assert_query("SELECT category, name, depth, args ->> 'payload', args ->> 'category'"
                 " FROM spans WHERE NOT open ORDER BY ts",
                 "nvtx,step 0,0,0, model,forward,1,,layers nvtx,step 1,0,1, "
                 "model,forward,1,,layers nvtx,(unnamed),0,,");
    assert_query("SELECT name, args ->> 'payload' FROM instants", "loss,0.5 loss,0.5");
    assert_query("SELECT category, name, open FROM async_spans", "model,epoch,0");
    trace_export_all();
    cr_assert_str_eq(perfetto_query("trace.json", "SELECT count(*) FROM slice"), "[8]");
}
