/* History: which steps stay whole, what the others keep, and how it shares the room. */
#include "common/units.h"
#include "tests/support/simulation.h"

SIMULATION_SUITE(rolling_history);

#define USUAL (10 * MILLISECOND)
#define WITH_HISTORY(keep, max_size) ((struct retention){true, keep, max_size, DAY, DAY})

enum {
    STEPS_OF_TICK = 20,
};

/* Two ranks and a worker of one job. The first rank is the simulation's own job. */
static struct simulated_job second_rank, worker;
static int64_t first_step;
static int operators;

/* What a test plants. Ranks wait for each other, so the next step begins when both are done. */
static struct plan {
    int64_t (*dur_of)(int rank, int64_t step);
    void (*also)(int rank, int64_t step);
    int64_t gap; /* after each step, which then has an end of its own */
} plan;

static int64_t dur_of(int rank, int64_t step)
{
    return plan.dur_of ? plan.dur_of(rank, step) : USUAL;
}

static void emit_steps(int rank)
{
    for (int64_t step = first_step; step < first_step + STEPS_OF_TICK; step++) {
        int64_t before = simulation.emitted;
        emit_point(PROFD__POINT_KIND__STEP, NULL, 0, step);
        emit_span("forward", MILLISECOND);
        emit_span("backward", 2 * MILLISECOND);
        for (int count = 0; count < operators; count++)
            emit_argument(emit_span("operator", 100), simulation_random(INT64_MAX));
        if (plan.also)
            plan.also(rank, step);
        emit_gap(dur_of(rank, step) - 3 * MILLISECOND - 100 * operators -
                 (simulation.emitted - before) - (plan.gap > 0));
        if (plan.gap > 0) {
            emit_point(PROFD__POINT_KIND__STEP_END, NULL, 0, 0);
            simulation.emitted--;
            emit_span("between", plan.gap - 1);
        }
    }
}

static void of_first_rank(void)
{
    emit_steps(0);
}

static void of_second_rank(void)
{
    emit_steps(1);
}

static void of_worker(void)
{
    for (int64_t time = 0; time + USUAL < simulation.tick; time += USUAL)
        emit_span("decode", USUAL - 1);
}

static void start_job(struct retention retention)
{
    simulation_start(retention, SECOND);
    simulation_end_job(&simulation.job);
    simulation_add_job(&simulation.job, 0, "7");
    simulation_add_job(&second_rank, 0, "7");
    simulation_add_job(&worker, 0, "7");
    first_step = 0;
}

static void train_until(int64_t end)
{
    for (; first_step < end; first_step += STEPS_OF_TICK) {
        int64_t lengths[2] = {1, 1};
        for (int place = 0; place < 2 * STEPS_OF_TICK; place++)
            lengths[place % 2] += dur_of(place % 2, first_step + place / 2) + plan.gap;
        simulation.tick = MAX(lengths[0], lengths[1]);
        simulation_send(&second_rank, of_second_rank);
        simulation_send(&worker, of_worker);
        simulation_tick(of_first_rank);
    }
}

/* Those of a process from `first` to `last` that have their spans. */
static const char *whole_steps(int process_id, int first, int last)
{
    return simulation_query(format("SELECT step FROM spans WHERE name = 'forward' AND process_id ="
                                   " %d AND step BETWEEN %d AND %d ORDER BY ts",
                                   process_id, first, last));
}

#define assert_whole(first, last, expected)                                                        \
    do {                                                                                           \
        cr_assert_str_eq(whole_steps(2, first, last), expected, "%s",                              \
                         whole_steps(2, first, last));                                             \
        cr_assert_str_eq(whole_steps(3, first, last), expected, "%s",                              \
                         whole_steps(3, first, last));                                             \
    } while (0)

static void record(struct plan planted)
{
    plan = planted;
    start_job(WITH_HISTORY(400 * MILLISECOND, 0));
    train_until(160);
    simulation_check();
}

