/* Each call of the C interface, as SQL and the trace show it. */
#include "tests/support/trace.h"

DAEMON_SUITE(events);

static void record_commands(const char *commands)
{
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, commands);
    puppet_finish(&puppet);
    profctl("stop");
}

Test(events, spans_know_their_parent_depth_step_and_self_time)
{
    record_commands("begin a; step 7; begin b; span c; flush 60000; text d; end; end; step_end;"
                    "span e; end");
    assert_query("SELECT s.name, p.name, s.depth, s.step, s.open FROM spans s"
                 " LEFT JOIN spans p ON p.id = s.parent_id ORDER BY s.ts",
                 "a,,0,,0 b,a,1,7,0 c,b,2,7,0 d,b,2,7,0 e,a,1,,0");
    assert_query("SELECT count(*) FROM spans p WHERE self_dur ="
                 " dur - (SELECT total(dur) FROM spans c WHERE c.parent_id = p.id)",
                 "5");
    assert_query("SELECT count(*) FROM op_stats o JOIN spans s USING (name) WHERE o.count = 1"
                 " AND total = dur AND self = self_dur AND min = dur AND max = dur",
                 "5");
}

Test(events, arguments_go_to_the_innermost_span_or_the_next_event)
{
    record_commands("arg nowhere 0; begin a; arg early 1; begin b; arg inner 2; end; flush 60000;"
                    "arg late 3; arg early 4; next; arg x 5; flush 60000; arg y 6; instant i;"
                    "next; arg z 7; span c; next; arg last 8; end");
    assert_query("SELECT name, key, value FROM (SELECT name, args, ts FROM spans UNION ALL"
                 " SELECT name, args, ts FROM instants), json_each(args) ORDER BY ts, key",
                 "a,early,4 a,last,8 a,late,3 b,inner,2 i,x,5 i,y,6 c,z,7");
    assert_query("SELECT reason, sum(events) FROM losses", "arguments,1");
}

Test(events, a_step_ends_the_one_before)
{
    record_commands("step 1; step 2; step_end; step_end; step 5");
    assert_query("SELECT step, open FROM steps ORDER BY ts", "1,0 2,0 5,1");
    assert_query("SELECT a.ts + a.dur = b.ts FROM steps a, steps b WHERE a.step = 1 AND b.step = 2",
                 "1");
}

Test(events, an_error_marks_its_span_alone)
{
    record_commands("begin outer; begin failing; error boom; flush 60000; end; span later; end");
    assert_query("SELECT name FROM spans WHERE error", "failing");
    assert_query("SELECT kind, message, name FROM errors JOIN spans ON id = span_id",
                 "error,boom,failing");
    json_t *trace = trace_export_all();
    assert_json(trace_find(trace, "X", "failing", 0), "args", "{\"error\":true}");
    assert_json(trace_find(trace, "i", "error", 0), "args.message", "\"boom\"");
}

Test(events, async_spans_pair_by_name_and_id)
{
    record_commands(
        "async_begin a 1; async_begin b 1; async_begin a 2; flush 60000; async_end a 1;"
        "async_end b 1; async_end b 9; async_begin n 3; async_begin n 3; async_end n 3");
    assert_query("SELECT name, async_id, open FROM async_spans ORDER BY ts",
                 "a,1,0 b,1,0 a,2,1 n,3,1 n,3,0");
    assert_query("SELECT reason, events FROM losses", "unmatched_end,1");
}

Test(events, a_flow_binds_to_the_latest_out)
{
    record_commands("begin a; out 1; end; begin b; out 1; end; flush 60000; begin c; in 1; end;"
                    "begin d; in 1; in 2; out 3; end");
    assert_query(
        "SELECT flow_id, f.name, t.name FROM flows LEFT JOIN spans f ON f.id = from_span_id"
        " JOIN spans t ON t.id = to_span_id ORDER BY t.ts, flow_id",
        "1,b,c 1,b,d 2,,d");
    assert_json(trace_export_all(), "profd.left_out.flows", "3");
    cr_assert_str_eq(perfetto_query("trace.json",
                                    "SELECT a.name, b.name FROM flow JOIN slice a ON"
                                    " a.id = slice_out JOIN slice b ON b.id = slice_in"),
                     "[\"b\",\"c\"] [\"b\",\"d\"]");
}

Test(events, what_one_thread_hands_to_another_always_pairs_up)
{
    setenv("PROFD_BLOCK", "1", 1);
    record_scenario("handovers");
    assert_query("SELECT count(*), sum(from_tid != to_tid) FROM flows", "100000,100000");
    assert_query("SELECT count(*), sum(open), sum(tid != end_tid) FROM async_spans",
                 "100000,0,100000");
    assert_query("SELECT kind, count(*) FROM allocations GROUP BY 1", "alloc,100000 free,100000");
    assert_query("SELECT count(*) FROM losses", "0");
}

