/* `profctl save`: a copy that reads like the window of its source, and that is whole or absent. */
#include "tests/support/service.h"

#include <sys/wait.h>

DAEMON_SUITE(save);

#define TIME_OF(name) time_in("s", "SELECT ts FROM instants WHERE name = '" name "'")

static struct process ranks[2];

static void record_ranks(void)
{
    profctl("start", "s");
    for (size_t rank = 0; rank < COUNT_OF(ranks); rank++) {
        ranks[rank] = process_start(WORDS("env", format("RANK=%zu", rank), "WORLD_SIZE=2",
                                          "PROFD_JOB=j", PROGRAM("puppet")));
        trainee_do(&ranks[rank], "step 1; span early; error early; counter level 7; begin whole;"
                                 " async_begin job 1; async_begin endless 2; alloc pool 16 100;"
                                 " begin left; arg size 3; out 1; burst 3000");
    }
    puppet_do(&ranks[0], "instant from");
    for (size_t rank = 0; rank < COUNT_OF(ranks); rank++)
        trainee_do(&ranks[rank], "end; step 2; begin middle; in 1; out 2; error inside; end;"
                                 " begin other; in 2; end; counter level 8; free pool 16;"
                                 " free pool 16; async_end job 1; async_end none 5; burst 5000");
    profctl("pause");
    profctl("resume");
    puppet_do(&ranks[1], "begin right; instant to");
    for (size_t rank = 0; rank < COUNT_OF(ranks); rank++)
        trainee_do(&ranks[rank], "step 3; span late; counter level 9; error late");
    trainee_do(&ranks[1], "end");
}

