/* Drives the daemon's own writer by a clock of its own. The job commits and compacts as often as
 * the daemon does, since that decides the number of chunks. */
#include "proto/wire/batch_check.h"
#include "schema/session/session_file.h"
#include "schema/writer/state.h"
#include "tests/bench/doctor/hour.h"
#include "tests/bench/program.h"

#define STEP_TIME (97 * MILLISECOND)
#define COMMITS_TO_COMPACTION 40

struct stream {
    struct rank rank;
    Profd__Number rank_number;
    Profd__Process process;
    Profd__Stream hello;
    uint8_t id[16];
    struct stream_source source;
    uint64_t sequence;
    int64_t slot;
    int64_t sample_time; /* within that slot */
};

static struct writer *writer;
static struct stream streams[RANKS];
static struct failure failure;
static int64_t peak_bytes;

static void check(int result)
{
    if (result < 0)
        errx(1, "%s", failure.message);
}

static void start_stream(struct stream *stream, int number)
{
    static Profd__Number world_size = PROFD__NUMBER__INIT;
    world_size.value = RANKS;
    *stream = (struct stream){.rank = {number, 1000 + 10 * (uint32_t)number},
                              .rank_number = PROFD__NUMBER__INIT,
                              .process = PROFD__PROCESS__INIT,
                              .hello = PROFD__STREAM__INIT,
                              .id = {(uint8_t)(number + 1)},
                              .slot = START,
                              .sample_time = START};
    stream->rank_number.value = number;
    stream->process.own_pid = stream->rank.pid;
    stream->process.name = "python";
    stream->process.host = "node";
    stream->process.job = "7";
    stream->process.rank = stream->process.local_rank = &stream->rank_number;
    stream->process.world_size = &world_size;
    stream->hello.id = (ProtobufCBinaryData){sizeof stream->id, stream->id};
    stream->hello.start = START;
    stream->hello.is_recording = true;
    stream->hello.process = &stream->process;
    stream->source = (struct stream_source){&stream->hello, stream->rank.pid, 1, .user = "ada",
                                            .connected = START};
    check(writer_add_stream(writer, &stream->source));
}

static void send_batch(struct stream *stream, Profd__Batch *batch, int64_t now)
{
    batch->sequence = ++stream->sequence;
    const char *broken_rule = batch_check(batch, now);
    if (broken_rule)
        errx(1, "%s", broken_rule);
    if (!writer_has_room(writer, batch)) {
        check(writer_commit(writer, &failure));
        writer_make_room(writer, batch);
    }
    writer_add_batch(writer, &stream->source, batch);
}

static void send_step(struct stream *stream, const struct step *step)
{
    Profd__Batch *events = events_of_step(&stream->rank, step);
    while (stream->sample_time < step->end) {
        Profd__Batch *samples = samples_of_slot(&stream->rank, stream->slot, stream->sample_time);
        samples->until = (uint64_t)step->start;
        send_batch(stream, samples, step->end);
        stream->slot += job.sample_period;
        stream->sample_time = stream->slot + random() % job.sample_period;
    }
    send_batch(stream, events, step->end);
}

static double near(double value, long spread)
{
    return value + (double)(random() % spread);
}

static void add_counters(int64_t time)
{
    struct sample host[] = {{"cpu %", near(22, 4)},
                            {"memory bytes", near(4e10, 1 << 24)},
                            {"threads", near(900, 3)},
                            {"cpu pressure %", near(0, 2)},
                            {"disk read bytes/s", near(2e7, 1 << 20)}};
    writer_add_samples(writer, NULL, time, host, COUNT_OF(host));
    for (int rank = 0; rank < RANKS; rank++) {
        struct sample own[] = {{"cpu %", near(96, 12)},    {"memory bytes", near(4e9, 1 << 22)},
                               {"cpu wait %", near(0, 2)}, {"threads", 9},
                               {"cpus allowed", 32},       {"first cpu allowed", 0}};
        writer_add_samples(writer, &streams[rank].source, time, own, COUNT_OF(own));
    }
}

static void commit(int64_t time)
{
    writer_advance(writer, time);
    check(writer_commit(writer, &failure));
    static int64_t count;
    if (job.retention.is_rolling)
        writer->maintenance.compaction.next_start = ++count % COMMITS_TO_COMPACTION ? INT64_MAX : 0;
    do
        peak_bytes = MAX(peak_bytes, session_file_size(writer->path));
    while (writer_maintain(writer, SECOND));
}

/* Gives the time at which the last step ended. */
static int64_t train(void)
{
    struct step step = {.number = -1, .end = START};
    while (step.end < START + job.length) {
        step.number++;
        step.start = step.end;
        job.plant(&step);
        step.end += paced(STEP_TIME + random() % (2 * MILLISECOND)) + step.delay +
                    step.has_slow_update * time_of_update();
        for (int rank = 0; rank < RANKS; rank++)
            send_step(&streams[rank], &step);
        if (step.end / job.counter_period > step.start / job.counter_period)
            add_counters(step.end);
        if (step.end / job.commit_period > step.start / job.commit_period)
            commit(step.end);
    }
    return step.end;
}

int64_t job_write(const char *path, const char *name)
{
    struct session_settings settings = {
        .retention = job.retention, .start = START, .stop = WRITER_NEVER};
    struct session_clock clock = {"boot", START, 1700000000 * SECOND};
    check(writer_create(path, name, &settings, &clock, &writer, &failure));
    for (int rank = 0; rank < RANKS; rank++)
        start_stream(&streams[rank], rank);
    int64_t end = train();
    for (int rank = 0; rank < RANKS; rank++)
        writer_end_stream(writer, &streams[rank].source,
                          &(struct stream_end){end, "exit", true, end, &(int){0}});
    check(writer_finish(writer, &failure));
    writer_free(writer);
    return peak_bytes;
}