Test(events, a_bad_free_is_recorded_with_its_span_and_counters_stay_right)
{
    record_commands("begin maker; alloc heap 0x10 100; alloc heap 0x20 30; alloc other 0x10 5; end;"
                    "begin first; free heap 0x10; end; begin second; free heap 0x10; end;"
                    "begin stray; free heap 0x99; end; alloc heap 0x10 1; free heap 0x10");
    assert_query("SELECT kind, size, live_bytes FROM allocations WHERE pool = 'heap' ORDER BY ts",
                 "alloc,100,100 alloc,30,130 free,100,30 double_free,100,30 unknown_free,0,30"
                 " alloc,1,31 free,1,30");
    assert_query(
        "SELECT a.name, b.name, c.name FROM allocations JOIN spans a ON a.id = alloc_span_id"
        " JOIN spans b ON b.id = first_free_span_id JOIN spans c ON c.id = span_id",
        "maker,first,second");
    assert_query("SELECT kind, name FROM errors JOIN spans ON id = span_id ORDER BY errors.ts",
                 "double_free,second unknown_free,stray");
    assert_query("SELECT value FROM counters WHERE name = 'heap live bytes' ORDER BY ts",
                 "100.0 130.0 30.0 31.0 30.0");
}

Test(events, live_bytes_never_wrap)
{
    record_commands("alloc p 1 0x7fffffffffffffff; alloc p 2 0x7fffffffffffffff; alloc p 3 5; free "
                    "p 1; free p 2");
    assert_query("SELECT count(*) FROM allocations WHERE live_bytes = 0x7fffffffffffffff", "4");
    assert_query("SELECT live_bytes FROM allocations ORDER BY ts DESC LIMIT 1", "5");
}

Test(events, a_free_of_a_block_from_before_the_recording_is_no_fault)
{
    struct process puppet = puppet_start();
    puppet_do(&puppet, "alloc heap 0x10 100; async_begin request 1; flush 60000");
    profctl("start", "s");
    puppet_do(&puppet, "free heap 0x10; free heap 0x10; async_end request 1");
    profctl("stop");
    assert_query("SELECT kind, live_bytes FROM allocations", "untracked_free,0 double_free,0");
    assert_query("SELECT kind FROM errors", "double_free");
    assert_query("SELECT name, start_unknown FROM async_spans", "request,1");
    puppet_finish(&puppet);
}

Test(events, awkward_text_stays_text)
{
    static const char *const expected[] = {
        "quote\" back\\slash",
        "line\nfeed\ttab\x01\x1b[31m\x7f",
        "bad\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD",
        "emoji \U0001F525",
        "'); DROP TABLE names; --",
        "=1+1,\"x\"",
        "",
    };
    record_scenario("awkward_text");
    json_t *trace = trace_export_all();
    json_t *rows = json_parse(
        profctl("query", "--format", "json", "SELECT name, args FROM spans ORDER BY ts").output);
    for (size_t index = 0; index < COUNT_OF(expected); index++) {
        const char *text = expected[index];
        json_t *span = trace_find(trace, "X", text, 0);
        cr_assert_str_eq(json_string_value(json_at(span, "cat")), text);
        cr_assert_str_eq(json_string_value(json_object_get(json_at(span, "args"), text)), text);
        cr_assert_eq(trace_count(trace, "i", text) + trace_count(trace, "C", text), 2);
        json_t *row = json_array_get(rows, index);
        cr_assert_str_eq(json_string_value(json_at(row, "name")), text);
        json_t *args = json_parse(json_string_value(json_at(row, "args")));
        cr_assert_str_eq(json_string_value(json_object_get(args, text)), text);
    }
    const char *shown = profctl("stats").output;
    assert_contains(shown, "line\\nfeed\\ttab\\x01\\x1b[31m\\x7f");
    cr_assert_null(strchr(profctl("show").output, '\x1b'));
    assert_query("SELECT name FROM spans WHERE name LIKE '=%'", "\"'=1+1,\"\"x\"\"\"");
    cr_assert_str_eq(perfetto_query("trace.json", "SELECT count(*) FROM slice"), "[21]");
}

Test(events, extreme_numbers_and_clashing_keys_survive)
{
    record_scenario("awkward_values");
    json_t *trace = trace_export_all();
    json_t *numbers = trace_find(trace, "X", "numbers", 0);
    assert_json(numbers, "args.least", "\"-9223372036854775808\"");
    assert_json(numbers, "args.most", "\"9223372036854775807\"");
    assert_json(numbers, "args.safe", "9007199254740992");
    assert_json(numbers, "args.nan", "\"NaN\"");
    assert_json(numbers, "args.infinite", "\"-Infinity\"");
    assert_json(numbers, "args.tiny", "\"4.94065645841247e-324\"");
    cr_assert_eq(json_real_value(json_at(numbers, "args.third")), 1.0 / 3);
    assert_json(trace_find(trace, "X", "keys", 0), "args",
                "{\"again\":\"later\",\"user.open\":1,\"user.user.open\":2,\"user.clipped\":3,"
                "\"\uFFFD\":5}");
    assert_json(trace, "profd.left_out", "{\"flows\":0,\"counter_samples\":2}");
    assert_query("SELECT args ->> 'least', args ->> 'most' FROM spans WHERE name = 'numbers'",
                 "-9223372036854775808,9223372036854775807");
    assert_query("SELECT step FROM steps ORDER BY ts", "-9223372036854775808 9223372036854775807");
    cr_assert_str_eq(
        perfetto_query("trace.json", "SELECT count(*), count(DISTINCT track_id) FROM counter"),
        "[3,2]");
}

