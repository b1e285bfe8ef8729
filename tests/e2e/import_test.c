/* `profctl import` on small traces, sound and broken. No daemon runs. */
#include "tests/support/trace.h"

#include <sys/stat.h>

FOLDER_SUITE(import);

#define SPAN(name, ts, dur)                                                                        \
    "{'ph':'X','name':'" name "','pid':1,'tid':2,'ts':" #ts ",'dur':" #dur "}"
#define A SPAN("a", 1, 1)
#define B SPAN("b", 3, 1)
#define NAMES "SELECT name FROM spans ORDER BY ts"
#define LOSSES "SELECT reason, events FROM losses ORDER BY 1"
#define assert_imported(sql, expected) assert_query_in("s.db", sql, expected)

/* An apostrophe stands for a quote. */
static const char *write_trace(const char *path, const char *text)
{
    char *json = (char *)format("%s", text);
    for (char *at = json; (at = strchr(at, '\''));)
        *at = '"';
    write_file(path, json, strlen(json));
    return path;
}

/* Gives the messages. The session must export as a valid trace. */
static const char *import(const char *text)
{
    unlink("s.db");
    const char *messages = profctl("import", write_trace("in.json", text), "-o", "s.db").errors;
    profctl("export", "s.db", "-o", "out.json");
    trace_check(WORDS("out.json"));
    return messages;
}

static const char *shell(const char *script)
{
    return run_ok(WORDS("sh", "-ec", script, built("bin/profctl"))).errors;
}

Test(import, unsorted_spans_become_a_tree_with_exact_times)
{
    cr_assert_null(strstr(
        import("{'other':[{'ph':'X'},']\\''],'traceEvents':["
               "{'ph':'E','pid':1,'tid':2,'ts':1798170000000090.009,'args':{'b':2,'a':3}}," SPAN(
                   "inner", 1798170000000010.001,
                   5) "," SPAN("outer", 1798170000000010.001,
                               2e1) "," SPAN("crossing", 1798170000000020,
                                             15.0004) ","
                                                      "{'ph':'B','name':'all','pid':1,'tid':2,'ts':"
                                                      "'1798170000000000','args':{'a':1}}]}"),
        "repaired"));
    assert_imported(
        "SELECT name, ts - 1798170000000000000, dur, self_dur, depth, (SELECT name FROM "
        "spans WHERE id = s.parent_id) FROM spans s ORDER BY ts, depth",
        "all,0,90009,55009,0, outer,10001,20000,15000,1,all inner,10001,5000,5000,2,outer "
        "crossing,20000,15000,15000,1,all");
    assert_imported("SELECT args ->> 'a', args ->> 'b' FROM spans WHERE name = 'all'", "3,2");
    assert_imported("SELECT total, self FROM op_stats WHERE name = 'outer'", "20000,15000");
}

Test(import, any_id_names_its_own_process_and_thread)
{
    import("[{'ph':'X','name':'a','pid':18446744073709551615,'tid':9223372036854775809,'ts':0,'dur'"
           ":1},"
           "{'ph':'X','name':'b','pid':'Spans','tid':'Some thread','ts':1,'dur':1},"
           "{'ph':'X','name':'c','pid':0.0,'ts':2,'dur':1},"
           "{'ph':'M','name':'process_name','pid':0,'args':{'name':'python'}},"
           "{'ph':'M','name':'process_labels','pid':0,'args':{'labels':'GPU 0'}},"
           "{'ph':'M','name':'process_name','pid':5,'args':{'name':'idle'}}]");
    assert_imported(
        "SELECT p.pid, p.name, tid, t.name FROM processes p JOIN threads t USING "
        "(process_id) ORDER BY p.start_ts",
        "-1,process,-9223372036854775807,thread ,Spans,,Some thread 0,python (GPU 0),,thread");
    assert_imported("SELECT pid FROM spans ORDER BY ts", "-1  0");
    assert_json(trace_find(trace_load("out.json"), "M", "process_name", 1), "args.name",
                "\"Spans\"");
}

