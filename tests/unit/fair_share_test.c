/* When a session is full, the largest user pays, and with their largest job. */
#include "schema/session/session_file.h"
#include "tests/support/floods.h"

SIMULATION_SUITE(fair_share);

#define TICK (250 * MILLISECOND)
#define BUDGET (2 * MIB)

static struct simulated_job others[8];
static int64_t quiet_ticks;

/* It shares the name "work" with the floods. */
static void quiet(void)
{
    emit_point(PROFD__POINT_KIND__STEP, NULL, 0, ++quiet_ticks);
    emit_span("work", 1000);
    emit_span("rest", 1000);
    emit_counter("loss", (double)quiet_ticks);
}

static void start(void)
{
    simulation_start((struct retention){true, DAY, BUDGET, 7 * DAY}, TICK);
}

static void tick_beside(void (*flood)(void), size_t job_count)
{
    for (size_t index = 0; index < job_count; index++)
        simulation_send(&others[index], flood);
    if (job_count == 0)
        flood();
    simulation_tick(quiet);
}

static void assert_quiet_job_is_whole(void)
{
    cr_assert_eq(simulation.failed_commits, 0, "%s",
                 simulation_query("SELECT reason, sum(events) FROM losses GROUP BY 1"));
    cr_assert_leq(simulation.peak_bytes, BUDGET + BUDGET / 10);
    assert_simulated("SELECT count(*) / 2 FROM spans WHERE pid = 1",
                     format("%" PRId64, quiet_ticks));
    assert_simulated("SELECT count(*) FROM steps WHERE pid = 1", format("%" PRId64, quiet_ticks));
    assert_simulated("SELECT count(*) FROM counters WHERE pid = 1",
                     format("%" PRId64, quiet_ticks));
    assert_simulated("SELECT count(*) FROM losses WHERE coalesce(pid, 1) = 1"
                     " AND reason NOT IN ('evicted', 'daemon_down')",
                     "0");
    simulation_check();
}

static void flood_beside_quiet_job(void (*flood)(void), int rate, size_t job_count)
{
    start();
    flood_rate = rate;
    for (size_t index = 0; index < job_count; index++)
        simulation_add_job(&others[index], 0, NULL);
    while (simulation_outline() == simulation.now - SIMULATION_START &&
           simulation_detail() >= (simulation.now - SIMULATION_START) / 4)
        tick_beside(flood, job_count);
    simulation_restart();
    for (int64_t ticks = quiet_ticks; ticks > 0; ticks--)
        tick_beside(flood, job_count);
    simulation_finish();
    assert_quiet_job_is_whole();
    cr_assert_gt(simulation_int("SELECT total(events) FROM losses"), simulation.emitted / 4);
}

