/* Compaction changes the size of a session, and nothing that a reader sees. */
#include "schema/session/session_file.h"
#include "tests/support/mixed_load.h"
#include "tests/support/simulation.h"
#include "tests/support/trace.h"

SIMULATION_SUITE(rolling_compaction);

#define TICK (250 * MILLISECOND)

static const char *const tables[] = {"spans", "instants",    "counters", "async_spans",
                                     "flows", "allocations", "op_stats"};

static const char *rows_of(const char *table)
{
    return simulation_query(format("SELECT * FROM %s ORDER BY 1, 2, 3, 4", table));
}

static int64_t chunk_count(void)
{
    return simulation_int("SELECT count(*) FROM chunks");
}

static void record_uncompacted(void)
{
    simulation_start((struct retention){0}, TICK);
    simulation.is_maintenance_off = true;
    simulation_run(MINUTE, mixed_load);
}

Test(rolling_compaction, events_of_every_kind_and_their_ids_are_the_same_afterwards)
{
    record_uncompacted();
    const char *before[COUNT_OF(tables)];
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        before[index] = rows_of(tables[index]);
    const char *const *export =
        PROFCTL("export", SIMULATED, "--from", "+20.1s", "--to", "+40s", "-o", "-");
    json_t *trace_before = json_parse(run_ok(export).output);
    int64_t chunks = chunk_count();
    simulation_compact();
    cr_assert_lt(chunk_count(), chunks / 10);
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        cr_assert(before[index][0] && strcmp(rows_of(tables[index]), before[index]) == 0,
                  "%s has changed", tables[index]);
    cr_assert(json_equal(json_parse(run_ok(export).output), trace_before));
    simulation_check();
}

Test(rolling_compaction, live_bytes_are_right_after_compaction_and_a_restart)
{
    record_uncompacted();
    simulation_compact();
    simulation_restart();
    simulation_run(SECOND, mixed_load);
    assert_simulated("SELECT DISTINCT kind FROM allocations ORDER BY 1", "alloc free");
    assert_simulated("SELECT live_bytes FROM allocations ORDER BY ts DESC LIMIT 1", "244");
}

Test(rolling_compaction, waits_for_an_export_which_is_whole)
{
    write_file("." SESSION_FOLDER_LOCK, "", 0);
    record_uncompacted();
    const char *whole = profctl("export", SIMULATED, "-o", "-").output;
    int64_t chunks = chunk_count();
    struct process export = process_start(PROFCTL("export", SIMULATED, "-o", "-"));
    const char *head = process_read_line(&export);
    simulation_compact();
    cr_assert_eq(chunk_count(), chunks);
    struct outcome outcome = process_finish(&export);
    cr_assert_eq(outcome.status, 0, "%s", outcome.errors);
    cr_assert(strcmp(format("%s\n%s", head, outcome.output), whole) == 0);
    simulation_maintain();
    cr_assert_lt(chunk_count(), chunks / 10);
}

static int spans_per_tick;

static void spread_spans(void)
{
    static const char *const names[] = {"load", "forward", "backward", "update"};
    for (int count = 0; count < spans_per_tick; count++) {
        int64_t duration = 1000 + simulation_random(20000);
        emit_span(names[count % COUNT_OF(names)], duration);
        emit_gap(TICK / spans_per_tick - duration - 2 - simulation_random(2000));
    }
}

/* Beyond what an empty session takes. */
static double bytes_per_span(int rate, int64_t duration)
{
    spans_per_tick = (int)(rate * TICK / SECOND);
    simulation_start((struct retention){true, DAY, 0, 7 * DAY}, TICK);
    int64_t empty_pages = simulation_int("PRAGMA page_count");
    simulation_run(duration, spread_spans);
    simulation_finish();
    return (double)(simulation_int("PRAGMA page_count") - empty_pages) * 4096 /
           (double)simulation.emitted;
}

Test(rolling_compaction, a_slow_producer_takes_at_most_twice_the_bytes_of_a_fast_one)
{
    double fast = bytes_per_span(40000, 5 * SECOND);
    double slow = bytes_per_span(100, 10 * MINUTE);
    cr_assert_leq(slow, 2 * fast, "%.2f bytes against %.2f", slow, fast);
}
