#include "tests/support/simulation.h"

#include "proto/wire/batch_check.h"
#include "schema/session/session_file.h"
#include "schema/writer/state.h"
#include "tests/support/failing_calls.h"

#include <sys/stat.h>

#define COMPACTION_PERIOD (10 * SECOND)

enum {
    MOST_MAINTENANCE_STEPS = 5000
};

struct simulation simulation;

static struct {
    struct thread_identity identity;
    bool ends;
    int64_t time;
    uint32_t span_plus_one;
} thread;

static uint64_t random_state;
static int process_count;

/* ---- Emitting ---- */

int64_t simulation_random(int64_t bound)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(random_state >> 24) % bound;
}

static void open_thread(uint64_t serial, bool ends)
{
    batch_builder_open_thread(simulation.batch);
    thread = (__typeof__(thread)){
        .identity = {.serial = serial, .start = simulation.now, .tid = 100 + serial % 30000},
        .ends = ends,
        .time = simulation.now + 1,
    };
}

static void close_thread(void)
{
    cr_assert_leq(thread.time, simulation.now + simulation.tick, "the load outlasts its tick");
    batch_builder_close_thread(simulation.batch, &thread.identity, thread.ends ? thread.time : 0);
}

void emit_on_thread(uint64_t serial, bool ends)
{
    close_thread();
    open_thread(serial, ends);
}

void emit_gap(int64_t duration)
{
    thread.time += duration;
}

static uint32_t add_span(const char *name, int64_t start)
{
    uint32_t index = batch_builder_name(simulation.batch, text_of("test"), text_of(name));
    return batch_builder_add_span(simulation.batch, start, index, 0, 0);
}

uint32_t emit_span(const char *name, int64_t duration)
{
    uint32_t span = add_span(name, thread.time);
    batch_builder_end_span(simulation.batch, span, duration);
    thread.time += duration + 1;
    thread.span_plus_one = 0;
    simulation.emitted++;
    return 2 * span;
}

void emit_span_around_points(const char *name, int64_t duration)
{
    thread.span_plus_one = emit_span(name, duration) / 2 + 1;
    thread.time -= duration;
}

int64_t emit_begin(const char *name)
{
    add_span(name, thread.time);
    simulation.emitted++;
    return thread.time;
}

void emit_end(const char *name, int64_t start)
{
    batch_builder_end_span(simulation.batch, add_span(name, start), thread.time++ - start);
}

uint32_t emit_point(Profd__PointKind kind, const char *name, uint64_t id, int64_t value)
{
    struct batch_point point = {
        .kind = kind,
        .time = thread.time++,
        .span_plus_one = thread.span_plus_one,
        .name = name ? batch_builder_name(simulation.batch, text_of("test"), text_of(name)) : 0,
        .id = id,
        .value = value,
    };
    /* An async span is one row, and the writer adds a sample of the pool to each of its changes. */
    simulation.emitted += kind != PROFD__POINT_KIND__ASYNC_END;
    simulation.emitted += kind == PROFD__POINT_KIND__ALLOC || kind == PROFD__POINT_KIND__FREE;
    return batch_builder_add_point(simulation.batch, &point);
}

void emit_counter(const char *name, double value)
{
    emit_point(PROFD__POINT_KIND__COUNTER, name, 0, double_to_bits(value));
}

void emit_error(const char *message)
{
    emit_point(PROFD__POINT_KIND__ERROR, NULL, 0,
               batch_builder_string(simulation.batch, text_of(message)));
}

void emit_argument(uint32_t owner, int64_t value)
{
    uint32_t key = batch_builder_string(simulation.batch, text_of("value"));
    batch_builder_add_arg(simulation.batch, owner, key, PROFD__ARG_TYPE__INT, value);
}

/* ---- Writing ---- */

static void measure(void)
{
    static const char *const paths[] = {SIMULATED, SIMULATED "-wal", SIMULATED "-shm"};
    int64_t bytes = 0;
    struct stat status;
    for (size_t index = 0; index < COUNT_OF(paths); index++)
        bytes += stat(paths[index], &status) == 0 ? status.st_size : 0;
    simulation.peak_bytes = MAX(simulation.peak_bytes, bytes);
}

static void commit(void)
{
    struct failure failure;
    if (writer_commit(simulation.writer, &failure) < 0) {
        simulation.failed_commits++;
        writer_note_loss(simulation.writer);
    }
    measure();
}

