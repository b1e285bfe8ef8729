/* The table of loss reasons agrees with its SQL and with the docs. */
#include "schema/rows/loss_reasons.h"
#include "tests/support/sandbox.h"

Test(loss_reasons, the_view_and_the_conditions_follow_the_table)
{
    CLEANUP(sql_close) struct sql sql;
    sql_init(&sql, NULL);
    cr_assert_eq(sqlite3_open(":memory:", &sql.db), SQLITE_OK);
    loss_reasons_create_view(&sql);
    for (size_t id = 0; id < LOSS_REASON_COUNT; id++) {
        const struct loss_reason *reason = &loss_reasons[id];
        cr_assert_eq(loss_reason_named(reason->name), reason, "%s is there twice", reason->name);
        int64_t traits = SQL_INT(&sql, -1,
                                 "SELECT (NOT leaves_hole) * ? + unpairs * ? + is_of_gpu * ?"
                                 " + (" LOSS_IS_EXPIRY ") * ? FROM loss_reasons WHERE reason = ?",
                                 sql_int(LOSS_NO_HOLE), sql_int(LOSS_UNPAIRS), sql_int(LOSS_OF_GPU),
                                 sql_int(LOSS_EXPIRY), sql_string(reason->name));
        cr_assert_eq(traits,
                     reason->traits & ~(LOSS_KEEPS_EVENTS | LOSS_AT_EDGES | LOSS_OF_SAMPLES), "%s",
                     reason->name);
    }
    cr_assert_str_eq(loss_reason_named("of_a_later_release")->name, "other");
}

Test(loss_reasons, each_is_in_the_docs)
{
    for (size_t id = 0; id < LOSS_REASON_COUNT; id++) {
        const char *name = loss_reasons[id].name;
        const char *page = starts_with(name, "gpu_")      ? "docs/gpu.md"
                           : starts_with(name, "import_") ? "docs/import.md"
                                                          : "docs/sql.md";
        cr_expect(strstr(read_file(in_source(page), NULL), format("`%s`", name)), "%s lacks %s",
                  page, name);
    }
}
