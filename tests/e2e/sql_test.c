/* The three ways to SQL, `stats`, and files that are not what they should be. */
#include "tests/support/trace.h"

DAEMON_SUITE(sql);

static struct process record_live(void)
{
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin whole; step 1; burst 6000; begin rare; instant mark; flush 60000;"
                       "step 2; burst 3000; end; step 3; begin last; burst 10");
    return puppet;
}

Test(sql, pushed_down_conditions_give_what_a_full_scan_gives)
{
    struct process puppet = record_live();
    const char *middle = query_in("s", "SELECT ts FROM spans WHERE name = 'rare'");
    const char *rare = query_in("s", "SELECT id FROM spans WHERE name = 'rare'");
    /* With `+` for `~`, SQLite cannot hand the condition to the table. */
    const char *const conditions[] = {
        format("~ts = %s", middle),
        format("~ts > %s", middle),
        format("~ts <= %s AND ~ts >= %s - 50000.5", middle, middle),
        format("~ts < %s OR ~name = 'last' OR ~id = 1", middle),
        "~name = 'rare'",
        "~name IN ('whole', 'last', 'absent')",
        "~name = 'RARE' COLLATE NOCASE",
        "~step = 2",
        "~step >= 2 AND ~name = 'inner'",
        "~step < 3",
        format("~id = %s", rare),
        format("~parent_id = %s", rare),
        "~parent_id = 1",
        "~process_id = 1 AND ~thread_id = 1",
    };
    for (size_t index = 0; index < COUNT_OF(conditions); index++) {
        const char *results[2];
        for (size_t variant = 0; variant < 2; variant++) {
            char *sql =
                (char *)format("SELECT count(*), sum(id) FROM spans WHERE %s", conditions[index]);
            for (char *mark; (mark = strchr(sql, '~'));)
                *mark = variant ? '+' : ' ';
            results[variant] = query_in("s", sql);
        }
        cr_assert_str_eq(results[0], results[1], "%s", conditions[index]);
        cr_assert_str_neq(results[0], "0,", "%s", conditions[index]);
    }
    assert_query("SELECT count(*) FROM spans WHERE name = 'absent' OR id = 0 OR ts = NULL", "0");
    assert_query("SELECT count(*) FROM spans c JOIN spans p ON p.id = c.parent_id", "18022");
    puppet_finish(&puppet);
}

Test(sql, a_window_narrows_every_table)
{
    struct process puppet = record_live();
    const char *sql = "SELECT name, count, (SELECT group_concat(step) FROM steps) AS steps"
                      " FROM op_stats ORDER BY 1";
    cr_assert_str_eq(profctl("query", "--steps", "3", "--format", "csv", sql).output,
                     "name,count,steps\ninner,10,3\nlast,1,3\nouter,10,3\nwhole,1,3\n");
    puppet_finish(&puppet);
}

Test(sql, query_cannot_write)
{
    record_scenario("brief");
    assert_fails(1, "read-only", "query", "DELETE FROM chunks");
    assert_fails(1, "", "query", "VACUUM INTO 'copy.db'");
    assert_fails(1, "", "query", "ATTACH 'copy.db' AS copy");
    assert_fails(2, "one statement", "query", "SELECT 1; DELETE FROM chunks");
    assert_fails(1, "the tables are spans", "query", "SELECT * FROM slices");
    cr_assert(access("copy.db", F_OK) < 0);
    assert_query("-- a comment\nSELECT count(*) FROM spans; -- all there", "101");
}

Test(sql, each_format_keeps_its_values)
{
    record_scenario("brief");
    const char *sql =
        "SELECT 1 AS a, 'x,\"y\"' AS a, NULL AS n, 0.1 AS r, -9e999 AS i, x'00ff' AS b";
    cr_assert_str_eq(profctl("query", "--format", "json", sql).output,
                     "[\n{\"a\":1,\"a_2\":\"x,\\\"y\\\"\",\"n\":null,\"r\":0.1,\"i\":\"-Infinity\","
                     "\"b\":\"00ff\"}\n]\n");
    cr_assert_str_eq(profctl("query", "--format", "csv", sql).output,
                     "a,a,n,r,i,b\n1,\"x,\"\"y\"\"\",,0.1,-inf,00ff\n");
    cr_assert_str_eq(profctl("query", "--format", "csv", "SELECT NULL AS n UNION SELECT 1").output,
                     "n\n\"\"\n1\n");
    cr_assert_str_eq(
        profctl("query", "SELECT '\u65e5\u672c' AS name, 5 AS count UNION SELECT 'a', 100").output,
        "name  count\na       100\n\u65e5\u672c      5\n");
}