Test(import, arguments_keep_their_types_and_nesting)
{
    import("[{'ph':'i','name':'\\u00e9\\ud83d\\ude00','ts':1,'args':{'int':-9223372036854775808,"
           "'huge':18446744073709551616,'real':0.1,'small':-2.5e-7,'yes':true,'none':null,"
           "'deep':{ 'list' : [1, -0.5, 'a\\nb', [], {}, 9007199254740993] }}}]");
    json_t *rows = json_parse(
        profctl("query", "-s", "s.db", "--format", "json", "SELECT name, args FROM instants")
            .output);
    assert_json(rows, "0.name", "\"é😀\"");
    cr_assert_str_eq(json_string_value(json_at(rows, "0.args")),
                     "{\"int\":-9223372036854775808,\"huge\":\"18446744073709551616\",\"real\":0.1,"
                     "\"small\":-2.5e-07,\"yes\":true,\"none\":null,"
                     "\"deep\":{\"list\":[1,-0.5,\"a\\nb\",[],{},\"9007199254740993\"]}}");
}

Test(import, each_series_of_a_counter_is_a_counter)
{
    import("[{'ph':'C','name':'memory','ts':1,'args':{'used':5,'free':'2.5','unit':'MB'}},"
           "{'ph':'C','name':'calls','ts':2,'args':{'calls':1}},"
           "{'ph':'C','name':'queue','id':7,'ts':3,'args':{'value':-1}}]");
    assert_imported("SELECT name, value FROM counters ORDER BY 1",
                    "calls,1.0 memory free,2.5 memory used,5.0 queue id: 7,-1.0");
    assert_imported(LOSSES, "import_counter,1");
}

Test(import, async_ends_find_their_own_begins)
{
    import("[{'ph':'b','name':'child','id':0,'pid':1,'ts':10},{'ph':'e','name':'child','id':0,'pid'"
           ":1,'ts':20},"
           "{'ph':'b','name':'child','id':0,'pid':1,'ts':10},{'ph':'e','name':'child','id':0,'pid':"
           "1,'ts':30},"
           "{'ph':'b','name':'rank','id':'0x1f','pid':1,'ts':40},{'ph':'b','name':'rank','id':'"
           "0x1f','pid':2,'ts':41},"
           "{'ph':'e','id':'0x1f','pid':1,'tid':9,'ts':42,'args':{'x':1}},{'ph':'e','id':'0x1f','"
           "pid':2,'ts':50},"
           "{'ph':'S','name':'old','id2':{'local':'a'},'pid':1,'ts':51},"
           "{'ph':'F','name':'old','id2':{'local':'a'},'pid':2,'ts':60}]");
    assert_imported(
        "SELECT name, pid, dur / 1000, open, args ->> 'x' FROM async_spans ORDER BY ts, dur",
        "child,1,10,0, child,1,20,0, rank,1,2,0,1 rank,2,9,0, old,1,9,1,");
    assert_imported(LOSSES, "unmatched_end,1");
}

Test(import, flows_of_each_form_join_the_right_spans_across_processes)
{
    import("[" SPAN("a", 0, 10) "," SPAN(
        "c", 40,
        10) ",{'ph':'X','name':'b','pid':7,'ts':20,'dur':10},"
            "{'ph':'s','name':'n','id':1,'pid':1,'tid':2,'ts':5},{'ph':'t','name':'n','id':1,'pid':"
            "7,'ts':20},"
            "{'ph':'f','name':'n','id':1,'pid':1,'tid':2,'ts':35},"
            "{'ph':'f','bp':'e','name':'alone','id':1,'pid':1,'tid':2,'ts':41},"
            "{'ph':'X','name':'d','pid':7,'ts':60,'dur':1,'bind_id':'0x1','flow_out':true},"
            "{'ph':'X','name':'e','pid':7,'ts':70,'dur':1,'bind_id':'0x1','flow_in':true}]");
    assert_imported("SELECT (SELECT name FROM spans WHERE id = from_span_id),"
                    " (SELECT name FROM spans WHERE id = to_span_id) FROM flows ORDER BY ts",
                    "a,b b,c ,c d,e");
    assert_json(trace_load("out.json"), "profd.left_out.flows", "1");
    profctl("export", "s.db", "--pid", "7", "-o", "one.json");
    assert_json(trace_load("one.json"), "profd.counts.flows", "1");
    profctl("save", "s.db", "--pid", "1", "-o", "saved.db");
    profctl("export", "saved.db", "-o", "saved.json");
    assert_json(trace_load("saved.json"), "profd.counts.flows", "0");
    cr_assert_str_eq(perfetto_query("out.json",
                                    "SELECT a.name || b.name FROM flow JOIN slice a ON a.id = "
                                    "slice_out JOIN slice b ON b.id = slice_in ORDER BY 1"),
                     "[\"ab\"] [\"bc\"] [\"de\"]");
}