Test(events, keys_of_any_size_arrive_whether_or_not_the_compiler_knows_them)
{
    setenv("PROFD_BLOCK", "1", 1);
    record_scenario("keys_of_each_size", "k");
    assert_query(
        "SELECT key, sum(value) FROM spans, json_each(args) WHERE name = 'known' GROUP BY 1",
        "\"\",4498500 (null),3000 12345678,1500.0 12345678a,6000 12345678abcdefgh,9000 "
        "12345678abcdefghA,15000 12345678abcdefghABCDEFGH,18000 "
        "12345678abcdefghABCDEFGH!,21000 abcdefgh12345678,12000");
    assert_query("SELECT count(*) FROM spans, json_each(args) WHERE name = 'unknown'"
                 " AND length(key) = value AND trim(key, 'k') = ''",
                 "3000");
}

Test(events, null_is_accepted_and_errno_is_kept)
{
    record_scenario("nulls_and_errno");
    assert_query("SELECT name, count(*) FROM spans GROUP BY 1", "(invalid name),3 (null),2");
    assert_query("SELECT pool, size FROM allocations", "(null),8");
}

Test(events, what_is_past_a_limit_is_marked_or_counted)
{
    record_scenario("limits");
    assert_query("SELECT length(CAST(name AS BLOB)), substr(name, -7) FROM spans"
                 " WHERE category = 'long'",
                 "65536,\U0001F525\u2026[cut] 65536,\U0001F525\u2026[cut]");
    assert_query("SELECT count(*) FROM spans, json_each(args) WHERE name = 'many arguments'", "64");
    assert_query("SELECT count(*), max(depth), sum(open) FROM spans WHERE name = 'deep'",
                 "1024,1023,0");
    assert_query("SELECT depth, open FROM spans WHERE name = 'after'", "0,0");
    assert_query("SELECT reason, sum(events) FROM losses GROUP BY 1",
                 "arguments,6 too_deep,6 unmatched_end,3");
    trace_export_all();
}

Test(events, names_past_a_million_overflow_and_are_counted)
{
    record_scenario("many_names");
    assert_query("SELECT name, count(*) FROM spans GROUP BY 1",
                 "(too many names),5 name 999998,1 name 999999,1 one-off,1");
    assert_query("SELECT reason, sum(events) FROM losses", "name_overflow,5");
}

Test(events, more_names_than_the_daemon_remembers_stay_apart)
{
    setenv("PROFD_BLOCK", "1", 1);
    record_scenario("names_in_turn");
    assert_query("SELECT count(*), sum(CAST(name AS INTEGER) = value) FROM counters",
                 "48000,48000");
    assert_query("SELECT count(*) FROM names WHERE category = 'many'", "12000");
}

/* `clock_ahead` is how far the recorded programs' clock is ahead of the host's. */
static void check_times(int64_t clock_ahead)
{
    assert_query(
        format("SELECT count(*), count(DISTINCT pid) FROM spans, meta WHERE key = 'clock_offset'"
               " AND ts - value + %" PRId64
               " BETWEEN (args ->> 'before') - 2000 AND (args ->> 'after') + 2000",
               clock_ahead),
        "1200,2");
    assert_query(
        "SELECT count(*) FROM (SELECT ts - lag(ts + dur) OVER (PARTITION BY thread_id ORDER"
        " BY args ->> 'before') AS gap FROM spans) WHERE gap > 0",
        "1196");
    int64_t start = query_int("SELECT min(ts) FROM spans");
    cr_assert(start < clock_read(CLOCK_REALTIME) && start > clock_read(CLOCK_REALTIME) - HOUR);
}

Test(events, times_agree_with_the_monotonic_clock_across_processes)
{
    record_scenario("clocks");
    check_times(0);
}

Test(events, times_are_right_where_the_kernel_does_not_trust_the_tsc)
{
    const char *hide_tsc =
        "mount --bind source /sys/devices/system/clocksource/clocksource0/current_clocksource";
    write_file("source", "kvm-clock\n", strlen("kvm-clock\n"));
    if (run(WORDS("unshare", "--mount", "sh", "-c", hide_tsc)).status != 0)
        SKIP_TEST("this user may not make a mount namespace");
    profctl("run", "-s", "s", "unshare", "--mount", "sh", "-c",
            format("%s && exec '%s' clocks", hide_tsc, PROGRAM("scenarios")));
    check_times(0);
}

Test(events, times_are_right_from_another_time_namespace)
{
    if (run(WORDS("unshare", "--time", "--fork", "true")).status != 0)
        SKIP_TEST("this user may not make a time namespace");
    profctl("run", "-s", "s", "unshare", "--time", "--fork", "--monotonic=5000",
            PROGRAM("scenarios"), "clocks");
    check_times(5000 * SECOND);
}
