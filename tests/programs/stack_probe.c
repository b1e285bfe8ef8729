/* The reader of Python's stacks as a library, which the tests load with ctypes. */
#include "client/stacks/python_reader.h"
#include "common/buffer.h"
#include "common/clock.h"
#include "common/string_table.h"

#define EXPORTED __attribute__((visibility("default")))

EXPORTED const char *probe_open(int pid);
EXPORTED const char *probe_read(void);
EXPORTED const char *probe_sample(int count, int pause_in_microseconds);
EXPORTED void probe_skip(int tid);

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
        buffer_printf(output, ",%u,%d]", frame->line, frame->is_entry);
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
    int64_t spent = 0;
    int result = 0;
    for (int round = 0; round < count && result == 0; round++) {
        struct python_snapshot snapshot;
        if (pause_in_microseconds > 0)
            sleep_for(pause_in_microseconds * MICROSECOND);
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
