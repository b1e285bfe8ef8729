/* Exports of a session that has expired in part, or expires under them. */
#include "schema/session/session_file.h"
#include "tests/support/mixed_load.h"
#include "tests/support/simulation.h"
#include "tests/support/trace.h"

SIMULATION_SUITE(rolling_export);

static void record(int64_t keep, int64_t outline, int64_t duration)
{
    simulation_start((struct retention){true, keep, 0, outline}, SECOND);
    simulation_run(duration, mixed_load);
    simulation_check();
}

Test(rolling_export, any_window_is_a_valid_trace)
{
    record(2 * MINUTE, 5 * MINUTE, 10 * MINUTE);
    const char *paths[16] = {0};
    for (size_t index = 0; index + 1 < COUNT_OF(paths); index++) {
        paths[index] = format("%zu.json", index);
        profctl("export", SIMULATED, "--from", format("+%zu.5s", 250 + 22 * index), "--to",
                format("+%zus", 290 + 22 * index), "-o", paths[index]);
    }
    trace_check(paths);
}

Test(rolling_export, perfetto_binds_every_flow_across_the_edge_of_the_detail)
{
    record(2 * MINUTE, 5 * MINUTE, 10 * MINUTE);
    profctl("export", SIMULATED, "-o", "trace.json");
    json_t *trace = trace_load("trace.json");
    int64_t flows = json_integer_value(json_at(trace, "profd.counts.flows"));
    cr_assert_geq(flows, 119);
    cr_assert_str_eq(perfetto_query("trace.json",
                                    "SELECT count(*) FROM flow JOIN slice a ON a.id = slice_out"
                                    " JOIN slice b ON b.id = slice_in"
                                    " WHERE a.name = 'send' AND b.name = 'receive'"),
                     format("[%" PRId64 "]", flows));
}

/* Its trace is more than an export can hold in its buffers. */
static void bulky_load(void)
{
    mixed_load();
    emit_on_thread(1000000, false);
    for (int count = 0; count < 400; count++)
        emit_span("filler", 1000);
}

/* The export waits on its pipe while the session goes on. */
static void export_while_expiring(int64_t outline, int64_t duration)
{
    write_file("." SESSION_FOLDER_LOCK, "", 0);
    simulation_start((struct retention){true, 2 * MINUTE, 0, outline}, SECOND);
    simulation_brief_process(NULL);
    simulation_run(3 * MINUTE, bulky_load);
    struct process export = process_start(PROFCTL("export", SIMULATED, "-o", "-"));
    AUTO_BUFFER text = {0};
    buffer_printf(&text, "%s\n", process_read_line(&export));
    simulation_run(duration, mixed_load);
    struct outcome outcome = process_finish(&export);
    cr_assert_eq(outcome.status, 0, "%s", outcome.errors);
    assert_contains(outcome.errors, "missing (expired_while_read)");
    buffer_append_string(&text, outcome.output);
    write_file("trace.json", text.data, text.size);
    json_t *trace = trace_load("trace.json");
    cr_assert_eq(trace_count(trace, "X", "missing: expired_while_read"), 1);
}

Test(rolling_export, detail_that_expires_under_it_is_named_as_missing)
{
    export_while_expiring(DAY, 2 * MINUTE);
}

Test(rolling_export, everything_may_expire_under_it)
{
    export_while_expiring(0, 6 * MINUTE);
    perfetto_query("trace.json", "SELECT 1");
}
