/* Starting, stopping, pausing and overlapping sessions, and the daemon's own life. */
#include "tests/support/trace.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>

DAEMON_SUITE(sessions);

#define NAMES "SELECT name FROM spans ORDER BY ts"

Test(sessions, two_hundred_dumps_of_one_run_are_each_valid_alone)
{
    enum {
        ROUNDS = IS_SANITIZED ? 20 : 200
    };
    struct process program = process_start(WORDS(PROGRAM("scenarios"), "busy"));
    process_read_line(&program);
    const char *files[ROUNDS + 1] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        files[round] = format("%d.json", round);
        profctl("start", format("round%d", round));
        profctl("export", "-o", files[round]);
        profctl("stop");
    }
    cr_assert_eq(process_finish(&program).status, 0);
    trace_check(files);
    for (int round = 0; round < ROUNDS; round++) {
        json_t *trace = trace_parse(files[round]);
        assert_json(trace, "profd.session", format("\"round%d\"", round));
        assert_json(trace, "profd.missing", "[]");
        cr_assert_eq(trace_count(trace, "X", "main"), 1, "round %d", round);
        cr_assert_eq(trace_count(trace, "X", "forever"), 1, "round %d", round);
    }
}

Test(sessions, overlapping_sessions_each_get_their_own_time)
{
    struct process puppet = puppet_start();
    profctl("start", "a");
    puppet_do(&puppet, "span first; begin long");
    profctl("start", "b");
    puppet_do(&puppet, "span both");
    profctl("stop", "a");
    puppet_do(&puppet, "end; span second");
    profctl("stop", "b");
    puppet_do(&puppet, "span neither");
    puppet_finish(&puppet);
    assert_query_in("a", "SELECT name, open FROM spans ORDER BY ts", "first,0 long,1 both,0");
    assert_query_in("b", "SELECT name, open, start_unknown FROM spans ORDER BY ts",
                    "long,0,0 both,0,0 second,0,0");
    assert_query_in("b", "SELECT ts FROM spans WHERE name = 'long'",
                    query_in("a", "SELECT ts FROM spans WHERE name = 'long'"));
}

Test(sessions, filters_choose_by_process_tree_or_job)
{
    struct process shell =
        process_start(WORDS("sh", "-c", format("'%s'; exit $?", PROGRAM("puppet"))));
    setenv("PROFD_JOB", "wanted", 1);
    struct process member = puppet_start();
    puppet_do(&shell, "flush 60000");
    profctl("start", "tree", "--pid", format("%d", shell.pid));
    profctl("start", "job", "--job", "wanted");
    puppet_do(&shell, "span child");
    puppet_do(&member, "span member");
    assert_query_in("tree", NAMES, "child");
    assert_query_in("job", NAMES, "member");
    assert_fails(1, "PROFD_SOCKET=", "start", "--pid", format("%d", daemon_process.pid));
    puppet_finish(&shell);
    puppet_finish(&member);
}

Test(sessions, a_set_length_is_kept_to_the_nanosecond)
{
    struct process program = process_start(WORDS(PROGRAM("scenarios"), "busy"));
    process_read_line(&program);
    profctl("start", "s", "--for", "700ms");
    wait_until(strstr(profctl("list").output, "stopped"));
    assert_json(json_parse(profctl("list", "--format", "json").output), "0.dur", "700000000");
    assert_query("SELECT max(ts + dur) = (SELECT value FROM meta WHERE key = 'stop_ts') FROM spans",
                 "1");
    assert_query("SELECT count(*) FROM losses", "0");
    cr_assert_eq(process_finish(&program).status, 0);
}