void simulation_add_job(struct simulated_job *job, int64_t uid, const char *id)
{
    static Profd__Module library = PROFD__MODULE__INIT;
    static Profd__Module *modules[] = {&library};
    library.path = "/usr/lib/x86_64-linux-gnu/libexample.so.1";
    library.build_id = "0123456789abcdef0123456789abcdef01234567";
    library.seen = simulation.now;
    *job = (struct simulated_job){PROFD__PROCESS__INIT, PROFD__STREAM__INIT};
    snprintf(job->id, sizeof job->id, "%016d", ++process_count);
    job->process.name = "job";
    job->process.job = (char *)(id ? id : "");
    job->process.own_pid = job->process.start_tick = process_count;
    job->hello.id = bytes_of_text(text_of(job->id));
    job->hello.start = simulation.now;
    job->hello.is_recording = true;
    job->hello.process = &job->process;
    job->hello.modules = modules;
    job->hello.n_modules = COUNT_OF(modules);
    job->source = (struct stream_source){
        .hello = &job->hello, .pid = process_count, .uid = uid, .connected = simulation.now};
    writer_add_stream(simulation.writer, &job->source);
}

void simulation_send(struct simulated_job *job, void (*load)(void))
{
    static const uint32_t no_names = 0;
    batch_builder_reset(simulation.batch, "", &no_names);
    open_thread(1, false);
    if (load)
        load();
    close_thread();
    Profd__Batch *batch = batch_builder_finish(simulation.batch);
    batch->stacks = simulation.stacks;
    simulation.stacks = NULL;
    batch->sequence = ++job->sequence;
    batch->until = simulation.now + simulation.tick;
    const char *broken_rule = batch_check(batch, simulation.now + DAY);
    cr_assert_null(broken_rule, "%s", broken_rule);
    if (!writer_has_room(simulation.writer, batch)) {
        commit();
        writer_make_room(simulation.writer, batch);
        measure();
    }
    writer_add_batch(simulation.writer, &job->source, batch);
}

void simulation_end_job(struct simulated_job *job)
{
    writer_end_stream(simulation.writer, &job->source,
                      &(struct stream_end){.reason = "exit", .is_whole = true});
}

void simulation_brief_process(void (*load)(void))
{
    struct simulated_job job;
    simulation_add_job(&job, 0, NULL);
    simulation_send(&job, load);
    simulation_end_job(&job);
}

void simulation_maintain(void)
{
    /* These two wait for the real clock. */
    simulation.writer->maintenance.resumes = 0;
    if (simulation.writer->maintenance.compaction.next_start != 0)
        simulation.writer->maintenance.compaction.next_start = INT64_MAX;
    int steps = 0;
    for (; steps < MOST_MAINTENANCE_STEPS && writer_maintain(simulation.writer, 0); steps++)
        measure();
    cr_assert_lt(steps, MOST_MAINTENANCE_STEPS, "maintenance does not end");
}

void simulation_compact(void)
{
    simulation.writer->maintenance.compaction.next_start = 0;
    simulation_maintain();
}

void simulation_tick(void (*load)(void))
{
    simulation_send(&simulation.job, load);
    simulation.now += simulation.tick;
    commit();
    if (simulation.is_maintenance_off)
        return;
    if (simulation.now % COMPACTION_PERIOD < simulation.tick)
        simulation_compact();
    else
        simulation_maintain();
}

void simulation_run(int64_t duration, void (*load)(void))
{
    for (int64_t end = simulation.now + duration; simulation.now < end;)
        simulation_tick(load);
}

/* ---- The session's life ---- */

static struct session_clock clock_now(void)
{
    return (struct session_clock){"boot", simulation.now, SIMULATION_OFFSET};
}

void simulation_enter(void)
{
    sandbox_enter();
    failing_calls_install();
    simulation.batch = batch_builder_new();
    REQUIRE(simulation.batch);
    simulation.batch->packs_spans = true;
}

void simulation_leave(void)
{
    writer_free(simulation.writer);
    batch_builder_free(simulation.batch);
    sandbox_leave();
}

void simulation_start(struct retention retention, int64_t tick)
{
    writer_free(simulation.writer);
    session_file_remove(SIMULATED);
    simulation =
        (struct simulation){.batch = simulation.batch, .tick = tick, .now = SIMULATION_START};
    random_state = 1;
    process_count = 0;
    struct session_settings settings = {
        .retention = retention, .start = simulation.now, .stop = WRITER_NEVER};
    struct session_clock clock = clock_now();
    struct failure failure;
    cr_assert_eq(writer_create(SIMULATED, "s", &settings, &clock, &simulation.writer, &failure), 0,
                 "%s", failure.message);
    simulation_add_job(&simulation.job, 0, NULL);
}

void simulation_restart(void)
{
    writer_free(simulation.writer);
    simulation.writer = NULL;
    struct session_settings settings;
    struct session_clock clock = clock_now();
    struct failure failure;
    cr_assert_eq(writer_resume(SIMULATED, &clock, false, &settings, &simulation.writer, &failure),
                 0, "%s", failure.message);
}

void simulation_finish(void)
{
    struct failure failure;
    cr_assert_eq(writer_finish(simulation.writer, &failure), 0, "%s", failure.message);
    measure();
}

int64_t simulation_detail(void)
{
    return simulation.now - writer_status(simulation.writer).detail_from;
}

int64_t simulation_outline(void)
{
    return simulation.now - writer_status(simulation.writer).outline_from;
}