#define FLOOD_TEST(load, rate, job_count, ...)                                                     \
    Test(fair_share, a_quiet_job_keeps_all_beside_a_flood_of_##load, ##__VA_ARGS__)                \
    {                                                                                              \
        flood_beside_quiet_job(flood_##load, rate, job_count);                                     \
    }

FLOOD_TEST(spans, 4000, 1)
FLOOD_TEST(names, 300, 1, SLOW)
FLOOD_TEST(threads, 100, 1, SLOW)
FLOOD_TEST(counters, 300, 1, SLOW)
FLOOD_TEST(steps, 400, 1)
FLOOD_TEST(errors, 400, 1)
FLOOD_TEST(long_spans, 100, 1, SLOW)
FLOOD_TEST(processes, 20, 0, SLOW)

static void numbered_names(void)
{
    for (int count = 0; count < 200; count++)
        emit_span(format("request %" PRId64 ".%d", quiet_ticks, count), 1000);
}

Test(fair_share, two_floods_of_the_same_names_pay_for_them, SLOW)
{
    flood_beside_quiet_job(numbered_names, 0, 2);
}

static void noisy_arguments(void)
{
    for (int count = 0; count < 1000; count++) {
        uint32_t span = emit_span("work", 1000);
        emit_argument(span, simulation_random(INT32_MAX) << 32 | simulation_random(INT32_MAX));
    }
}

Test(fair_share, many_batches_of_noise_between_two_commits_make_room_in_time)
{
    start();
    for (size_t index = 0; index < COUNT_OF(others); index++)
        simulation_add_job(&others[index], 0, "flood");
    simulation.is_maintenance_off = true;
    while (quiet_ticks < 40)
        tick_beside(noisy_arguments, COUNT_OF(others));
    assert_quiet_job_is_whole();
}

Test(fair_share, a_burst_that_cannot_fit_costs_no_other_job_an_event)
{
    start();
    simulation_add_job(&others[0], 0, "before");
    simulation_add_job(&others[1], 0, "burst");
    simulation_tick(NULL);
    simulation_send(&others[0], one_span);
    flood_rate = 15000;
    simulation_send(&others[1], flood_names);
    simulation_tick(one_span);
    assert_simulated("SELECT reason, events FROM losses", "over_budget,15000");
    assert_simulated("SELECT pid FROM spans ORDER BY 1", "1 2");
    cr_assert_eq(writer_lost_of(simulation.writer, &others[1].source), 15000);
}

static int64_t spans_of(const char *condition)
{
    return simulation_int(format("SELECT count(*) FROM spans JOIN (SELECT process_id, uid, job"
                                 " FROM processes) USING (process_id) WHERE %s",
                                 condition));
}

static void assert_about_equal(int64_t first, int64_t second)
{
    cr_assert(first > second * 3 / 4 && second > first * 3 / 4, "%" PRId64 " and %" PRId64, first,
              second);
}

Test(fair_share, users_have_equal_shares_and_so_have_a_users_jobs)
{
    start();
    simulation_add_job(&others[0], 1000, "alone");
    simulation_add_job(&others[1], 2000, "small");
    for (size_t index = 2; index < 5; index++)
        simulation_add_job(&others[index], 2000, "three ranks");
    flood_rate = 1000;
    while (quiet_ticks < 120)
        tick_beside(flood_spans, 5);
    assert_about_equal(spans_of("uid = 1000"), spans_of("uid = 2000"));
    assert_about_equal(spans_of("job = 'small'"), spans_of("job = 'three ranks'"));
    assert_quiet_job_is_whole();
}

Test(fair_share, a_running_job_has_as_much_as_all_that_have_ended)
{
    start();
    flood_rate = 4000;
    while (quiet_ticks < 40) {
        simulation_brief_process(flood_spans);
        simulation_tick(quiet);
    }
    simulation_add_job(&others[0], 0, "new");
    while (quiet_ticks < 80)
        tick_beside(flood_spans, 1);
    assert_about_equal(spans_of("job = 'new'"), spans_of("job IS NULL"));
    assert_quiet_job_is_whole();
}

static void fill_beside_quiet_job(void)
{
    simulation_add_job(&others[0], 0, "flood");
    flood_rate = 4000;
    for (int tick = 0; tick < 80; tick++)
        tick_beside(flood_spans, 1);
}

Test(fair_share, statistics_and_copies_know_each_processs_own_retention)
{
    start();
    fill_beside_quiet_job();
    simulation_finish();
    const char *const sessions[] = {SIMULATED, "./copy.db"};
    profctl("save", SIMULATED, "-o", sessions[1]);
    for (size_t index = 0; index < COUNT_OF(sessions); index++) {
        const char *path = sessions[index];
        const char *sums = "SELECT name, count FROM op_stats ORDER BY 1";
        assert_query_in(path, sums, "rest,80 work,320080");
        assert_contains(profctl("stats", path, "--job", "flood", "--format", "csv").output,
                        "320000");
        struct outcome quiet_part =
            profctl("query", path, "--pid", "1", "--to", "+5s", "--format", "csv", sums);
        cr_assert_str_eq(csv_rows(quiet_part.output), "rest,20 work,20");
        cr_assert_str_empty(quiet_part.errors);
        assert_contains(profctl("export", path, "-o", "all.json").errors, "outline_only");
    }
}

Test(fair_share, age_removes_what_a_job_has_left_and_its_share)
{
    simulation_start((struct retention){true, 30 * SECOND, BUDGET, MINUTE}, TICK);
    fill_beside_quiet_job();
    simulation_end_job(&others[0]);
    simulation_run(2 * MINUTE, one_span);
    assert_simulated("SELECT count(*) FROM shares WHERE job = 'flood'", "0");
    assert_simulated("SELECT reason, pid FROM losses ORDER BY 1", "expired, outline_only,");
    simulation_check();
}

Test(fair_share, a_rolling_session_of_format_1_gets_its_shares)
{
    writer_free(simulation.writer);
    run_ok(WORDS("cp", in_source("tests/data/format-1-rolling.db"), SIMULATED));
    const char *events = "SELECT name, count(*) FROM spans WHERE pid > 1000 GROUP BY 1";
    const char *before = simulation_query(events);
    assert_simulated("PRAGMA user_version", "1");
    simulation.tick = TICK;
    simulation.now = SIMULATION_START;
    simulation_restart();
    simulation_add_job(&simulation.job, 0, NULL);
    fill_beside_quiet_job();
    assert_simulated("PRAGMA user_version", format("%d", SESSION_FORMAT_VERSION));
    assert_contains(before, "work,");
    assert_simulated(events, before);
    assert_simulated("SELECT DISTINCT pid FROM losses WHERE reason = 'outline_only'", "2");
    assert_simulated("PRAGMA integrity_check", "ok");
}

/* ---- Live blocks ---- */

static uint64_t next_address;

static void allocate(void)
{
    for (int count = 0; count < flood_rate; count++)
        emit_point(PROFD__POINT_KIND__ALLOC, "heap", ++next_address * 16, 8);
}

Test(fair_share, a_job_with_too_many_blocks_leaves_anothers_counter_right)
{
    if (IS_SANITIZED)
        SKIP_TEST("three million blocks take a minute under a sanitizer");
    simulation_start((struct retention){0}, TICK);
    simulation_add_job(&others[0], 0, "hoard");
    flood_rate = 20000;
    while (next_address < 3200000) {
        simulation_send(&others[0], allocate);
        simulation_tick(NULL);
    }
    /* The hoarder fills the room again each time. */
    for (int round = 0; round < 5; round++) {
        flood_rate = 20;
        simulation_tick(allocate);
        flood_rate = 20000;
        for (int tick = 0; tick < 20; tick++) {
            simulation_send(&others[0], allocate);
            simulation_tick(NULL);
        }
    }
    flood_rate = 100;
    simulation_restart();
    simulation_tick(allocate);
    assert_simulated("SELECT max(value) FROM counters WHERE process_id = 1", "1600.0");
    assert_simulated("SELECT DISTINCT pid FROM losses WHERE reason = 'too_many_open'", "2");
    cr_assert_eq(writer_lost_of(simulation.writer, &simulation.job.source), 0);
    cr_assert_eq(writer_lost_of(simulation.writer, &others[0].source),
                 writer_status(simulation.writer).totals.lost);
}
