/*
 * long_session FILE SECONDS: writes the session of a thread that emits 40,000 spans a second, with
 * 200 names and inside one span that lasts throughout. It drives the daemon's own writer by a
 * clock of its own, with a commit for each 250 ms, because 100 million spans would take 42 minutes.
 */
#include "common/clock.h"
#include "proto/wire/batch_check.h"
#include "schema/writer/writer.h"
#include "tests/bench/program.h"

#define START SECOND
#define PERIOD (250 * MILLISECOND)

enum {
    NAMES = 200,
    PERIOD_SPANS = 10000,
    LISTED = PERIOD_SPANS + 1,
    PAIR_NANOSECONDS = 2 * PERIOD / PERIOD_SPANS,
};

static uint64_t starts[LISTED];
static uint64_t durations[LISTED];
static uint32_t names[LISTED];
static uint32_t depths[LISTED];
static uint8_t flags[LISTED] = {PROFD__SPAN_FLAG__OPEN};

static void add_names(Profd__Batch *batch)
{
    static char texts[NAMES + 1][32];
    static ProtobufCBinaryData strings[NAMES + 1];
    static uint32_t categories[NAMES + 1];
    static uint32_t indexes[NAMES + 1];
    for (uint32_t index = 0; index <= NAMES; index++) {
        int size = snprintf(texts[index], sizeof texts[index], "operator_%u", index);
        strings[index] = (ProtobufCBinaryData){(size_t)size, (uint8_t *)texts[index]};
        indexes[index] = index;
    }
    batch->strings = strings;
    batch->name_category = categories;
    batch->name_text = indexes;
    batch->n_strings = batch->n_name_category = batch->n_name_text = NAMES + 1;
}

static Profd__Thread new_thread(void)
{
    Profd__Thread thread = PROFD__THREAD__INIT;
    thread.serial = thread.tid = 1;
    thread.start = START;
    thread.span_start = starts;
    thread.span_duration = durations;
    thread.span_name = names;
    thread.span_depth = depths;
    thread.span_flags = (ProtobufCBinaryData){LISTED, flags};
    thread.n_span_start = thread.n_span_duration = thread.n_span_name = thread.n_span_depth =
        LISTED;
    return thread;
}

static void fill_period(uint64_t from)
{
    static uint32_t serial;
    uint64_t last = starts[0] = START;
    for (uint32_t index = 1; index < LISTED; index++) {
        uint32_t is_inner = index % 2 == 0;
        uint64_t jitter = (uint64_t)random();
        uint64_t start = from + (uint64_t)(index - 1) / 2 * PAIR_NANOSECONDS +
                         (is_inner ? 2000 : 0) + jitter % 256;
        starts[index] = start - last;
        last = start;
        durations[index] = (is_inner ? 20000 : 40000) + jitter / 256 % 2048;
        names[index] = 1 + serial++ % NAMES;
        depths[index] = 1 + is_inner;
    }
}

static void write_periods(struct writer *writer, const struct stream_source *source, int64_t end)
{
    Profd__Thread thread = new_thread();
    Profd__Thread *threads[] = {&thread};
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.threads = threads;
    batch.n_threads = 1;
    add_names(&batch);
    for (int64_t time = START; time < end; time += PERIOD) {
        fill_period((uint64_t)time);
        batch.sequence++;
        batch.until = (uint64_t)(time + PERIOD);
        const char *broken_rule = batch_check(&batch, end);
        if (broken_rule)
            errx(1, "%s", broken_rule);
        writer_add_batch(writer, source, &batch);
        struct failure failure;
        if (writer_commit(writer, &failure) < 0)
            errx(1, "%s", failure.message);
    }
}

int main(int count, char **arguments)
{
    if (count != 3)
        errx(2, "usage: long_session FILE SECONDS");
    int64_t end = START + positive_number(arguments[2]) * SECOND;
    struct session_settings settings = {.start = START, .stop = WRITER_NEVER};
    struct session_clock clock = {"boot", START, 1700000000 * SECOND};
    struct writer *writer = NULL;
    struct failure failure;
    if (writer_create(arguments[1], "long", &settings, &clock, &writer, &failure) < 0)
        errx(1, "%s", failure.message);

    Profd__Process process = PROFD__PROCESS__INIT;
    Profd__Stream hello = PROFD__STREAM__INIT;
    hello.id = (ProtobufCBinaryData){16, (uint8_t[16]){1}};
    hello.start = START;
    hello.is_recording = true;
    hello.process = &process;
    struct stream_source source = {.hello = &hello, .pid = 1, .connected = START};
    write_periods(writer, &source, end);
    writer_end_stream(writer, &source, &(struct stream_end){end, "exit", true, end});
    if (writer_finish(writer, &failure) < 0)
        errx(1, "%s", failure.message);
    writer_free(writer);
    return 0;
}
