/* Writes are put off to be joined, and none that fails may be taken for done. */
#include "schema/session/session_file.h"
#include "schema/sqlite/sealed_file.h"
#include "tests/support/failing_calls.h"
#include "tests/support/sandbox.h"

#define PATH "s.db"

static void enter(void)
{
    sandbox_enter();
    failing_calls_install();
}

TestSuite(gathering, .init = enter, .fini = sandbox_leave);

static void begin_and_add(struct sql *sql, const char *topic)
{
    sql_script(sql, "BEGIN IMMEDIATE");
    sealed_file_gather_log(sql);
    SQL_RUN(sql, "INSERT INTO readme VALUES (?, printf('%.*c', 150000, 'x'))", sql_string(topic));
}

static bool commit_or_undo(struct sql *sql)
{
    sql_script(sql, "COMMIT");
    bool is_stored = sql->error == 0;
    sql->error = 0;
    if (!sqlite3_get_autocommit(sql->db))
        sql_script(sql, "ROLLBACK");
    sql->error = 0;
    return is_stored;
}

static void assert_whole_texts(int expected)
{
    CLEANUP(sql_close) struct sql sql;
    session_file_open(&sql, PATH, false);
    cr_assert_eq(
        SQL_INT(&sql, -1, "SELECT count(*) FROM readme WHERE text = printf('%.*c', 150000, 'x')"),
        expected, "%s", sql.failure.message);
    cr_assert(SQL_INT(&sql, 0, "SELECT integrity_check = 'ok' FROM pragma_integrity_check"));
}

/* Returns how many writes there were. A reader lets the checkpoint move only the first commit. */
static int fail_each_write(const char *pragmas, bool has_reader)
{
    for (int nth = 1;; nth++) {
        CLEANUP(sql_close) struct sql sql;
        CLEANUP(sql_close) struct sql reader;
        cr_assert_eq(session_file_create(&sql, PATH), 0);
        sql_script(&sql, pragmas);
        session_file_open(&reader, PATH, false);
        failing_calls_arm(CALL_WRITE, nth, false);
        begin_and_add(&sql, "first");
        int stored = commit_or_undo(&sql);
        sql_script(&reader, has_reader ? "BEGIN; SELECT count(*) FROM meta" : "");
        begin_and_add(&sql, "second");
        stored += commit_or_undo(&sql);
        sqlite3_wal_checkpoint_v2(sql.db, NULL, SQLITE_CHECKPOINT_FULL, NULL, NULL);
        bool was_reached = failing_calls_disarm();
        assert_whole_texts(stored);
        sql_close(&reader);
        sql_close(&sql);
        assert_whole_texts(stored);
        session_file_remove(PATH);
        if (!was_reached)
            return nth - 1;
    }
}

Test(gathering, a_commit_and_a_checkpoint_take_few_writes_and_any_may_fail)
{
    int writes = fail_each_write("", false);
    cr_assert(writes > 8 && writes < 30, "%d writes for 80 pages", writes);
}

Test(gathering, any_write_of_a_partial_checkpoint_may_fail, SLOW)
{
    fail_each_write("", true);
}

Test(gathering, any_write_of_a_transaction_that_spills_may_fail, SLOW)
{
    fail_each_write("PRAGMA cache_size = 10", false);
}

Test(gathering, what_was_rolled_back_never_overwrites_another_writer_s_frames)
{
    CLEANUP(sql_close) struct sql sql;
    cr_assert_eq(session_file_create(&sql, PATH), 0);
    sql_script(&sql, "PRAGMA cache_size = 10");
    begin_and_add(&sql, "undone");
    sql_script(&sql, "ROLLBACK");
    CLEANUP(sql_close) struct sql other;
    session_file_open(&other, PATH, true);
    sql_script(&other, "INSERT INTO readme VALUES ('before', printf('%.*c', 9000, 'y'))");
    begin_and_add(&other, "other");
    cr_assert(commit_or_undo(&other));
    begin_and_add(&sql, "own");
    cr_assert(commit_or_undo(&sql));
    assert_whole_texts(2);
}
