/*
 * Holds the exports of random windows of random programs to the rules of a complete trace.
 * PROFD_TEST_SEED=N replaces every test's seeds.
 *
 * The session under test is "s". A second one, which is never paused, supplies the exact times of
 * the calls; all else in the model comes from the program's own log.
 */
#include "tests/e2e/property_rules.h"

DAEMON_SUITE(property);

enum {
    MOST_EXPORTS = 128,
    PARTS = 6,
    WINDOW_SHAPES = 6,
};

struct trial {
    unsigned seed;
    unsigned short random[3];
    struct process program;
    struct window pause;
    struct call_log log;
    struct model *model;
    const char *exports[MOST_EXPORTS + 1];
    size_t export_count;
};

/* ---- Choosing windows ---- */

static int64_t below(struct trial *trial, int64_t limit)
{
    return (int64_t)(erand48(trial->random) * (double)limit);
}

/* The kind is drawn first, or the rarer events would seldom be met. */
static int64_t edge_of_an_event(struct trial *trial)
{
    const struct model *model = trial->model;
    enum model_kind kind = below(trial, MODEL_LONE_OUT);
    const struct model_event *event = &model->events[below(trial, model->end - model->events)];
    while (event->kind != kind && event > model->events)
        event--;
    return below(trial, 2) ? event->ts : event->end;
}

static int64_t edge_of_a_life(struct trial *trial)
{
    const struct model *model = trial->model;
    const struct model_thread *thread = &model->threads[below(trial, (int64_t)model->thread_count)];
    if (model->pause.from < model->pause.to && below(trial, 3) > 0)
        return below(trial, 2) ? model->pause.from : model->pause.to;
    return below(trial, 2) ? thread->end : thread->process_end;
}

static int64_t within_session(const struct trial *trial, int64_t ts)
{
    return CLAMP(ts, trial->model->session.from, trial->model->session.to);
}

static int64_t random_time(struct trial *trial)
{
    static const int nudges[] = {0, 0, 0, 0, -1, 1};
    struct window session = trial->model->session;
    if (below(trial, 8) == 0)
        return session.from + below(trial, session.to - session.from);
    int64_t edge = below(trial, 5) == 0 ? edge_of_a_life(trial) : edge_of_an_event(trial);
    edge = within_session(trial, edge);
    return within_session(trial, edge + nudges[below(trial, COUNT_OF(nudges))]);
}

static struct window random_window(struct trial *trial, int shape)
{
    int64_t first = random_time(trial);
    int64_t second = random_time(trial);
    int64_t short_length = below(trial, 200 * MICROSECOND);
    const int64_t other_ends[WINDOW_SHAPES] = {
        first, first + 1, first - 1, first + short_length, first - short_length, second};
    int64_t other = within_session(trial, other_ends[shape % WINDOW_SHAPES]);
    return (struct window){MIN(first, other), MAX(first, other)};
}

/* ---- Checking one window ---- */

static const char *typed(int64_t ts)
{
    return format("@%" PRId64 ".%09" PRId64, ts / SECOND, ts % SECOND);
}

static struct outcome read_window(const struct trial *trial, struct window window,
                                  const char *command, const char *option, const char *value)
{
    property_case = format("seed %u, %s --from %s --to %s", trial->seed, command,
                           typed(window.from), typed(window.to));
    struct outcome outcome = run(PROFCTL(command, "s", "--from", typed(window.from), "--to",
                                         typed(window.to), option, value));
    assert_property(outcome.status == 0, "exited with %d: %s", outcome.status, outcome.errors);
    return outcome;
}

static void check_json(json_t *value, const char *path, const char *expected)
{
    const char *actual = json_text_at(value, path);
    assert_property(strcmp(actual, expected) == 0, "%s is %s, not %s", path, actual, expected);
}

static void check_count(json_t *trace, const char *path, int64_t expected)
{
    check_json(trace, path, format("%" PRId64, expected));
}

