/* The SQL that the doctor stands on, over an empty session. */
#include "client/analysis/analysis.h"
#include "client/analysis/doctor/rows.h"
#include "client/analysis/tables/view_scripts.h"
#include "schema/session/migrations.h"

#include <criterion/criterion.h>

static struct session session;
static struct sql *const sql = &session.reader.sql;
static const struct selection selection = {.from = 1, .to = MINUTE, .is_narrowed = true};

static void run_scripts(const char *const *scripts)
{
    for (; *scripts; scripts++)
        sql_script(sql, *scripts);
}

static void open_session(void)
{
    sqlite3 *db = NULL;
    cr_assert_eq(sqlite3_open(":memory:", &db), SQLITE_OK);
    reader_init(&session.reader, db);
    run_scripts(schema_migrations);
    session_enable_sql(&session, &selection);
    cr_assert_eq(sql->error, 0, "%s", sql->failure.message);
}

static void close_session(void)
{
    session_close(&session);
}

TestSuite(doctor_sql, .init = open_session, .fini = close_session);

Test(doctor_sql, every_view_can_be_read)
{
    run_scripts(doctor_scripts);
    /* One of them reads the rowid that the doctor's copy of the steps has. */
    AUTO_BUFFER cached = {0};
    view_cache(sql, (const char *const[]){"steady_steps", NULL}, &cached);
    ROWS(views, sql,
         "SELECT name, 'SELECT * FROM ' || name AS query FROM sqlite_temp_master WHERE type = "
         "'view'");
    size_t count = 0;
    for (; rows_next(views); count++) {
        sql_script(sql, row_text(views, "query"));
        cr_assert_eq(sql->error, 0, "%s: %s", row_text(views, "name"), sql->failure.message);
    }
    cr_assert_gt(count, 50, "%s", sql->failure.message);
}

Test(doctor_sql, a_misspelt_column_is_an_error)
{
    ROWS(row, sql, "SELECT * FROM time_window");
    cr_assert(rows_next(row));
    cr_assert_eq(row_int(row, "window_end"), MINUTE);
    cr_assert_eq(sql->error, 0);
    row_int(row, "window_edn");
    cr_assert_neq(sql->error, 0);
    cr_assert(strstr(sql->failure.message, "window_edn"));
}

Test(doctor_sql, an_examination_leaves_the_views_as_they_were)
{
    int64_t views = SQL_INT(sql, 0, "SELECT count(*) FROM sqlite_temp_master");
    CLEANUP(findings_free) struct findings findings = {0};
    cr_assert_eq(doctor_run(&session, &selection, &findings, &(struct notices){0}), 0, "%s",
                 sql->failure.message);
    cr_assert_eq(SQL_INT(sql, 0, "SELECT count(*) FROM sqlite_temp_master"), views);
    cr_assert_eq(SQL_INT(sql, 0, "SELECT count(*) FROM sqlite_temp_master WHERE type = 'view'"),
                 views);
}