static int compare_strings(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

static const char **sorted_events(json_t *trace, size_t *count)
{
    json_t *events = json_at(trace, "traceEvents");
    *count = json_array_size(events);
    const char **texts = calloc(*count + 1, sizeof *texts);
    REQUIRE(texts);
    for (size_t index = 0; index < *count; index++)
        texts[index] = json_text_at(json_array_get(events, index), "");
    qsort(texts, *count, sizeof *texts, compare_strings);
    texts[*count] = "the end";
    return texts;
}

static void assert_same_trace(const char *copy)
{
    profctl("export", copy, "-o", "copy.json");
    json_t *traces[] = {trace_parse("source.json"), trace_load("copy.json")};
    size_t counts[2];
    AUTO_FREE const char **expected = sorted_events(traces[0], &counts[0]);
    AUTO_FREE const char **found = sorted_events(traces[1], &counts[1]);
    for (size_t index = 0; index <= MIN(counts[0], counts[1]); index++) {
        if (strcmp(found[index], expected[index]) != 0)
            assert_text(found[index], expected[index]);
    }
    for (const char *const *key = WORDS("baseTimeNanoseconds", "profd.from", "profd.to",
                                        "profd.counts", "profd.left_out", "profd.missing");
         *key; key++)
        assert_json(traces[1], *key, json_text_at(traces[0], *key));
}

#define assert_saves_faithfully(...)                                                               \
    do {                                                                                           \
        profctl("export", "s", __VA_ARGS__, "-o", "source.json");                                  \
        assert_text(profctl("save", "s", __VA_ARGS__, "--as", "copy").output, "copy\n");           \
        profctl("save", "s", __VA_ARGS__, "-o", "file.db");                                        \
        assert_same_trace("copy");                                                                 \
        assert_same_trace("file.db");                                                              \
        profctl("rm", "copy", "file.db");                                                          \
    } while (0)

Test(save, a_window_of_a_stopped_session_exports_as_it_does_there)
{
    record_ranks();
    profctl("stop");
    assert_saves_faithfully("--from", TIME_OF("from"), "--to", TIME_OF("to"));
    assert_saves_faithfully("--from", TIME_OF("to"));
    assert_saves_faithfully("--from", TIME_OF("to"), "--to", TIME_OF("to"));
}

Test(save, a_whole_session_exports_as_its_source_does)
{
    record_ranks();
    trainee_kill(&ranks[0], SIGKILL);
    profctl("stop");
    assert_saves_faithfully("--from", "+0s");
}

Test(save, steps_and_processes_export_as_they_do_in_the_source)
{
    record_ranks();
    profctl("stop");
    assert_saves_faithfully("--steps", "2", "--rank", "1");
    assert_saves_faithfully("--from", TIME_OF("to"), "--pid", format("%d", ranks[0].pid));
    assert_fails(1, "no process", "save", "s", "--job", "other", "--as", "copy");
}

Test(save, a_live_session_gives_all_that_was_emitted_and_goes_on)
{
    record_ranks();
    puppet_do(&ranks[0], "span unflushed");
    profctl("save", "--as", "copy");
    puppet_do(&ranks[0], "span unflushed");
    profctl("save", "s", "-o", "file.db");
    const char *sql = "SELECT sum(name = 'unflushed'), sum(open) FROM spans";
    assert_query_in("copy", sql, "1,2");
    assert_query_in("file.db", sql, "2,2");
    assert_text(column_of(profctl_json("status"), "state"), "recording");
    cr_assert_eq(count_files("sessions/copy*") + count_files("file*"), 2);
    const char *stock = "PRAGMA journal_mode; PRAGMA integrity_check; PRAGMA foreign_key_check";
    assert_text(run_ok(WORDS("sqlite3", "file.db", stock)).output, "delete\nok\n");
}

Test(save, ids_statistics_openings_and_losses_come_along)
{
    record_ranks();
    profctl("stop");
    const char *from = TIME_OF("from");
    const char *to = TIME_OF("to");
    profctl("save", "s", "--from", from, "--to", to, "--as", "copy");
    for (const char *const *table = WORDS("spans", "async_spans", "allocations", "instants");
         *table; table++) {
        const char *columns = query_in(
            "s", format("SELECT group_concat(name, '||'' ''||') FROM (SELECT 'quote(' || name || "
                        "')' AS name FROM pragma_table_info('%s') WHERE name <> 'session')",
                        *table));
        const char *sql = format("SELECT %s FROM %s ORDER BY ts, process_id, 1", columns, *table);
        assert_text(
            profctl("query", "-s", "copy", "--format", "csv", sql).output,
            profctl("query", "-s", "s", "--from", from, "--to", to, "--format", "csv", sql).output);
    }
    assert_query_in("copy", "SELECT name, count, total, self, min, max FROM op_stats ORDER BY 1",
                    query_in("copy", "SELECT name, count(*), sum(dur), sum(self_dur), min(dur),"
                                     " max(dur) FROM spans GROUP BY 1 ORDER BY 1"));
    assert_query_in("copy", "SELECT name FROM spans WHERE open", "whole whole");
    assert_query_in("copy", "SELECT DISTINCT message FROM errors WHERE kind = 'error'", "inside");
    assert_query_in("copy", "SELECT count(*) FROM losses WHERE reason = 'paused'", "1");
    assert_query_in("copy", "SELECT value FROM meta WHERE key = 'saved_from'", "s");
    profctl("save", "copy", "-o", "again.db");
    profctl("export", "again.db", "-o", "again.json");
    assert_json(trace_find(trace_load("again.json"), "C", "level", 0), "args.value", "7.0");
}

Test(save, it_never_replaces_a_session)
{
    profctl("start", "s");
    profctl("save", "s", "--as", "taken");
    profctl("save", "s", "-o", "file.db");
    const char *before = run_ok(WORDS("cksum", "sessions/taken.db", "file.db")).output;
    assert_fails(1, "already a session", "save", "s", "--as", "taken");
    assert_fails(1, "already a session", "save", "s", "--as", "s");
    assert_fails(1, "already a session", "save", "file.db", "--as", "taken");
    assert_fails(1, "already a session", "start", "taken");
    assert_fails(1, "is a session", "save", "s", "-o", "file.db");
    assert_fails(1, "is a session", "save", "taken", "-o", "sessions/s.db");
    assert_fails(1, "live session", "save", "taken", "-o", "sessions/s.db-wal");
    assert_text(run_ok(WORDS("cksum", "sessions/taken.db", "file.db")).output, before);
    profctl("stop");
    cr_assert_eq(count_files("sessions/.saving*"), 0);
}

Test(save, names_that_are_reserved_or_leave_the_folder_are_refused)
{
    profctl("start", "s");
    int link = controller_connect();
    Profd__Save save = PROFD__SAVE__INIT;
    for (const char *const *name =
             WORDS("recent", "trigger-1", "../out", format("%s/out", getenv("HOME")), ".hidden",
                   "a/b", "x.db", "..", "a\nb", format("%0101d", 1));
         *name; name++) {
        assert_fails(2, "name", "save", "s", "--as", *name);
        save.name = (char *)*name;
        cr_assert_eq(request(link, PROFD__COMMAND__SAVE, "s", &save)->outcome,
                     PROFD__OUTCOME__FAILED, "%s", *name);
    }
    assert_fails(2, "either", "save", "s");
    assert_fails(2, "either", "save", "s", "--as", "a", "-o", "b.db");
    assert_fails(2, "profctl export", "save", "s", "-o", "b.json");
    cr_assert_eq(count_files("*.db") + count_files("sessions/*.db"), 1);
    profctl("save", "s", "--as", format("%0100d", 1));
}

Test(save, without_a_daemon_it_saves_into_the_folder_itself)
{
    record_ranks();
    daemon_stop();
    profctl("save", "s", "--dir", "sessions", "--as", "copy");
    assert_query_in("sessions/copy.db", "SELECT count(*) FROM spans",
                    query_in("sessions/s.db", "SELECT count(*) FROM spans"));
}

Test(save, a_daemon_that_is_killed_midway_leaves_nothing)
{
    record_ranks();
    profctl("stop");
    struct process holder = session_lock("s");
    Profd__Save save = PROFD__SAVE__INIT;
    save.name = "copy";
    request_send(controller_connect(), PROFD__COMMAND__SAVE, "s", &save);
    wait_until(count_files("sessions/.saving*") == 1);
    daemon_kill();
    process_finish(&holder);
    daemon_start();
    assert_text(column_of(profctl_json("list"), "name"), "s");
    cr_assert_eq(count_files("sessions/.saving*"), 0);
    profctl("save", "s", "--as", "copy");
}

static int64_t bytes_written_by(pid_t pid)
{
    const char *line = strstr(read_file(format("/proc/%d/io", pid), NULL), "wchar:");
    REQUIRE(line);
    return strtoll(line + strlen("wchar:"), NULL, 10);
}

static bool has_ended(pid_t pid)
{
    siginfo_t ending = {0};
    return waitid(P_PID, (id_t)pid, &ending, WEXITED | WNOHANG | WNOWAIT) < 0 || ending.si_pid;
}

/* False if it was too quick for that. */
static bool kill_while_writing(void)
{
    unlink("out/file.db");
    struct process saver = process_start(PROFCTL("save", "s", "-o", "out/file.db"));
    wait_until(has_ended(saver.pid) || bytes_written_by(saver.pid) > 256 * (int64_t)KIB);
    trainee_kill(&saver, SIGKILL);
    if (count_files("out/file.db") == 0)
        return true;
    assert_query_in("out/file.db", "SELECT count(*) FROM spans", "600001");
    return false;
}

Test(save, profctl_that_is_killed_midway_leaves_nothing)
{
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "s");
    struct process job = trainee_start("j");
    trainee_do(&job, "noise 600000");
    profctl("stop");
    run_ok(WORDS("mkdir", "out"));
    wait_until(kill_while_writing());
    assert_text(run_ok(WORDS("ls", "-A", "out")).output, "");
}