static void check_summary(json_t *trace, struct window window, const struct expectation *expected)
{
    check_json(trace, "profd.from", format("\"%" PRId64 "\"", window.from));
    check_json(trace, "profd.to", format("\"%" PRId64 "\"", window.to));
    check_count(trace, "profd.counts.spans", expected->counts[MODEL_SPAN]);
    check_count(trace, "profd.counts.instants", expected->counts[MODEL_INSTANT]);
    check_count(trace, "profd.counts.counter_samples", expected->counts[MODEL_SAMPLE]);
    check_count(trace, "profd.counts.async_spans", expected->counts[MODEL_ASYNC]);
    check_count(trace, "profd.counts.flows", expected->counts[MODEL_FLOW]);
    check_count(trace, "profd.left_out.counter_samples", expected->samples_left_out);
    int64_t flows = json_integer_value(json_at(trace, "profd.left_out.flows"));
    check_count(trace, "profd.left_out.flows",
                CLAMP(flows, expected->least_flows_left_out, expected->most_flows_left_out));
}

static void check_missing(json_t *trace, const char *errors, struct window gap)
{
    bool has_gap = gap.from < gap.to;
    assert_property(!!strstr(errors, has_gap ? "missing (paused)" : "missing") == has_gap,
                    "%s is missing, and it says: %s", has_gap ? "the pause" : "nothing", errors);
    check_json(trace, has_gap ? "profd.missing.1" : "profd.missing.0", "absent");
    if (!has_gap)
        return;
    check_json(trace, "profd.missing.0.reason", "\"paused\"");
    int64_t from = json_integer_value(json_at(trace, "baseTimeNanoseconds")) +
                   nanoseconds_at(trace, "profd.missing.0.ts");
    int64_t to = from + nanoseconds_at(trace, "profd.missing.0.dur");
    assert_property(from == gap.from && to == gap.to, "the pause is listed as %s to %s",
                    typed(from), typed(to));
}

/* Returns the trace, for the caller to release. */
static json_t *check_export(struct trial *trial, struct window window)
{
    cr_assert_lt(trial->export_count, MOST_EXPORTS);
    const char *path =
        format("seed-%u%s%s.json", trial->seed, typed(window.from), typed(window.to));
    trial->exports[trial->export_count++] = path;
    const char *errors = read_window(trial, window, "export", "-o", path).errors;
    json_error_t error;
    json_t *trace = json_load_file(path, JSON_REJECT_DUPLICATES, &error);
    assert_property(trace, "line %d: %s", error.line, error.text);

    struct expectation expected = expect_trace(trial->model, window);
    CLEANUP(lines_free) struct lines actual = {0};
    lines_read_trace(&actual, trace, trial->model);
    lines_assert_equal(&expected.lines, &actual);
    check_summary(trace, window, &expected);
    check_missing(trace, errors, expected.gap);
    lines_free(&expected.lines);
    return trace;
}

static void check_statistics(struct trial *trial, struct window window)
{
    static const char *const figures[] = {"count", "total", "min", "max", "self"};
    /* Whether a child that a pause hid comes off its parent's self time is not laid down. */
    bool meets_pause = length_within(window, trial->pause.from, trial->pause.to) > 0;
    json_t *rows = json_parse(read_window(trial, window, "stats", "--format", "json").output);
    json_t *expected = expect_statistics(trial->model, window);
    assert_property(json_array_size(rows) == json_object_size(expected), "%zu names, not %zu",
                    json_array_size(rows), json_object_size(expected));
    for (size_t index = 0; index < json_array_size(rows); index++) {
        json_t *row = json_array_get(rows, index);
        const char *key = format("%s/%s", json_string_value(json_at(row, "category")),
                                 json_string_value(json_at(row, "name")));
        json_t *model_row = json_object_get(expected, key);
        for (size_t figure = 0; figure < COUNT_OF(figures) - meets_pause; figure++)
            assert_property(
                json_equal(json_at(row, figures[figure]), json_at(model_row, figures[figure])),
                "\n model: %s\n stats: %s", json_text_at(model_row, ""), json_text_at(row, ""));
    }
    json_decref(expected);
}