Test(import, pytorchs_kernels_launches_steps_and_rank_reach_their_tables)
{
    import(
        "{'deviceProperties':[{'id':1,'name':'A100','numSms':108}],'distributedInfo':{'rank':3,"
        "'world_size':8},'host_name':'node','traceEvents':["
        "{'ph':'X','cat':'kernel','name':'gemm','pid':1,'tid':7,'ts':11,'dur':4,'args':{'device':1,"
        "'stream':7,'correlation':5,'grid':[2,1,1]}},"
        "{'ph':'X','cat':'user_annotation','name':'ProfilerStep#12','pid':90,'tid':90,'ts':0,'dur':"
        "50},"
        "{'ph':'X','cat':'cpu_op','name':'aten::mm','pid':90,'tid':90,'ts':10,'dur':9},"
        "{'ph':'X','cat':'cuda_runtime','name':'cudaLaunchKernel','pid':90,'tid':90,'ts':12,'dur':"
        "2,"
        "'args':{'correlation':5}},{'ph':'s','cat':'ac2g','name':'ac2g','id':5,'pid':90,'tid':90,'"
        "ts':12}"
        "],'baseTimeNanoseconds':1711964646000000001}");
    assert_imported(
        "SELECT name, ts, pid, device, stream, launch_latency, step, span_name FROM kernels",
        "gemm,1711964646000011001,90,1,7,-1000,12,aten::mm");
    assert_imported("SELECT rank, pid, step, dur FROM steps", "3,90,12,50000");
    assert_imported("SELECT pid, host, rank, world_size FROM processes", "90,node,3,8");
    assert_imported("SELECT number, name, multiprocessors FROM gpus", "1,A100,108");
    assert_json(trace_find(trace_load("out.json"), "X", "gemm", 0), "args.grid", "[2,1,1]");
}

#define LAUNCH(pid, id)                                                                            \
    "{'ph':'X','cat':'cuda_runtime','pid':" #pid ",'ts':1,'dur':1,'args':{'correlation':" #id "}}" \
    ","
#define KERNEL(gpu, id)                                                                            \
    "{'ph':'X','cat':'kernel','pid':" #gpu ",'ts':5,'dur':1,'args':{'device':" #gpu                \
    ",'stream':7,'correlation':" #id "}},"

Test(import, a_kernel_that_either_rank_could_have_launched_goes_to_neither)
{
    import("[" LAUNCH(90, 1) LAUNCH(91, 1) LAUNCH(91, 2) KERNEL(0, 1) KERNEL(1, 2) KERNEL(2, 3));
    assert_imported("SELECT device, pid, launch_latency FROM kernels ORDER BY 1",
                    "0,0, 1,91,4000 2,2,");
    assert_imported(LOSSES, "import_launch,1");
}