Test(rolling_history, keeps_the_first_steps_and_a_sample_and_the_phases_of_all)
{
    record((struct plan){0});
    assert_whole(0, 99, "0 1 2 17 34 51 68 85");
    assert_simulated(
        "SELECT phase, span, dur, count(*) FROM step_phases WHERE step < 160 GROUP BY 1",
        "backward,backward,2000000,320 forward,forward,1000000,320");
    assert_simulated("SELECT DISTINCT step FROM step_ops WHERE step BETWEEN 10 AND 40", "17 34");
    assert_simulated("SELECT DISTINCT reason FROM losses", "thinned");
    cr_assert_eq(writer_status(simulation.writer).totals.lost, 0);
    cr_assert_eq(writer_status(simulation.writer).history_from, SIMULATION_START);
}

static int64_t late_on_second_rank(int rank, int64_t step)
{
    return rank == 1 && step == 59 ? USUAL * 14 / 10 : USUAL;
}

Test(rolling_history, keeps_a_step_that_is_slow_on_one_rank_on_all_and_in_their_worker)
{
    record((struct plan){late_on_second_rank});
    assert_whole(52, 67, "58 59 60");
    assert_simulated("SELECT DISTINCT own.step FROM spans JOIN steps AS own ON own.process_id = 2"
                     " AND spans.ts >= own.ts AND spans.ts < own.ts + own.dur WHERE name = 'decode'"
                     " AND own.step BETWEEN 53 AND 65 ORDER BY 1",
                     "58 59 60");
}

static void troubles(int rank, int64_t step)
{
    if (rank == 1 && step == 42)
        emit_error("failed");
    if (rank == 0)
        emit_counter("loss", step == 77 ? 0.0 / 0.0 : 1);
}

Test(rolling_history, keeps_steps_with_an_error_or_a_nan)
{
    record((struct plan){.also = troubles});
    assert_whole(35, 84, "41 42 43 51 68 76 77 78");
    assert_simulated("SELECT count(*) FROM counters WHERE value ISNULL OR value != 1", "1");
}

static int64_t quicker_from_60(int rank, int64_t step)
{
    (void)rank;
    return step < 60 ? 3 * USUAL : 25 * MILLISECOND;
}

Test(rolling_history, keeps_the_start_of_a_change_of_pace)
{
    record((struct plan){quicker_from_60});
    assert_whole(52, 101, "59 60 61 68 85");
}

Test(rolling_history, keeps_the_gaps_on_both_sides_of_a_whole_step)
{
    record((struct plan){.gap = MILLISECOND});
    assert_simulated("SELECT (SELECT max(step) FROM steps WHERE process_id = 2 AND ts <= spans.ts)"
                     " AS number FROM spans WHERE name = 'between' AND process_id = 2"
                     " AND number BETWEEN 10 AND 40 ORDER BY 1",
                     "16 17 33 34");
}

Test(rolling_history, keeps_the_last_steps_before_a_hang_and_judges_them_when_it_is_over)
{
    start_job(WITH_HISTORY(400 * MILLISECOND, 0));
    train_until(60);
    simulation.tick = SECOND;
    simulation_run(3 * SECOND, NULL);
    assert_whole(52, 59, "55 56 57 58 59");
    train_until(160);
    assert_whole(52, 67, "58 59 60");
    simulation_end_job(&second_rank);
    simulation_end_job(&simulation.job);
    simulation_add_job(&simulation.job, 0, NULL);
    simulation_run(3 * SECOND, NULL);
    assert_whole(154, 160, "157 158 159");
    assert_simulated("SELECT count(*) FROM step_phases WHERE phase = 'forward'", "320");
    simulation_check();
}

static void serve(void)
{
    for (int count = 0; count < 10; count++)
        emit_span("request", 90 * MILLISECOND);
    if (simulation.now == SIMULATION_START + 30 * SECOND)
        emit_error("failed");
}

Test(rolling_history, keeps_seconds_of_a_process_without_steps)
{
    simulation_start(WITH_HISTORY(5 * SECOND, 0), SECOND);
    simulation_run(50 * SECOND, serve);
    assert_simulated(format("SELECT DISTINCT (ts - %" PRId64 ") / 1000000000 AS second FROM spans"
                            " WHERE second < 43 ORDER BY 1",
                            SIMULATION_START + SIMULATION_OFFSET),
                     "14 29 30 31");
    simulation_check();
}

