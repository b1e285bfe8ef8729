/* Stack samples through pauses, restarts, failed commits and expiry. */
#include "proto/wire/stand_ins.h"
#include "schema/codec/stack_event.h"
#include "schema/writer/space.h"
#include "tests/support/simulation.h"

SIMULATION_SUITE(stack_samples);

#define PERIOD (50 * MILLISECOND)
#define TIME_BY_FUNCTION                                                                           \
    "SELECT user_function, sum(dur) / 1000000 FROM stack_samples GROUP BY 1 ORDER BY 1"

enum {
    MOST_FRAMES = 8
};

/* The message of the next batch, with a sample for each of up to two threads. */
static struct {
    Profd__Stacks stacks;
    Profd__ThreadStack threads[2];
    Profd__ThreadStack *pointers[2];
    uint32_t columns[2][3][MOST_FRAMES];
    ProtobufCBinaryData strings[4 * MOST_FRAMES];
    char names[4 * MOST_FRAMES][64];
} next;

static uint32_t add_string(const char *text)
{
    size_t index = next.stacks.n_strings++;
    snprintf(next.names[index], sizeof next.names[index], "%s", text);
    next.strings[index] = bytes_of_text(text_of(next.names[index]));
    return (uint32_t)index;
}

/* The user's function calls `library_depth` frames of a library, whose lines are random. */
static Profd__ThreadStack *sample(uint32_t tid, const char *function, size_t library_depth)
{
    if (!simulation.stacks) {
        profd__stacks__init(&next.stacks);
        next.stacks.period = PERIOD;
        next.stacks.start = next.stacks.time = simulation.now;
        next.stacks.strings = next.strings;
        next.stacks.samples = next.pointers;
        simulation.stacks = &next.stacks;
    }
    size_t index = next.stacks.n_samples++;
    Profd__ThreadStack *thread = next.pointers[index] = &next.threads[index];
    profd__thread_stack__init(thread);
    thread->tid = tid;
    thread->state = PROFD__THREAD_STATE__ON_CPU;
    thread->function = next.columns[index][0];
    thread->file = next.columns[index][1];
    thread->line = next.columns[index][2];
    thread->n_function = thread->n_file = thread->n_line = 1 + library_depth;
    for (size_t depth = 0; depth <= library_depth; depth++) {
        thread->function[depth] = add_string(depth == 0 ? function : "forward");
        thread->file[depth] = add_string(depth == 0 ? "train.py" : "/env/site-packages/nn.py");
        thread->line[depth] = depth == 0 ? 1 : 1 + simulation_random(6);
    }
    return thread;
}

static void begin_waiting(void)
{
    sample(7, "wait", 0);
}

static void go_on_waiting(void)
{
    sample(7, "wait", 0)->is_repeat = true;
    next.stacks.is_whole = true;
}

static void work_elsewhere(void)
{
    sample(8, "work", 0);
    next.stacks.is_whole = true;
}

static void set_paused(bool is_paused)
{
    writer_set_paused(simulation.writer, is_paused, simulation.now);
}

Test(stack_samples, a_repeat_stores_nothing_new_until_a_minute_has_passed)
{
    simulation_start((struct retention){0}, SECOND);
    simulation_tick(begin_waiting);
    simulation_run(149 * SECOND, go_on_waiting);
    assert_simulated(TIME_BY_FUNCTION, "wait,150000");
    assert_simulated("SELECT sum(events) FROM chunks", "2");
}

Test(stack_samples, a_thread_that_a_whole_set_lacks_has_ended)
{
    simulation_start((struct retention){0}, SECOND);
    simulation_run(2 * SECOND, go_on_waiting);
    simulation_run(3 * SECOND, work_elsewhere);
    assert_simulated(TIME_BY_FUNCTION, "wait,2000 work,3000");
    assert_simulated("SELECT tid FROM threads WHERE end_ts IS NOT NULL", "7");
    simulation_tick(go_on_waiting);
    assert_simulated("SELECT tid, end_ts IS NULL FROM threads WHERE tid < 9", "7,1 8,0");
}

Test(stack_samples, a_pause_is_cut_out_of_a_run)
{
    simulation_start((struct retention){0}, SECOND);
    simulation_tick(begin_waiting);
    set_paused(true);
    simulation_run(5 * SECOND, NULL);
    assert_simulated(TIME_BY_FUNCTION, "wait,1000");
    set_paused(false);
    simulation_run(2 * SECOND, NULL);
    assert_simulated(TIME_BY_FUNCTION, "wait,3000");
    simulation_finish();
    assert_simulated(TIME_BY_FUNCTION, "wait,3000");
}

Test(stack_samples, a_run_goes_on_over_a_restart)
{
    simulation_start((struct retention){0}, SECOND);
    simulation_tick(begin_waiting);
    simulation_restart();
    simulation_run(2 * SECOND, NULL);
    simulation_tick(work_elsewhere);
    assert_simulated(TIME_BY_FUNCTION, "wait,3000 work,1000");
}