Test(import, each_fault_is_repaired_and_named)
{
    static const char *const cases[][3] = {
        {"{'traceEvents':[" A "," B, "a b", "closing text"},
        {"[" A ",\n" B ",\n", "a b", "closing text"},
        {A ",\n" B "\n],\n'displayTimeUnit':'ms'}", "a b", "opening text"},
        {",\n" A ",\n" B, "a b", "opening text"},
        {A "\n" B "\n", "a b", "a comma"},
        {"{'traceEvents':[" A "," B ",],}", "a b", "repaired 2: a comma"},
        {"[{'ph':'X','name':'a','ts':1,'dur':1,'args':{'x':[1,],},}]", "a", "a comma"},
        {"\xef\xbb\xbf[" A "]", "a", "byte-order mark"},
        {"{'traceEvents':[" A "]}{'traceEvents':[" B "]}", "a b", "another trace followed"},
        {"{'traceEvents':[" A ",\n{'traceEvents':[" B "]}", "a b", "another trace followed"},
        {"[{'ph':'X','name':'a','ts':1,'dur':1,'args':{'x':NaN,'y':[-Infinity]}}]", "a",
         "bare NaN"},
        {"[" SPAN("a\xff", 1, 1) "," SPAN("\\ud800", 2, 1) "]", "a\xef\xbf\xbd \xef\xbf\xbd",
         "repaired 2: invalid"},
        {"[" SPAN("a\x01z", 1, 1) "]", "a\x01z", "control character"},
        {"[" SPAN("C:\\dir\\new\\", 1, 1) ",\n" B "]", "C:\\dir\\new\\ b", "unescaped"},
        {"[" SPAN("f('x', 'y')", 1, 1) "," B "]", "\"f(\"\"x\"\", \"\"y\"\")\" b", "unescaped"},
        {"[{'ph':'X','ts':1,'dur':1,'name':'say 'hi''}]", "\"say \"\"hi\"\"\"", "unescaped"},
        {"[{'ph':'B','name':'a','ts':1}," B "]", "a b", "a span had no end"},
        {"[" SPAN("a", -5, 1) "," B "]", "a b", "below zero"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        const char *messages = import(cases[index][0]);
        cr_assert(strstr(messages, cases[index][2]), "%s\n%s", cases[index][0], messages);
        assert_imported(NAMES, cases[index][1]);
        assert_imported(LOSSES, "");
    }
}

Test(import, whatever_is_skipped_is_counted_and_shown_in_exports)
{
    const char *messages = import(
        "[" A ",{'ph':'X','name':'x', 'name':'y'z','ts':2,'dur':1},\n{'ph':'X','name':'torn\n" B
        ",{'ph':'O','ts':1},{'name':'none'},{},{'ph':'X','ts':'soon','dur':1}," SPAN(
            "negative", 1, -1) "," SPAN("late", 1e19, 1) ",{'ph':'E','ts':2},{'ph':'X','na");
    assert_contains(messages, "in.json: skipped 2 (import_unreadable)");
    assert_imported(NAMES, "a b");
    assert_imported(LOSSES,
                    "import_cut, import_phase,2 import_time,3 import_unreadable,2 unmatched_end,1");
    assert_contains(profctl("export", "s.db", "-o", "out.json").errors,
                    "missing (import_cut): an unknown number of events");
}

Test(import, a_file_cut_at_any_byte_keeps_every_whole_event, SLOW)
{
    const char *first = "{'traceEvents':[" A;
    const char *whole =
        format("%s, {'name':'\\u00e9','ph':'X','ts':3.5e0,'dur':1,'args':{'a':[true]}}]}", first);
    for (size_t size = strlen(first); size < strlen(whole); size++) {
        unlink("s.db");
        profctl("import", write_trace("in.json", format("%.*s", (int)size, whole)), "-o", "s.db");
        bool is_in_event = size > strlen(first) + 2 && size < strlen(whole) - 2;
        assert_imported("SELECT count(*), (SELECT group_concat(reason) FROM losses) FROM spans",
                        is_in_event                ? "1,import_cut"
                        : size < strlen(whole) - 2 ? "1,"
                                                   : "2,");
    }
}

Test(import, later_fragments_get_the_first_ones_names_and_whole_files_their_own)
{
    mkdir("dumps", 0700);
    write_trace(
        "dumps/2.json",
        "{'traceEvents':[{'ph':'M','name':'process_name','pid':1,'args':{'name':'cpu/0'}}," A);
    write_trace("dumps/9.json", ",\n" B);
    write_trace("dumps/10.json", ",\n" SPAN("c", 5, 1) "],'displayTimeUnit':'ms'}");
    write_trace("dumps/11.json", "[" SPAN("d", 7, 1) "]");
    write_trace("dumps/config.json", "{'name':'no trace'}");
    write_trace("dumps/notes.txt", A);
    const char *messages = profctl("import", "dumps", "dumps/9.json", "-o", "s.db").errors;
    assert_contains(messages, "left out dumps/config.json: it is no Chrome trace");
    assert_contains(messages, "left out dumps/9.json: it is the same file as dumps/9.json");
    assert_imported(
        "SELECT group_concat(spans.name, ''), processes.name FROM spans JOIN processes USING "
        "(process_id) GROUP BY process_id",
        "abc,cpu/0 d,process");
}

Test(import, packed_files_and_standard_input_are_read_even_when_cut)
{
    write_trace("head", "[" A ",");
    write_trace("tail", B "]");
    shell("for pack in gzip zstd; do cat head | $pack > both; cat tail | $pack >> both;"
          "\"$0\" import - -o $pack.db < both; head -c -50 both | \"$0\" import - -o cut-$pack.db; "
          "done");
    for (const char *const *pack = WORDS("gzip", "zstd"); *pack; pack++) {
        assert_query_in(format("%s.db", *pack), NAMES, "a b");
        assert_query_in(format("cut-%s.db", *pack), LOSSES, "import_cut,");
    }
}

Test(import, what_is_no_trace_gets_an_error_and_no_output)
{
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"Hello", "no event with a `ph`"},
        {"[1, 2]", "no event with a `ph`"},
        {"[{'name':'x','ph':7.2}]", "no event with a `ph`"},
        {"{'name':'package','version':'1.0'}", "no `traceEvents`"},
        {"\xff\xfe[", "UTF-16; convert it"},
        {"PK\x03\x04" A, "a zip archive"},
    };
    write_trace("good.json", "{'traceEvents':[]}");
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        write_trace("in.json", cases[index][0]);
        assert_fails(1, cases[index][1], "import", "good.json", "in.json", "-o", "s.db");
    }
    assert_fails(1, "cannot read absent.json", "import", "absent.json", "-o", "s.db");
    assert_fails(2, "use -o good.db", "import", "good.json", "-o", "good.json");
    assert_fails(2, "such as -o imported.db", "import", "good.json", "-o", "good");
    cr_assert_str_eq(run_ok(WORDS("ls", "-A")).output, "good.json\nin.json\n");
    profctl("import", "good.json", "-o", "s.db");
    profctl("export", "s.db", "-o", "empty.json");
    trace_check(WORDS("empty.json"));
    assert_fails(1, "s.db is a session, and would be lost", "import", "good.json", "-o", "s.db");
    assert_fails(1, "a session needs no import", "import", "s.db", "-o", "again.db");
}