static void check_in_perfetto(struct trial *trial, struct window window)
{
    json_decref(check_export(trial, window));
    struct expectation expected = expect_trace(trial->model, window);
    lines_free(&expected.lines);
    const int64_t *counts = expected.counts;
    int64_t slices = counts[MODEL_SPAN] + counts[MODEL_STEP] + counts[MODEL_ASYNC] +
                     counts[MODEL_INSTANT] + (expected.gap.from < expected.gap.to);
    const char *wanted = format("[%" PRId64 ",%" PRId64 ",%" PRId64 "]", slices,
                                counts[MODEL_SAMPLE], counts[MODEL_FLOW]);
    const char *found = perfetto_query(trial->exports[trial->export_count - 1],
                                       "SELECT (SELECT count(*) FROM slice),"
                                       " (SELECT count(*) FROM counter), count(*) FROM flow");
    assert_property(strcmp(found, wanted) == 0,
                    "Perfetto has %s slices, samples and flows, and the model %s", found, wanted);
}

/* ---- Checking many ---- */

static void add_durations(json_t *sums, json_t *trace, int sign)
{
    json_t *events = json_at(trace, "traceEvents");
    for (size_t index = 0; index < json_array_size(events); index++) {
        json_t *event = json_array_get(events, index);
        if (!json_at(event, "dur"))
            continue;
        const char *name = json_string_value(json_at(event, "name"));
        int64_t sum = json_integer_value(json_object_get(sums, name));
        json_object_set_new(sums, name, json_integer(sum + sign * nanoseconds_at(event, "dur")));
    }
    json_decref(trace);
}

static void check_adjacent_windows(struct trial *trial)
{
    struct window session = trial->model->session;
    int64_t cuts[PARTS + 1] = {session.from, session.to};
    for (size_t index = 2; index <= PARTS; index++)
        cuts[index] = random_time(trial);
    qsort(cuts, COUNT_OF(cuts), sizeof *cuts, compare_int64);
    json_t *excess = json_object();
    for (size_t part = 0; part < PARTS; part++)
        add_durations(excess, check_export(trial, (struct window){cuts[part], cuts[part + 1]}), 1);
    add_durations(excess, check_export(trial, session), -1);
    for (void *entry = json_object_iter(excess); entry;
         entry = json_object_iter_next(excess, entry))
        assert_property(json_integer_value(json_object_iter_value(entry)) == 0,
                        "the parts of %s do not add up", json_object_iter_key(entry));
    json_decref(excess);
}

static void check_windows(struct trial *trial, int count)
{
    check_adjacent_windows(trial);
    check_statistics(trial, trial->model->session);
    for (int shape = 0; shape < count; shape++) {
        struct window window = random_window(trial, shape);
        json_decref(check_export(trial, window));
        check_statistics(trial, window);
    }
}

/* ---- Running the program ---- */

static void wait_for_standstill(struct trial *trial)
{
    process_read_line(&trial->program);
}

static void start_next_phase(struct trial *trial)
{
    fputc('\n', trial->program.input);
    fflush(trial->program.input);
}

static void run_middle_phase(struct trial *trial)
{
    start_next_phase(trial);
    wait_for_standstill(trial);
}

static void run_middle_phase_paused(struct trial *trial)
{
    int64_t offset = query_int("SELECT value FROM meta WHERE key = 'clock_offset'");
    struct window outer = {monotonic_now() + offset};
    profctl("pause", "s");
    struct window inner = {monotonic_now() + offset};
    run_middle_phase(trial);
    inner.to = monotonic_now() + offset;
    profctl("resume", "s");
    outer.to = monotonic_now() + offset;
    struct window pause = {query_int("SELECT ts FROM losses WHERE reason = 'paused'"),
                           query_int("SELECT ts + dur FROM losses WHERE reason = 'paused'")};
    assert_property(outer.from <= pause.from && pause.from <= inner.from && inner.to <= pause.to &&
                        pause.to <= outer.to,
                    "the pause is not where it was asked for");
    trial->pause = pause;
}

static void forget_model(struct trial *trial)
{
    if (trial->model)
        model_free(trial->model);
    call_log_free(&trial->log);
}

static int64_t count_exits(const char *log)
{
    int64_t count = 0;
    while ((log = strstr(log + 1, "\nexit\t")))
        count++;
    return count;
}

