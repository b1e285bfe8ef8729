/* The one rule for a death, as the triggers and the view `deaths` ask it. */
#include "schema/rows/process_end.h"

#include <criterion/criterion.h>

Test(process_end, an_unknown_end_in_mid_step_is_a_failure_unless_it_is_a_workers_or_an_exit)
{
    struct process_end in_step = {.is_in_step = true, .has_made_step = true};
    cr_assert(process_end_is_failure(&in_step));
    struct process_end end = in_step;
    end.is_worker = true;
    cr_assert_not(process_end_is_failure(&end));
    end = in_step;
    end.has_called_exit = true;
    cr_assert_not(process_end_is_failure(&end));
    end = in_step;
    end.is_in_step = false;
    cr_assert_not(process_end_is_failure(&end));
}

#define VERDICT(arguments) SQL_INT(&sql, -2, "SELECT ifnull(profd_is_death(" arguments "), -1)")

Test(process_end, sql_gets_the_same_verdict_and_none_while_facts_that_matter_are_left_out)
{
    sqlite3 *db = NULL;
    cr_assert_eq(sqlite3_open(":memory:", &db), SQLITE_OK);
    CLEANUP(sql_close) struct sql sql;
    sql_init(&sql, db);
    process_end_register_function(&sql);
    cr_assert_eq(VERDICT("'abrupt', 13, NULL, 1"), 0, "SIGPIPE is never a death");
    cr_assert_eq(VERDICT("'abrupt', 11, NULL, 1"), 1);
    cr_assert_eq(VERDICT("'exit', NULL, 1, 1"), -1);
    cr_assert_eq(VERDICT("'exit', NULL, 1, 10000000000"), 1);
    cr_assert_eq(VERDICT("'abrupt', 15, NULL, 1, 1, 1, 0"), -1);
    cr_assert_eq(VERDICT("'abrupt', 15, NULL, 1, 1, 1, 0, 1, 0"), 1);
    cr_assert_eq(VERDICT("'abrupt', 15, NULL, 1, 1, 1, 0, 1, 1"), 0);
    cr_assert_eq(VERDICT("'unknown', NULL, NULL, 1, 1"), 1);
    cr_assert_eq(VERDICT("'abrupt'"), -1);
}