Test(import, a_full_disk_leaves_no_output)
{
    write_trace("in.json", "[" A "]");
    assert_contains(shell("ulimit -f 8; ! \"$0\" import in.json -o s.db"), "cannot write s.db");
    cr_assert_neq(access("s.db", F_OK), 0);
}

Test(import, profds_own_trace_comes_back_with_its_steps_errors_and_gaps)
{
    daemon_start();
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "end; step 4; begin forever; error wrong");
    profctl("stop");
    puppet_finish(&puppet);
    profctl("export", "s", "-o", "own.json");
    profctl("import", "own.json", "-o", "s.db");
    static const char *const queries[] = {
        "SELECT name, ts, dur, open, error, step, args FROM spans",
        "SELECT step, ts, open FROM steps", "SELECT ts, kind, message, pid, tid FROM errors",
        LOSSES};
    for (size_t index = 0; index < COUNT_OF(queries); index++) {
        cr_assert_str_not_empty(query_in("s", queries[index]));
        assert_imported(queries[index], query_in("s", queries[index]));
    }
}

#define RANK(rank) "{'distributedInfo':{'rank':" #rank "},'traceEvents':["
#define RANKS_AND_TIMES "SELECT rank, ts FROM spans JOIN processes USING (process_id) ORDER BY ts"

Test(import, traces_in_one_file_keep_their_own_ranks_and_base_times)
{
    import(RANK(0) A "],'baseTimeNanoseconds':10000}" RANK(1) A "],'baseTimeNanoseconds':20000}");
    assert_imported(RANKS_AND_TIMES, "0,11000 1,21000");
    import(RANK(0) A ",{'ph':'X','na" RANK(1) B "]}");
    assert_imported(RANKS_AND_TIMES, "0,1000 1,3000");
    assert_imported(LOSSES, "import_unreadable,1");
}