Test(sql, the_shell_and_stock_sqlite_read_the_same_file)
{
    if (IS_SANITIZED)
        SKIP_TEST("the plain sqlite3 cannot load a sanitized extension");
    record_scenario("brief");
    struct process shell = process_start(PROFCTL("shell", "s"));
    fputs("SELECT count(*) AS n FROM spans;\n", shell.input);
    struct outcome outcome = process_finish(&shell);
    cr_assert_str_eq(outcome.output, "n\n101\n", "%s", outcome.errors);
    cr_assert_str_empty(outcome.errors);
    const char *path = strtok((char *)profctl("path", "s").output, "\n");
    const char *stock =
        run_ok(WORDS("sqlite3", path, "SELECT sum(count) FROM op_stats; SELECT * FROM readme"))
            .output;
    cr_assert(starts_with(stock, "101\n"));
    assert_contains(stock, "profctl shell");
    assert_contains(run(WORDS("sqlite3", ":memory:", format(".load '%s'", built("lib/profd/profd")),
                              "SELECT * FROM spans"))
                        .errors,
                    "not a profd session");
}

Test(sql, stats_agree_with_sql_and_can_be_sorted)
{
    struct process puppet = record_live();
    profctl("stop");
    json_t *rows = json_parse(profctl("stats", "--format", "json", "--sort", "name").output);
    json_t *inner = json_array_get(rows, 0);
    cr_assert_eq(json_array_size(rows), 5);
    assert_query(
        "SELECT name, count(*), sum(dur), sum(self_dur), sum(dur) / count(*), min(dur), max(dur)"
        " FROM spans WHERE name = 'inner'",
        format("%s,%s,%s,%s,%s,%s,%s", json_string_value(json_at(inner, "name")),
               json_text_at(inner, "count"), json_text_at(inner, "total"),
               json_text_at(inner, "self"), json_text_at(inner, "mean"), json_text_at(inner, "min"),
               json_text_at(inner, "max")));

    rows =
        json_parse(profctl("stats", "--steps", "2", "--format", "json", "--sort", "count").output);
    const char *ranked =
        "SELECT dur FROM spans WHERE name = 'outer' AND step = 2 ORDER BY 1 LIMIT 1";
    assert_json(rows, "0.name", "\"outer\"");
    assert_json(rows, "0.p50", query_in("s", format("%s OFFSET 1499", ranked)));
    assert_json(rows, "0.p99", query_in("s", format("%s OFFSET 2969", ranked)));
    int64_t self = 0;
    for (size_t index = 0; index < json_array_size(rows); index++)
        self += json_integer_value(json_at(json_array_get(rows, index), "self"));
    cr_assert_eq(self, query_int("SELECT dur FROM steps WHERE step = 2"));
    cr_assert_eq(
        json_array_size(json_parse(profctl("stats", "--limit", "2", "--format=json").output)), 2);
    puppet_finish(&puppet);
}

static void assert_refused_untouched(const char *path, const char *message)
{
    size_t size = 0;
    const char *before = read_file(path, &size);
    assert_fails(1, message, "export", path, "-o", "out.json");
    assert_fails(1, message, "query", "-s", path, "SELECT sum(dur) FROM spans");
    assert_fails(1, message, "stats", path);
    size_t size_after = 0;
    const char *after = read_file(path, &size_after);
    cr_assert(size == size_after && memcmp(before, after, size) == 0);
    cr_assert(access("out.json", F_OK) < 0 && access(format("%s-wal", path), F_OK) < 0);
}