Test(sessions, a_pause_is_left_out_counted_and_shown)
{
    struct process puppet = puppet_start();
    profctl("start", "s");
    puppet_do(&puppet, "begin across; span before; counter level 1");
    profctl("pause");
    assert_contains(profctl("status").output, "paused");
    puppet_do(&puppet, "span hidden; instant hidden; counter level 2; alloc heap 16 8; begin into");
    profctl("resume");
    puppet_do(&puppet, "end; free heap 16; end");
    puppet_finish(&puppet);
    assert_contains(profctl("export", "-o", "trace.json").errors, "missing (paused): 4 events");
    assert_query(NAMES, "across before into");
    assert_query("SELECT value FROM counters WHERE name = 'level' ORDER BY ts", "1.0 2.0");
    assert_query("SELECT kind, size FROM allocations", "free,8");
    int64_t start = query_int("SELECT ts + 1 FROM spans WHERE name = 'across'");
    const char *from = format("--from=@%" PRId64 ".%09" PRId64, start / SECOND, start % SECOND);
    json_t *rows = json_parse(profctl("stats", from, "--sort=name", "--format=json").output);
    cr_assert_leq(json_integer_value(json_at(rows, "0.self")),
                  query_int("SELECT self_dur FROM spans WHERE name = 'across'"));
    json_t *trace = trace_load("trace.json");
    assert_json(trace, "profd.missing.0.reason", "\"paused\"");
    cr_assert_eq(trace_count(trace, "X", "missing: paused"), 1);
}

Test(sessions, a_process_that_does_not_answer_is_named_and_shown)
{
    struct process puppet = puppet_start();
    profctl("start", "s");
    puppet_do(&puppet, "begin stuck; flush 60000");
    process_freeze(&puppet);
    const char *named = format("pid %d (puppet) did not answer", puppet.pid);
    assert_contains(profctl("export", "-o", "trace.json").errors, named);
    assert_json(trace_load("trace.json"), "profd.missing.0.reason", "\"not_delivered\"");
    assert_contains(profctl("stop").errors, named);
    assert_query("SELECT reason, pid, events FROM losses", format("unresponsive,%d,", puppet.pid));
    assert_query("SELECT name, open FROM spans", "stuck,1");
    kill(puppet.pid, SIGCONT);
    puppet_finish(&puppet);
}

Test(sessions, a_name_cannot_leave_the_folder_or_replace_a_session)
{
    static const char *const bad[] = {"../x", "a/b", ".hidden", "x.db", "two words", "\x1b[2J"};
    for (size_t index = 0; index < COUNT_OF(bad); index++)
        assert_fails(2, "cannot name a session", "start", bad[index]);
    assert_fails(1, "kept for the service", "start", "trigger-mine");
    record_scenario("brief");
    assert_fails(1, "already a session named s", "start", "s");
    assert_fails(1, "already a session named s", "run", "-s", "s", "true");
    assert_query("SELECT count(*) FROM spans", "101");
    const char *first = profctl("start").output;
    cr_assert_str_neq(first, profctl("start").output);
}

Test(sessions, a_left_out_name_means_the_recording_one_or_else_the_newest)
{
    assert_fails(1, "there are no sessions", "stats");
    assert_fails(1, "no session is recording", "stop");
    profctl("start", "old");
    profctl("run", "-s", "new", "true");
    assert_contains(profctl("stats").errors, "using session old");
    assert_fails(1, "is recording", "rm", "old");
    profctl("stop");
    assert_contains(profctl("stats").errors, "using session new");
    assert_fails(1, "session old is not recording", "stop", "old");
    assert_fails(1, "it has new, old", "show", "odl");
    profctl("rm", "new", "sessions/old.db");
    cr_assert_str_eq(profctl("list", "--format", "json").output, "[]\n");
}

static bool is_in_wal_mode(const char *path)
{
    return read_file(path, NULL)[18] == 2;
}

Test(sessions, sigterm_leaves_them_whole_with_everything_emitted)
{
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin open; burst 1000");
    daemon_stop();
    cr_assert(access("socket", F_OK) < 0 && !is_in_wal_mode("sessions/s.db"));
    assert_query_in("sessions/s.db", "SELECT count(*), sum(open) FROM spans", "2001,1");
    assert_contains(profctl("list", "--dir", "sessions").output, "interrupted");
    puppet_finish(&puppet);
}

Test(sessions, a_reader_only_delays_leaving_wal_mode)
{
    profctl("start", "s");
    struct process reader = process_start(WORDS("sqlite3", "sessions/s.db"));
    fputs("BEGIN; SELECT count(*) FROM readme;\n", reader.input);
    fflush(reader.input);
    process_read_line(&reader);
    assert_contains(profctl("stop").errors, "a copy would lose events");
    cr_assert(is_in_wal_mode("sessions/s.db"));
    process_finish(&reader);
    wait_until(!is_in_wal_mode("sessions/s.db") && access("sessions/s.db-wal", F_OK) < 0);
}