Test(stack_samples, no_run_stands_for_the_time_of_batches_that_are_missing)
{
    simulation_start((struct retention){0}, SECOND);
    simulation_tick(begin_waiting);
    simulation.job.sequence++;
    simulation_run(2 * SECOND, NULL);
    simulation_tick(go_on_waiting);
    assert_simulated(TIME_BY_FUNCTION, "wait,2000");
    assert_simulated("SELECT reason, events FROM losses", "missed_sample,40");
}

Test(stack_samples, the_functions_of_a_run_that_goes_on_never_expire)
{
    simulation_start((struct retention){true, MINUTE, 0, 2 * MINUTE}, 10 * SECOND);
    simulation_tick(begin_waiting);
    simulation_run(20 * MINUTE, NULL);
    assert_simulated("SELECT DISTINCT function, tid FROM stack_samples", "wait,7");
}

static void train(void)
{
    int64_t slot = (simulation.now - SIMULATION_START) / PERIOD;
    sample(7, slot % 400 == 0 ? "rare" : "model", MOST_FRAMES - 1);
}

static void stall(void)
{
    sample(7, "stall", 3);
}

static void stop_sampling(void)
{
    sample(7, "", 0)->state = PROFD__THREAD_STATE__NOT_SAMPLED;
}

static void send_slots(int64_t duration, void (*load)(void))
{
    int64_t tick = simulation.tick;
    simulation.tick = PERIOD;
    for (int64_t end = simulation.now + duration; simulation.now < end; simulation.now += PERIOD)
        simulation_send(&simulation.job, load);
    simulation.tick = tick;
}

Test(stack_samples, the_outline_keeps_all_time_by_the_users_functions_and_long_runs_whole)
{
    simulation_start((struct retention){true, MINUTE, 0, DAY}, 10 * SECOND);
    send_slots(2 * MINUTE, train);
    simulation_tick(stall);
    simulation_tick(stop_sampling);
    const char *detail = simulation_query(TIME_BY_FUNCTION);
    cr_assert_str_eq(detail, "model,119700 rare,300 stall,10000");
    simulation_run(5 * MINUTE, NULL);
    assert_simulated(TIME_BY_FUNCTION, detail);
    assert_simulated(
        "SELECT DISTINCT user_function, outline, function FROM stack_samples ORDER BY 1",
        "model,1,(frames left out) rare,1,(frames left out) stall,0,forward");
    assert_simulated("SELECT count(*) FROM stack_samples WHERE user_function = 'rare'"
                     " GROUP BY ts / 60000000000",
                     "3 3");
    cr_assert_lt(simulation_int("SELECT sum(events) FROM chunks"), 130);
    assert_simulated("SELECT (SELECT sum(events) FROM chunks) + sum(events) FROM losses", "2401");
}

static void train_and_collect(void)
{
    Profd__ThreadStack *thread = sample(7, "model", 4);
    if ((simulation.now - SIMULATION_START) / PERIOD % 100 == 0) {
        thread->function[4] = add_string(GARBAGE_COLLECTION_NAME);
        thread->file[4] = add_string("");
        thread->line[4] = 0;
    }
}

Test(stack_samples, the_outline_keeps_brief_collections_without_the_library_frames_around_them)
{
    simulation_start((struct retention){true, MINUTE, 0, DAY}, 10 * SECOND);
    send_slots(MINUTE, train_and_collect);
    simulation_tick(stop_sampling);
    simulation_run(5 * MINUTE, NULL);
    assert_simulated("SELECT outline, stack, sum(dur) / 1000000 FROM stack_samples"
                     " WHERE stack LIKE '%garbage%' GROUP BY 1, 2",
                     "1,model (train.py:1)\n(frames left out)\n(garbage collection),600");
}

static int64_t add_hundred(const void *unused, int64_t name_id)
{
    (void)unused;
    return name_id + 100;
}

Test(stack_samples, a_generator_stays_one_when_its_name_gets_another_id)
{
    CLEANUP(event_list_free) struct event_list list = {0};
    AUTO_BUFFER text = {0};
    stack_append_frame(&text, (struct stored_frame){5, 31, true});
    stack_append_frame(&text, (struct stored_frame){5, 7, false});
    cr_assert(event_list_append(&list) && event_list_set_stack(&list, buffer_text(&text)));
    cr_assert(event_list_rename_frames(&list, add_hundred, NULL));
    struct text stack = event_stack(&list, list.events);
    struct stored_frame outer;
    struct stored_frame inner;
    cr_assert(stack_take_frame(&stack, &outer) && stack_take_frame(&stack, &inner));
    cr_assert(outer.name_id == 105 && outer.line == 31 && outer.is_generator);
    cr_assert(inner.name_id == 105 && inner.line == 7 && !inner.is_generator);
}

Test(stack_samples, functions_expire_with_their_last_sample)
{
    simulation_start((struct retention){true, MINUTE, 0, 2 * MINUTE}, 10 * SECOND);
    simulation_tick(stall);
    simulation_run(20 * MINUTE, go_on_waiting);
    assert_simulated("SELECT name FROM names", "wait\ntrain.py");
}