Test(import, damage_does_not_take_the_rank_or_the_base_time_with_it)
{
    import("{'traceEvents':[" A ",{'ph':?}],'baseTimeNanoseconds':10000,"
           "'distributedInfo':{'rank':3}}");
    assert_imported(RANKS_AND_TIMES, "3,11000");
    assert_contains(
        import("{'traceName':'a'b',\n'distributedInfo':{'rank':3},'traceEvents':[" A "]}"),
        "unescaped");
    assert_imported(RANKS_AND_TIMES, "3,1000");
    import("{'distributedInfo':{'rank':?},'traceEvents':[" A "],'samples':[{'ts':1}]}");
    assert_imported(LOSSES, "import_phase,1 import_unreadable,1");
    import(format("{'distributedInfo':{'rank':3,'groups':'%2000000s'},'traceEvents':[" A "]}", ""));
    assert_imported(RANKS_AND_TIMES, "3,1000");
}

#define COLOURED(name, ts) "{'cname':'good','ph':'X','name':'" name "','dur':1,'ts':" #ts "}"

Test(import, events_are_found_after_damage_whatever_their_first_key)
{
    import(COLOURED("a", 1) ",{'cname':?,'ph':'X'},{'cname':?,'ph':'X'}," COLOURED("b", 3));
    assert_imported(NAMES, "a b");
    assert_imported(LOSSES, "import_unreadable,2");
}

#define EDGE(phase, name, ts) "{'ph':'" phase "','name':'" name "','pid':1,'tid':2,'ts':" #ts "},"

Test(import, a_begin_is_inside_the_longer_spans_that_start_with_it)
{
    const char *pairs = EDGE("B", "b", 0) EDGE("B", "c", 0) EDGE("E", "c", 10) EDGE("E", "b", 30);
    const char *same_start = SPAN("a", 0, 100) "," SPAN("between", 0, 20) "," SPAN("d", 0, 5);
    import(format("[%s%s," SPAN("later", 40, 1) "]", pairs, same_start));
    assert_imported("SELECT name, self_dur / 1000, depth, (SELECT name FROM spans WHERE id = "
                    "s.parent_id) FROM spans s ORDER BY ts, depth",
                    "a,69,0, b,10,1,a between,10,2,b c,5,3,between d,5,4,c later,1,1,a");
}

Test(import, a_name_is_found_among_other_arguments_and_may_be_a_number)
{
    import("[" A
           ",{'ph':'M','name':'thread_name','pid':1,'tid':2,'args':{'kind':'cpu','name':'main'}},"
           "{'ph':'M','name':'process_name','pid':1,'args':{'name':7}}]");
    assert_imported("SELECT p.name, t.name FROM processes p, threads t", "7,main");
}

Test(import, an_end_or_a_base_time_out_of_range_is_counted)
{
    import("{'baseTimeNanoseconds':4e18,'traceEvents':[" A "," SPAN("long", 2e15, 2e15) "]}");
    assert_imported(NAMES, "a");
    assert_imported(LOSSES, "import_time,2");
}

Test(import, a_zstd_file_may_start_with_any_frame_to_skip)
{
    write_trace("in.json", "[" A "]");
    for (const char *const *first = WORDS("P", "^"); *first; first++) {
        shell(format("{ printf '%s*M\\030\\001\\0\\0\\0x'; zstd < in.json; } > in.zst", *first));
        profctl("import", "in.zst", "-o", format("%s.db", *first));
        assert_query_in(format("%s.db", *first), NAMES, "a");
    }
}

Test(import, a_zstd_window_that_is_too_large_gets_its_remedy)
{
    write_trace("in.json", "[" A "]");
    shell("cat in.json | zstd --long=28 > in.zst");
    assert_fails(1, "`zstd -dc --long=31`", "import", "in.zst", "-o", "s.db");
}

Test(import, long_names_are_repaired_wherever_a_block_of_the_file_ends)
{
    const char *events = "";
    for (int count = 0; count < 12; count++)
        events = format("%s" SPAN("say 'hi' %50000s", 1, 1) ",\n", events, "");
    import(events);
    assert_imported("SELECT count(*), (SELECT count(*) FROM losses) FROM spans", "12,0");
}

Test(import, spans_that_end_on_one_picosecond_still_nest)
{
    import("[" SPAN("a", 10.123456, 50.0001) "," SPAN("b", 10.123956, 49.9996) "," SPAN(
        "c", 20.0006, 40.122956) "," SPAN("d", 30.0007, 0.0007) "]");
    assert_imported("SELECT ts, ts + dur, depth FROM spans ORDER BY ts",
                    "10123,60124,0 10124,60124,1 20001,60124,2 30001,30001,3");
}
