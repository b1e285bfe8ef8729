/* The reader of Python's stacks as a library, which the tests load with ctypes. */
#include "client/stacks/python_reader.h"
#include "common/buffer.h"
#include "common/clock.h"
#include "common/string_table.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED const char *probe_open(int pid);
EXPORTED const char *probe_read(void);
EXPORTED const char *probe_sample(int count, int pause_in_microseconds);
EXPORTED void probe_skip(int tid);
EXPORTED void probe_read_forever(void);
EXPORTED long probe_wait_for_reads(long count);

static struct python_reader *reader;
static struct buffer answer;

static void append_text(struct buffer *output, struct text text)
{
    buffer_append_byte(output, '"');
    for (size_t index = 0; index < text.size; index++) {
        char byte = text.data[index];
        if ((unsigned char)byte < ' ' || byte == '"' || byte == '\\')
            buffer_printf(output, "\\u%04x", byte);
        else
            buffer_append_byte(output, byte);
    }
    buffer_append_byte(output, '"');
}

static const char *answer_with(int result, const struct failure *failure)
{
    buffer_clear(&answer);
    buffer_printf(&answer, "{\"error\": %d, \"message\": ", -result);
    append_text(&answer, text_of(result < 0 ? failure->message : ""));
    buffer_append_byte(&answer, '}');
    return buffer_string(&answer);
}

const char *probe_open(int pid)
{
    struct failure failure;
    python_reader_close(reader);
    return answer_with(python_reader_open(&reader, pid, &failure), &failure);
}

static bool is_skipped(void *context, pid_t tid)
{
    return tid == *(pid_t *)context;
}

void probe_skip(int tid)
{
    static pid_t skipped;
    skipped = tid;
    python_reader_skip_if(reader, tid ? is_skipped : NULL, &skipped);
}

static void append_thread(struct buffer *output, const struct python_thread *thread)
{
    buffer_printf(output, "{\"tid\": %d, \"gil\": %d, \"torn\": %d, \"skipped\": %d, \"frames\": [",
                  thread->tid, thread->holds_gil, thread->is_torn, thread->is_skipped);
    for (size_t index = 0; index < thread->frame_count; index++) {
        const struct python_frame *frame = &thread->frames[index];
        buffer_append_string(output, index ? ",[" : "[");
        append_text(output, python_reader_text(reader, frame->function));
        buffer_append_byte(output, ',');
        append_text(output, python_reader_text(reader, frame->file));
        buffer_printf(output, ",%u,%d,%d]", frame->line, frame->is_entry, frame->is_generator);
    }
    buffer_append_string(output, "]}");
}

const char *probe_read(void)
{
    struct python_snapshot snapshot;
    int result = python_reader_read(reader, &snapshot);
    if (result < 0)
        return answer_with(result, python_reader_failure(reader));
    buffer_clear(&answer);
    buffer_printf(&answer,
                  "{\"error\": 0, \"holder\": %d, \"gil\": [%zu, %zu], \"generation\": %zu, "
                  "\"left_out\": %zu, \"threads\": [",
                  snapshot.gil_holder, snapshot.gil_start, snapshot.gil_end,
                  snapshot.text_generation, snapshot.threads_left_out);
    for (size_t index = 0; index < snapshot.thread_count; index++) {
        buffer_append_string(&answer, index ? "," : "");
        append_thread(&answer, &snapshot.threads[index]);
    }
    buffer_append_string(&answer, "]}");
    return buffer_string(&answer);
}

struct tally {
    struct string_table stacks;
    size_t *counts;
    size_t capacity;
    size_t retried;
};

static void tally_thread(struct tally *tally, const struct python_thread *thread)
{
    buffer_clear(&answer);
    append_thread(&answer, thread);
    size_t known = tally->stacks.count;
    int index = string_table_intern(&tally->stacks, buffer_text(&answer));
    if (index < 0 || !ARRAY_RESERVE(tally->counts, tally->capacity, tally->stacks.count))
        abort();
    tally->counts[index] = (size_t)index == known ? 1 : tally->counts[index] + 1;
    tally->retried += thread->retries > 0;
}

/* Reads many times, and counts each different stack. The time is the mean of a read's CPU. */
const char *probe_sample(int count, int pause_in_microseconds)
{
    struct tally tally = {0};
    unsigned seed = 1;
    int64_t spent = 0;
    int result = 0;
    for (int round = 0; round < count && result == 0; round++) {
        struct python_snapshot snapshot;
        if (pause_in_microseconds > 0) /* even pauses could keep time with the job's loop */
            sleep_for(rand_r(&seed) % (2 * pause_in_microseconds) * MICROSECOND);
        spent -= clock_read(CLOCK_THREAD_CPUTIME_ID);
        result = python_reader_read(reader, &snapshot);
        spent += clock_read(CLOCK_THREAD_CPUTIME_ID);
        for (size_t index = 0; index < snapshot.thread_count; index++)
            tally_thread(&tally, &snapshot.threads[index]);
    }
    buffer_clear(&answer);
    buffer_printf(&answer, "{\"error\": %d, \"retried\": %zu, \"nanoseconds\": %ld, \"stacks\": [",
                  -result, tally.retried, spent / count);
    for (size_t index = 0; index < tally.stacks.count; index++) {
        struct text stack = string_table_get(&tally.stacks, index);
        buffer_printf(&answer, "%s[%zu, %.*s]", index ? "," : "", tally.counts[index],
                      (int)stack.size, stack.data);
    }
    buffer_append_string(&answer, "]}");
    string_table_free(&tally.stacks);
    free(tally.counts);
    return buffer_string(&answer);
}

static struct {
    pthread_mutex_t turn; /* whoever holds it goes next */
    pthread_mutex_t lock;
    atomic_long reads;
    atomic_long stacks;
} endless = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

static void take_reader(void)
{
    pthread_mutex_lock(&endless.turn);
    pthread_mutex_lock(&endless.lock);
    pthread_mutex_unlock(&endless.turn);
}

static void give_reader_back(void)
{
    pthread_mutex_unlock(&endless.lock);
}

static void *read_forever(void *unused)
{
    for (;;) {
        take_reader();
        const char *read = probe_read();
        if (!strstr(read, "\"error\": 0,")) {
            fprintf(stderr, "%s\n", read);
            abort();
        }
        endless.stacks += strstr(read, "[[") != NULL;
        endless.reads++;
        give_reader_back();
        sleep_for(50 * MICROSECOND);
    }
    return unused;
}

/* Gives the number of reads that have found frames. */
long probe_wait_for_reads(long count)
{
    for (long until = endless.reads + count; endless.reads < until;)
        sleep_for(100 * MICROSECOND);
    return endless.stacks;
}

static void hold_for_fork(void)
{
    pthread_mutex_lock(&endless.turn);
    pthread_mutex_lock(&endless.lock);
}

static void release_after_fork(void)
{
    give_reader_back();
    pthread_mutex_unlock(&endless.turn);
}

static void read_after_shutdown(void)
{
    probe_wait_for_reads(3);
    take_reader();
    puts(probe_read());
}

/* Starts a thread that reads until the process ends. Call it again in a forked child. */
void probe_read_forever(void)
{
    pthread_t thread;
    if (endless.reads == 0) {
        pthread_atfork(hold_for_fork, release_after_fork, release_after_fork);
        atexit(read_after_shutdown);
    }
    endless.stacks = 0;
    if (pthread_create(&thread, NULL, read_forever, NULL) != 0)
        abort();
    pthread_detach(thread);
}