Test(sessions, a_restarted_daemon_carries_on_and_stores_nothing_twice)
{
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet,
              "step 3; begin whole; arg kept 1; async_begin slow 1; alloc heap 16 8; flush 60000");
    for (int round = 0; round < 4; round++) {
        puppet_do(&puppet, "burst 20000");
        daemon_kill();
        puppet_do(&puppet, "burst 1000");
        daemon_start();
        cr_assert_eq(puppet_do(&puppet, "flush 60000"), 0);
    }
    puppet_do(&puppet, "free heap 16; async_end slow 1; end; step_end");
    puppet_finish(&puppet);
    profctl("stop");
    assert_query("SELECT count(*), count(DISTINCT id), sum(open), sum(step = 3) FROM spans",
                 "168001,168001,0,168001");
    assert_query("SELECT args ->> 'kept' FROM spans WHERE name = 'whole'", "1");
    assert_query("SELECT (SELECT open FROM async_spans), kind FROM allocations", "0,alloc 0,free");
    assert_query("SELECT DISTINCT reason, events FROM losses", "daemon_down,");
    assert_query("PRAGMA integrity_check", "ok");
}

static void limit_daemon_files(rlim_t size)
{
    cr_assert_eq(
        prlimit(daemon_process.pid, RLIMIT_FSIZE, &(struct rlimit){size, RLIM_INFINITY}, NULL), 0);
}

Test(sessions, a_failed_write_is_a_counted_loss_and_recording_carries_on)
{
    profctl("start", "s");
    struct process puppet = puppet_start();
    cr_assert_eq(puppet_do(&puppet, "begin whole; span before; flush 60000"), 0);
    limit_daemon_files(4096);
    cr_assert_eq(puppet_do(&puppet, "burst 500; instant lost; flush 60000"), -EIO);
    cr_assert_str_neq(
        json_text_at(json_parse(profctl("status", "--format", "json").output), "0.error"), "null");
    limit_daemon_files(RLIM_INFINITY);
    puppet_do(&puppet, "span after; end");
    puppet_finish(&puppet);
    assert_contains(profctl("stop").errors, "missing (write_failed): 1,001 events");
    assert_query("SELECT name, open, parent_id FROM spans ORDER BY ts",
                 "whole,0, before,0,1 after,0,1");
    assert_query("PRAGMA integrity_check", "ok");
}

Test(sessions, a_process_that_ends_while_writes_fail_still_ends)
{
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin unfinished; flush 60000");
    limit_daemon_files(4096);
    puppet_finish(&puppet);
    assert_fails(0, "cannot write session s", "stats");
    limit_daemon_files(RLIM_INFINITY);
    profctl("stop");
    assert_query("SELECT end_reason, reason FROM processes, losses", "exit,write_failed");
}

Test(sessions, a_process_that_starts_recording_late_shows_the_gap)
{
    struct process puppet = puppet_start();
    puppet_do(&puppet, "flush 60000");
    process_freeze(&puppet);
    assert_contains(profctl("start", "s").errors, "did not answer");
    kill(puppet.pid, SIGCONT);
    assert_query("SELECT reason, dur > 1e9 FROM losses", "not_connected,1");
    puppet_finish(&puppet);
}

Test(sessions, one_daemon_has_a_socket_and_a_folder)
{
    struct outcome second = run(WORDS(built("bin/profd"), "--dir", "elsewhere"));
    cr_assert_eq(second.status, 1);
    assert_contains(second.errors, "choose another --socket");
    second = run(WORDS(built("bin/profd"), "--socket", "other", "--dir", "sessions"));
    cr_assert_eq(second.status, 1);
    assert_contains(second.errors, "choose another --dir");
    write_file("precious", "x", 1);
    assert_contains(run(WORDS(built("bin/profd"), "--socket", "precious")).errors, "not a socket");
    assert_contains(run(WORDS(built("bin/profd"), "--socket", format("%0120d", 0))).errors,
                    "shorter");
    profctl("status");
}

Test(sessions, nothing_is_open_to_other_users)
{
    umask(0);
    daemon_stop();
    run_ok(WORDS("rm", "-r", "sessions"));
    daemon_start();
    profctl("start", "live");
    record_scenario("brief");
    assert_contains(run_ok(WORDS("ls", "sessions")).output, "live.db-wal");
    cr_assert_str_empty(
        run_ok(WORDS("find", ".", "!", "-name", "profd.conf", "-perm", "/077")).output);
}