Test(rolling_history, leaves_an_outline_when_it_is_old_or_is_switched_off)
{
    start_job((struct retention){true, 200 * MILLISECOND, 0, DAY, SECOND});
    train_until(200);
    assert_whole(0, 105, "102");
    assert_simulated("SELECT min(step) > 50, count(*) > 0 FROM step_phases", "1,1");
    assert_simulated("SELECT DISTINCT reason FROM losses ORDER BY 1", "outline_only thinned");
    simulation_check();
    writer_set_retention(simulation.writer, &(struct retention){true, 200 * MILLISECOND, 0, DAY});
    train_until(260);
    assert_whole(0, 219, "");
    assert_simulated("SELECT DISTINCT reason FROM losses", "outline_only");
    simulation_check();
}

static int64_t one_slow_and_many_slowish(int rank, int64_t step)
{
    (void)rank;
    return step == 45 ? 9 * USUAL : step % 4 == 3 && step > 100 ? 2 * USUAL : USUAL;
}

static void always_fails(int rank, int64_t step)
{
    if (rank == 0 && step > 100)
        emit_error("failed");
}

Test(rolling_history, gives_up_samples_first_and_is_not_swept_away_by_constant_trouble, SLOW)
{
    plan = (struct plan){one_slow_and_many_slowish, always_fails};
    operators = 300;
    start_job(WITH_HISTORY(0, 8 * MIB));
    train_until(6000);
    assert_whole(40, 50, "44 45 46");
    cr_assert_str_eq(whole_steps(2, 0, 6000), whole_steps(3, 0, 6000));
    cr_assert_eq(writer_status(simulation.writer).history_from, SIMULATION_START);
    assert_simulated("SELECT count(*) FROM step_phases WHERE phase = 'forward'", "12000");
    for (int first = 500; first < 5000; first += 500)
        cr_assert_str_not_empty(whole_steps(2, first, first + 499));
    cr_assert_gt(simulation_int("SELECT detail_bytes FROM shares WHERE job = '7'"), MIB);
    assert_contains(profctl("query", "-s", SIMULATED, "SELECT 1 FROM spans LIMIT 1").errors,
                    format("(thinned): %s events",
                           format_count(simulation_int("SELECT sum(events) FROM losses")).text));
    cr_assert_eq(simulation.failed_commits, 0);
    cr_assert_leq(simulation.peak_bytes, 8 * MIB + 8 * MIB / 10);
    simulation_check();
}

static void many_names(void)
{
    emit_point(PROFD__POINT_KIND__STEP, NULL, 0, first_step++);
    for (int count = 0; count < 6000; count++) {
        char name[32];
        snprintf(name, sizeof name, "operator %d", count % 100);
        emit_span(name, 1 + simulation_random(1 << count % 23));
    }
}

Test(rolling_history, joins_the_minutes_of_old_statistics_before_it_gets_shorter, SLOW)
{
    simulation_start(WITH_HISTORY(0, 4 * MIB), 20 * SECOND);
    simulation_run(2 * HOUR, many_names);
    cr_assert_eq(writer_status(simulation.writer).history_from, SIMULATION_START);
    assert_simulated("SELECT count FROM op_stats WHERE name = 'operator 7'", "21600");
    const char *counts =
        profctl("query", "-s", SIMULATED, "--from", "+12m", "--to", "+27m", "--format", "csv",
                "SELECT count FROM op_stats WHERE name = 'operator 7'")
            .output;
    assert_contains(counts, "3600");
    simulation_check();
}

static void one_off_names(void)
{
    for (int count = 0; count < 300; count++)
        emit_span(format("request %" PRId64, first_step++), 1000);
}

Test(rolling_history, keeps_no_sample_whose_one_off_names_would_take_the_outlines_room, SLOW)
{
    simulation_start(WITH_HISTORY(SECOND, MIB), SECOND / 4);
    simulation_run(20 * SECOND, one_off_names);
    assert_simulated("SELECT count(*) FROM chunks WHERE outline > 2", "0");
    assert_simulated("SELECT sum(count) FROM op_stats", "24000");
    simulation_check();
}

static void flood(void)
{
    for (int count = 0; count < 8000; count++)
        emit_argument(emit_span("flood", 1000), simulation_random(INT64_MAX));
}