/* The program must be standing still, or have ended. */
static void update_model(struct trial *trial)
{
    property_case = format("seed %u", trial->seed);
    int64_t exits = count_exits(read_file("calls.log", NULL));
    wait_until(query_int("SELECT count(end_ts) FROM processes") == exits);
    forget_model(trial);
    trial->log = call_log_read("calls.log", "times");
    trial->model = model_build(&trial->log, trial->pause);
}

static void run_first_phase(struct trial *trial)
{
    property_case = format("seed %u", trial->seed);
    setenv("PROFD_BLOCK", "1", 1);
    profctl("start", "times");
    profctl("start", "s");
    trial->program =
        process_start(WORDS(PROGRAM("random_program"), format("%u", trial->seed), "calls.log"));
    wait_for_standstill(trial);
}

static void run_last_phase_and_stop(struct trial *trial)
{
    start_next_phase(trial);
    struct outcome outcome = process_finish(&trial->program);
    assert_property(outcome.status == 0, "the program failed: %s", outcome.errors);
    wait_until(query_int("SELECT count(*) - count(end_ts) FROM processes") == 0);
    profctl("stop", "s");
    profctl("stop", "times");
    update_model(trial);
}

static void try_seed(void (*scenario)(struct trial *), unsigned seed)
{
    struct trial trial = {.seed = seed, .random = {0x330e, seed, seed >> 16}};
    run_first_phase(&trial);
    scenario(&trial);
    trace_check(trial.exports);
    forget_model(&trial);
    profctl("rm", "s");
    profctl("rm", "times");
}

static void try_seeds(void (*scenario)(struct trial *), unsigned first, unsigned last)
{
    const char *chosen = getenv("PROFD_TEST_SEED");
    if (chosen)
        first = last = strtoul(chosen, NULL, 10);
    for (uint64_t seed = first; seed <= last; seed++)
        try_seed(scenario, seed);
}

/* ---- The tests. A seed that is a multiple of 4 makes a large session. ---- */

static void check_when_stopped(struct trial *trial)
{
    run_middle_phase(trial);
    run_last_phase_and_stop(trial);
    check_windows(trial, 4 * WINDOW_SHAPES);
}

Test(property, every_window_of_a_stopped_session_is_complete)
{
    try_seeds(check_when_stopped, 1, 1);
}

Test(property, more_seeds_of_a_stopped_session, SLOW)
{
    try_seeds(check_when_stopped, 2, 4);
}

static void check_while_live(struct trial *trial)
{
    update_model(trial);
    check_windows(trial, WINDOW_SHAPES);
    run_middle_phase(trial);
    update_model(trial);
    check_windows(trial, 2 * WINDOW_SHAPES);
    run_last_phase_and_stop(trial);
    check_windows(trial, WINDOW_SHAPES);
}

Test(property, every_window_of_a_live_session_is_complete)
{
    try_seeds(check_while_live, 6, 6);
}

Test(property, more_seeds_of_a_live_session, SLOW)
{
    try_seeds(check_while_live, 7, 8);
}

static void check_with_pause(struct trial *trial)
{
    run_middle_phase_paused(trial);
    update_model(trial);
    check_windows(trial, WINDOW_SHAPES);
    run_last_phase_and_stop(trial);
    check_windows(trial, 3 * WINDOW_SHAPES);
}

Test(property, every_window_of_a_paused_session_says_what_is_missing, SLOW)
{
    try_seeds(check_with_pause, 9, 9);
}

Test(property, more_seeds_of_a_paused_session, SLOW)
{
    try_seeds(check_with_pause, 10, 11);
}

static void check_with_perfetto(struct trial *trial)
{
    run_middle_phase_paused(trial);
    update_model(trial);
    struct window session = trial->model->session;
    check_in_perfetto(trial, (struct window){random_time(trial), session.to});
    run_last_phase_and_stop(trial);
    check_in_perfetto(trial, trial->model->session);
    check_in_perfetto(trial, random_window(trial, WINDOW_SHAPES - 1));
}

Test(property, perfetto_counts_what_the_model_counts)
{
    try_seeds(check_with_perfetto, 14, 14);
}