/* ---- Dumps ---- */

static const char *next_native;

static void dump(void)
{
    sample(7, "wait", 0)->native = bytes_of_text(text_of(next_native));
    next.stacks.dumps = next.pointers;
    next.stacks.n_dumps = 1;
    next.stacks.n_samples = 0;
}

static void send_dump(const char *word, int64_t duration, int padding)
{
    AUTO_BUFFER text = {0};
    buffer_printf(&text, "%s %llx\n%*s", word, (long long)duration, padding, "");
    next_native = buffer_string(&text);
    simulation_tick(dump);
}

#define DUMPS_AND_ENDS "SELECT sum(events) FROM chunks"

Test(stack_samples, the_outline_keeps_one_dump_of_each_long_wait_with_its_end)
{
    simulation_start((struct retention){true, MINUTE, 0, DAY}, 10 * SECOND);
    for (int round = 0; round < 5; round++) {
        send_dump("waited", 100 * MILLISECOND, 0);
        send_dump("left", 0, 0);
        send_dump("running", 0, 0);
    }
    for (int round = 0; round < 20; round++)
        send_dump("waited", 500 * MILLISECOND + round * 10 * SECOND, 0);
    send_dump("left", 0, 0);
    simulation_run(5 * MINUTE, NULL);
    assert_simulated("SELECT waited / 1000000 FROM stack_dumps", "10500");
    assert_simulated(DUMPS_AND_ENDS, "2");
    assert_simulated("SELECT sum(events) FROM losses WHERE reason = 'outline_only'", "34");
}

Test(stack_samples, a_restart_does_not_cost_a_lasting_dump_its_end)
{
    simulation_start((struct retention){true, MINUTE, 0, DAY}, 10 * SECOND);
    send_dump("waited", SECOND, 0);
    simulation_restart();
    send_dump("left", 0, 0);
    simulation_run(5 * MINUTE, NULL);
    assert_simulated(DUMPS_AND_ENDS, "2");
}

Test(stack_samples, the_lasting_dumps_of_ever_new_waits_have_a_limit)
{
    simulation_start((struct retention){true, MINUTE, 0, DAY}, 2 * SECOND);
    for (int round = 0; round < 100; round++) {
        send_dump("waited", SECOND, 60000);
        send_dump("left", 0, 0);
    }
    simulation_run(2 * MINUTE, NULL);
    assert_simulated("SELECT count(*) BETWEEN 68 AND 73, 2 * count(*) = (" DUMPS_AND_ENDS
                     ") FROM stack_dumps",
                     "1,1");
}

/* ---- Names ---- */

/* Each frame pairs the strings in another way. */
static void send_all_pairs(void)
{
    enum {
        STRINGS = 100,
        THREADS = 40
    };
    static char texts[STRINGS][1024];
    static ProtobufCBinaryData strings[STRINGS];
    static uint32_t columns[THREADS][2][2 * STRINGS];
    static Profd__ThreadStack threads[THREADS];
    static Profd__ThreadStack *pointers[THREADS];
    for (size_t index = 0; index < STRINGS; index++) {
        snprintf(texts[index], sizeof texts[index], "%01000zu", index);
        strings[index] = bytes_of_text(text_of(texts[index]));
    }
    const Profd__ThreadStack *model = sample(1, "", 0);
    for (uint32_t index = 0; index < THREADS; index++) {
        Profd__ThreadStack *thread = pointers[index] = &threads[index];
        *thread = *model;
        thread->tid = index + 1;
        thread->function = columns[index][0];
        thread->line = thread->file = columns[index][1];
        thread->n_function = thread->n_file = thread->n_line = COUNT_OF(columns[0][0]);
        for (uint32_t depth = 0; depth < thread->n_function; depth++) {
            thread->function[depth] = depth % STRINGS;
            thread->file[depth] = 2 * index + depth / STRINGS;
        }
    }
    next.stacks.strings = strings;
    next.stacks.n_strings = STRINGS;
    next.stacks.samples = pointers;
    next.stacks.n_samples = THREADS;
}

Test(stack_samples, the_names_of_one_batch_are_bounded_and_foreseen_and_no_time_is_lost)
{
    simulation_start((struct retention){0}, PERIOD);
    simulation_tick(send_all_pairs);
    simulation_finish();
    int64_t bytes = simulation_int("SELECT sum(length(name)) FROM names");
    cr_assert(bytes > (int64_t)(3 * MIB) && bytes < (int64_t)(4 * MIB), "%lld", (long long)bytes);
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.stacks = &next.stacks;
    cr_assert_geq(space_expected_for(&batch), 2 * bytes);
    assert_simulated(
        "SELECT count(DISTINCT tid), count(DISTINCT iif(function = '(frames left out)',"
        " tid, NULL)) FROM stack_samples",
        "40,30");
}