Test(rolling_history, a_flood_pays_with_its_own, SLOW)
{
    start_job(WITH_HISTORY(0, 2 * MIB));
    struct simulated_job other;
    simulation_add_job(&other, 1, "other");
    for (int round = 1; round <= 60; round++) {
        train_until(round * STEPS_OF_TICK / 4);
        simulation_send(&other, flood);
        simulation_tick(NULL);
    }
    assert_simulated("SELECT DISTINCT process_id FROM losses", "5");
    cr_assert_eq(simulation.failed_commits, 0);
    simulation_check();
}

static void fails_early_and_grows_late(int rank, int64_t step)
{
    if (rank == 0 && step == 42)
        emit_error("failed");
    for (int count = 0; step >= 155 && count < 7000; count++)
        emit_argument(emit_span("large", 0), simulation_random(INT64_MAX));
}

Test(rolling_history, steps_that_are_not_judged_yet_do_not_push_out_a_failure, SLOW)
{
    plan = (struct plan){.also = fails_early_and_grows_late};
    start_job(WITH_HISTORY(0, 2 * MIB));
    train_until(160);
    for (int round = 0; round < 40; round++) {
        simulation_send(&worker, flood);
        simulation_tick(NULL);
    }
    assert_whole(35, 50, "41 42 43");
    simulation_check();
}

/* ---- Counts ---- */

static uint64_t seed;

static int64_t any_length(int rank, int64_t step)
{
    uint64_t mixed = (seed + (uint64_t)step * 2 + rank) * 0x9e3779b97f4a7c15U >> 40;
    return USUAL + (int64_t)(mixed % 23 == 0 ? mixed % (200 * MILLISECOND) : mixed % MILLISECOND);
}

static void any_events(int rank, int64_t step)
{
    uint64_t id = 2 * step + rank + 1;
    emit_counter("level", (double)simulation_random(100));
    emit_point(PROFD__POINT_KIND__INSTANT, "mark", 0, 0);
    emit_point(PROFD__POINT_KIND__FLOW_OUT, NULL, id, 0);
    emit_point(PROFD__POINT_KIND__ALLOC, "pool", id, 64);
    if (step > 0) {
        emit_point(PROFD__POINT_KIND__FLOW_IN, NULL, id - 2, 0);
        emit_point(PROFD__POINT_KIND__FREE, "pool", id - 2, 0);
    }
    if (simulation_random(90) == 0)
        emit_error("failed");
}

static void check_counts(uint64_t own_seed, int64_t steps)
{
    seed = own_seed;
    plan = (struct plan){any_length, any_events, (int64_t)(seed % 2) * MILLISECOND};
    operators = (int)(seed % 3) * 40;
    int64_t keep = (int64_t[]){30 * MILLISECOND, 500 * MILLISECOND, 0}[seed % 3];
    int64_t history = (int64_t[]){DAY, SECOND}[seed / 3 % 2];
    start_job((struct retention){true, keep, seed % 3 ? MIB : 0, 3 * history, history});
    while (first_step < steps) {
        train_until(first_step + STEPS_OF_TICK);
        if (simulation_random(3) == 0)
            simulation_restart();
        if (simulation_random(3) == 0)
            simulation_compact();
    }
    simulation_check();
    assert_simulated("SELECT (SELECT total(events) FROM stretches) - total(events) FROM losses"
                     " WHERE reason = 'thinned'",
                     "0.0");
    assert_simulated("SELECT (SELECT total(bytes) FROM stretches)"
                     " - total(sampled_bytes + unusual_bytes) FROM shares",
                     "0.0");
    assert_simulated("SELECT count(*) FROM chunks WHERE outline > 2 AND outline - 2 NOT IN"
                     " (SELECT stretch_id FROM stretches WHERE kept_for NOTNULL)",
                     "0");
    assert_simulated("SELECT count(*) FROM step_phases WHERE phase = 'forward' GROUP BY process_id,"
                     " step HAVING count(*) > 1 OR dur != 1000000",
                     "");
    cr_assert_gt(simulation_int("SELECT total(events) FROM losses"), 0);
}

Test(rolling_history, counts_every_event_across_restarts)
{
    check_counts(3, 120);
}

Test(rolling_history, counts_every_event_whatever_the_settings, SLOW)
{
    for (uint64_t each = 0; each < 12; each++)
        check_counts(each, 1200);
}