Test(sql, a_damaged_newer_or_foreign_file_is_refused_and_left_untouched)
{
    record_scenario("brief");
    size_t size = 0;
    const char *good = read_file("sessions/s.db", &size);
    write_file("sessions/cut.db", good, size / 2);
    write_file("sessions/newer.db", good, size);
    write_file("sessions/flipped.db", good, size);
    write_file("sessions/text.db", "{\"traceEvents\":[]}", 18);
    write_file("sessions/empty.db", "", 0);
    run_ok(WORDS("sqlite3", "sessions/newer.db", "PRAGMA user_version = 99"));
    run_ok(WORDS("sqlite3", "sessions/flipped.db",
                 "UPDATE chunks SET data = substr(data, 1, length(data) - 4) || 'oops'"));
    run_ok(
        WORDS("sqlite3", "sessions/foreign.db", "PRAGMA journal_mode = WAL; CREATE TABLE t (x)"));
    const char *sums = run_ok(WORDS("sh", "-c", "cksum sessions/*")).output;
    daemon_stop();
    daemon_start();
    assert_refused_untouched("sessions/cut.db", "damaged");
    assert_refused_untouched("sessions/flipped.db", "damaged");
    assert_refused_untouched("sessions/newer.db", "format version 99");
    assert_refused_untouched("sessions/text.db", "not a profd session");
    assert_refused_untouched("sessions/empty.db", "not a profd session");
    assert_refused_untouched("sessions/foreign.db", "not a profd session");
    assert_fails(1, "not removing", "rm", "sessions/foreign.db");
    assert_contains(profctl("list").output, "unreadable");
    cr_assert_str_eq(run_ok(WORDS("sh", "-c", "cksum sessions/*")).output, sums);
}

static void check_kept_session(const char *version)
{
    const char *path = in_source(format("tests/data/format-%s.db", version));
    assert_query_in(path, "PRAGMA user_version", version);
    profctl("export", path, "-o", "trace.json");
    json_t *trace = trace_load("trace.json");
    json_t *expected = trace_parse(in_source(format("tests/data/format-%s.json", version)));
    cr_assert(json_equal(json_at(trace, "traceEvents"), json_at(expected, "traceEvents")));
    assert_query_in(path, "SELECT kind, size, live_bytes FROM allocations", "alloc,4,4 free,4,0");
    assert_query_in(path, "SELECT name FROM op_stats ORDER BY 1", "call macro scope text");
    profctl("export", path, "--format", "sqlite", "-o", "plain.db");
    assert_query_in("plain.db", "SELECT count(*) FROM spans", "4");
}

Test(sql, a_session_of_format_version_1_opens_whole)
{
    check_kept_session("1");
}

Test(sql, a_session_of_format_version_2_opens_whole_and_its_checksums_count)
{
    check_kept_session("2");
    size_t size = 0;
    char *bytes = (char *)read_file(in_source("tests/data/format-2.db"), &size);
    char *path = memmem(bytes, size, "/opt/every_call", strlen("/opt/every_call"));
    REQUIRE(path);
    *path ^= 1;
    write_file("flipped.db", bytes, size);
    assert_fails(1, "is damaged", "export", "flipped.db", "-o", "flipped.sqlite");
}

Test(sql, every_view_of_a_plain_export_works_where_the_file_is_not_trusted)
{
    profctl("export", in_source("tests/data/format-1.db"), "--format", "sqlite", "-o", "plain.db");
    const char *queries =
        run_ok(
            WORDS(
                "sqlite3", "plain.db",
                "SELECT 'SELECT * FROM ' || name || ';' FROM sqlite_master WHERE type != 'index'"))
            .output;
    assert_contains(queries, "FROM deaths;");
    run_ok(WORDS("sqlite3", "plain.db", "PRAGMA trusted_schema = 0", queries));
}

Test(sql, a_new_session_has_the_schema_of_the_kept_one_of_its_version)
{
    profctl("start", "s");
    profctl("stop");
    const char *kept =
        in_source(format("tests/data/format-%s.db", query_in("s", "PRAGMA user_version")));
    const char *schema = "SELECT name, sql FROM main.sqlite_master ORDER BY name";
    assert_contains(query_in(kept, schema), "CREATE VIEW op_stats");
    assert_query(schema, query_in(kept, schema));
}
