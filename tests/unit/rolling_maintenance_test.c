/* Maintenance's cost does not follow the file's size, and its failures damage nothing. */
#include "schema/writer/state.h"
#include "tests/support/failing_calls.h"
#include "tests/support/mixed_load.h"
#include "tests/support/simulation.h"
#include "tests/support/trace.h"

SIMULATION_SUITE(rolling_maintenance);

/* ---- Cost ---- */

static void brief_load(void)
{
    emit_span("brief", 200 * MILLISECOND);
    emit_counter("level", 1);
    emit_point(PROFD__POINT_KIND__STEP, NULL, 0, 1);
}

static void run_with_churn(int64_t duration)
{
    for (int64_t end = simulation.now + duration; simulation.now < end;) {
        simulation_brief_process(brief_load);
        simulation_tick(mixed_load);
    }
}

/* For each statement, SQLite's own count of its instructions since the last call. */
static json_t *instructions_by_statement(void)
{
    json_t *counts = json_parse("{}");
    sqlite3 *db = simulation.writer->sql.db;
    for (sqlite3_stmt *statement = NULL; (statement = sqlite3_next_stmt(db, statement));) {
        int count = sqlite3_stmt_status(statement, SQLITE_STMTSTATUS_VM_STEP, true);
        json_object_set_new(counts, sqlite3_sql(statement), json_integer(count));
    }
    return counts;
}

enum {
    MEASURED_TICKS = 200
};

static json_t *cost_when_keeping(int64_t keep)
{
    simulation_start((struct retention){true, keep, 0, 2 * keep}, MINUTE);
    run_with_churn(2 * keep + keep / 4);
    instructions_by_statement();
    run_with_churn(MEASURED_TICKS * MINUTE);
    return instructions_by_statement();
}

Test(rolling_maintenance, no_statement_does_more_work_in_a_larger_file, SLOW)
{
    json_t *small = cost_when_keeping(40 * MINUTE);
    json_t *large = cost_when_keeping(320 * MINUTE);
    const char *statement = NULL;
    json_t *count = NULL;
    json_object_foreach(large, statement, count)
    {
        int64_t before = json_integer_value(json_object_get(small, statement)) / MEASURED_TICKS;
        int64_t after = json_integer_value(count) / MEASURED_TICKS;
        cr_expect_leq(after, 2 * before + 100, "%" PRId64 " a tick, from %" PRId64 ": %s", after,
                      before, statement);
    }
    simulation_check();
}

/* ---- Faults ---- */

static const char *const newest_events =
    "SELECT count(*), sum(id), sum(dur) FROM spans"
    " WHERE ts >= (SELECT value FROM meta WHERE key = 'last_ts') - 8e9";

/* There is detail and outline to drop, names to collect and chunks to compact. */
static void record_with_maintenance_due(void)
{
    simulation_start((struct retention){true, 16 * SECOND, 0, 20 * SECOND}, SECOND);
    simulation.is_maintenance_off = true;
    run_with_churn(2 * SECOND);
    simulation_run(16 * SECOND, mixed_load);
    simulation_maintain();
    simulation_run(6 * SECOND, mixed_load);
}

static void fail_calls_of_maintenance(enum call_kind kind, int stride)
{
    bool was_reached = true;
    int nth = 1;
    for (; was_reached; nth += IS_SANITIZED ? 4 * stride + 1 : stride) {
        record_with_maintenance_due();
        const char *expected = simulation_query(newest_events);
        failing_calls_arm(kind, nth, nth % 2);
        simulation_compact();
        was_reached = failing_calls_disarm();
        simulation_compact();
        assert_simulated(newest_events, expected);
        cr_assert_eq(simulation_detail(), 16 * SECOND, "call %d", nth);
        simulation_tick(mixed_load);
        cr_assert_eq(simulation.failed_commits, 0, "call %d", nth);
        simulation_check();
    }
    cr_assert_gt(nth, 10 * stride);
}

Test(rolling_maintenance, a_failing_write_damages_nothing)
{
    fail_calls_of_maintenance(CALL_WRITE, 1);
}

Test(rolling_maintenance, a_failing_allocation_damages_nothing)
{
    fail_calls_of_maintenance(CALL_OWN_ALLOCATION, 7);
}

Test(rolling_maintenance, a_failing_allocation_of_sqlite_s_damages_nothing, SLOW)
{
    fail_calls_of_maintenance(CALL_SQLITE_ALLOCATION, 61);
}
