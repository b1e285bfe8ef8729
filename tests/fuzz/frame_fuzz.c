/*
 * The way from the socket to the session file. An input is the frames of any number of clients:
 * a Hello starts a stream, which has the batches after it, and a Request acts on the session at
 * the time in its `duration`. Whatever the daemon would let through, the writer must commit.
 */
#include "tests/fuzz/fuzz.h"

#include "proto/wire/batch_check.h"
#include "proto/wire/batch_unpack.h"
#include "schema/codec/chunk_codec.h"
#include "schema/session/session_file.h"
#include "schema/writer/writer.h"
#include "tests/fuzz/message_mutator.h"
#include "tests/fuzz/sample_batch.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define EPOCH_OFFSET (1798170000 * SECOND)

enum {
    MAX_MUTATED_FRAMES = 64
};

struct session {
    char path[64];
    struct writer *writer; /* from the first sound batch or request on */
    struct stream_source source;
    int64_t request_time;
    struct failure failure;
};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static bool take_frame(struct text *input, struct text *body)
{
    if (frame_peek(*input, body) <= 0)
        return false;
    size_t size = FRAME_HEADER_SIZE + body->size;
    REQUIRE(size <= input->size);
    *input = (struct text){input->data + size, input->size - size};
    return true;
}

/* ---- Seeds ---- */

static void append_hello(struct buffer *frames, const char *id, int64_t time_namespace_offset)
{
    Profd__Process process = PROFD__PROCESS__INIT;
    process.arguments = (char *[]){"train", "it's"};
    process.n_arguments = 2;
    Profd__Stream stream = PROFD__STREAM__INIT;
    stream.id = bytes_of_text(text_of(id));
    stream.start = SAMPLE_BATCH_PERIOD;
    stream.time_namespace_offset = time_namespace_offset;
    stream.is_recording = true;
    stream.process = &process;
    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.stream = &stream;
    REQUIRE(frame_append(frames, &TO_DAEMON(HELLO, .hello = &hello).base) == 0);
}

static void append_request(struct buffer *frames, Profd__Command command, uint64_t time)
{
    Profd__Request request = PROFD__REQUEST__INIT;
    request.command = command;
    request.duration = time;
    REQUIRE(frame_append(frames, &TO_DAEMON(REQUEST, .request = &request).base) == 0);
}

static void append_goodbye(struct buffer *frames, uint64_t time)
{
    Profd__Goodbye goodbye = PROFD__GOODBYE__INIT;
    goodbye.time = time;
    REQUIRE(frame_append(frames, &TO_DAEMON(GOODBYE, .goodbye = &goodbye).base) == 0);
}

void fuzz_add_seeds(void)
{
    AUTO_BUFFER frames = {0};
    append_hello(&frames, "the first stream", 0);
    sample_batch_append(&frames, 1);
    fuzz_add_seed(buffer_text(&frames));
    append_request(&frames, PROFD__COMMAND__PAUSE, 2 * SAMPLE_BATCH_PERIOD + 15);
    append_request(&frames, PROFD__COMMAND__RESUME, 2 * SAMPLE_BATCH_PERIOD + 105);
    sample_batch_append(&frames, 2);
    fuzz_add_seed(buffer_text(&frames));
    append_request(&frames, PROFD__COMMAND__STOP, 3 * SAMPLE_BATCH_PERIOD + 25);
    sample_batch_append(&frames, 3);
    append_hello(&frames, "one other stream", 50);
    sample_batch_append(&frames, 1);
    append_goodbye(&frames, 2 * SAMPLE_BATCH_PERIOD + 500);
    fuzz_add_seed(buffer_text(&frames));
}

/* ---- Mutating ---- */

/* The members of the oneof share their place, so any of them gives the message. */
static void append_mutated(struct buffer *output, struct text body, unsigned *seed)
{
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    Profd__ToDaemon *message = frame_unpack(&arena, &profd__to_daemon__descriptor, body);
    if (!message || message->message_case == PROFD__TO_DAEMON__MESSAGE__NOT_SET)
        return;
    message_mutate((ProtobufCMessage *)message->batch, seed);
    frame_append(output, &message->base);
}

static void append_unchanged(struct buffer *output, struct text body)
{
    buffer_append(output, body.data - FRAME_HEADER_SIZE, FRAME_HEADER_SIZE + body.size);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    struct text bodies[MAX_MUTATED_FRAMES];
    size_t count = 0;
    struct text input = {(const char *)data, size};
    while (count < MAX_MUTATED_FRAMES && take_frame(&input, &bodies[count]))
        count++;
    int choice = rand_r(&seed) % 16;
    if (count == 0 || choice < 2)
        return LLVMFuzzerMutate(data, size, max_size);
    size_t chosen = (size_t)rand_r(&seed) % count;
    AUTO_BUFFER output = {0};
    for (size_t index = 0; index < count; index++) {
        if (index == chosen && choice == 2)
            append_mutated(&output, bodies[(size_t)rand_r(&seed) % count], &seed);
        if (index != chosen || choice == 2)
            append_unchanged(&output, bodies[index]);
        else if (choice != 3)
            append_mutated(&output, bodies[index], &seed);
    }
    if (output.size == 0 || output.size > max_size)
        return size;
    memcpy(data, output.data, output.size);
    return output.size;
}

/* ---- Writing ---- */

static struct writer *writer_of(struct session *session)
{
    if (session->writer)
        return session->writer;
    /* On a disk, syncing would take most of the time. A session that fails a check stays there. */
    snprintf(session->path, sizeof session->path, "/dev/shm/profd-fuzz-%d.db", (int)getpid());
    session_file_remove(session->path);
    struct session_settings settings = {.start = SAMPLE_BATCH_PERIOD, .stop = WRITER_NEVER};
    struct session_clock clock = {.boot_id = "boot", .now = FUZZ_NOW, .offset = EPOCH_OFFSET};
    int result = writer_create(session->path, "fuzz", &settings, &clock, &session->writer,
                               &session->failure);
    REQUIRE_OR_SAY(result == 0, session->failure.message);
    return session->writer;
}

/* The rules that daemon/loop/streams.c holds a Hello to. */
static bool is_welcome(const Profd__Stream *hello)
{
    return hello && hello->id.len == STREAM_ID_SIZE && hello->process &&
           hello->time_namespace_offset >= -FUZZ_NOW &&
           hello->time_namespace_offset <= MAX_MONOTONIC_TIME / 2 &&
           hello->start <= (uint64_t)(FUZZ_NOW + hello->time_namespace_offset);
}

static bool take_batch(struct session *session, const Profd__Batch *batch)
{
    const Profd__Stream *hello = session->source.hello;
    if (batch_check(batch, FUZZ_NOW + (hello ? hello->time_namespace_offset : 0)) || !hello)
        return false;
    writer_add_batch(writer_of(session), &session->source, batch);
    if (batch->commit_now)
        REQUIRE_OR_SAY(writer_commit(session->writer, &session->failure) == 0,
                       session->failure.message);
    return true;
}

static void take_goodbye(struct session *session, uint64_t time)
{
    struct stream_end end = {.time = (int64_t)MIN(time, FUZZ_NOW),
                             .reason = "exit",
                             .is_whole = time % 2 == 0,
                             .noticed = FUZZ_NOW};
    if (session->writer && session->source.hello)
        writer_end_stream(session->writer, &session->source, &end);
    session->source.hello = NULL;
}

static void take_request(struct session *session, const Profd__Request *request)
{
    int64_t time = MAX(session->request_time, (int64_t)MIN(request->duration, FUZZ_NOW));
    session->request_time = time;
    if (request->command == PROFD__COMMAND__STOP)
        writer_stop_at(writer_of(session), time);
    else
        writer_set_paused(writer_of(session), request->command == PROFD__COMMAND__PAUSE, time);
}

/* False where the daemon would close the connection. */
static bool take_message(struct session *session, const Profd__ToDaemon *message)
{
    switch (message->message_case) {
    case PROFD__TO_DAEMON__MESSAGE_HELLO:
        session->source.hello = message->hello->stream;
        return is_welcome(session->source.hello);
    case PROFD__TO_DAEMON__MESSAGE_BATCH:
        return take_batch(session, message->batch);
    case PROFD__TO_DAEMON__MESSAGE_GOODBYE:
        take_goodbye(session, message->goodbye->time);
        return true;
    case PROFD__TO_DAEMON__MESSAGE_REQUEST:
        take_request(session, message->request);
        return true;
    default:
        return false;
    }
}

/* ---- Checking the file ---- */

/* Readers find events by their chunk's row, and merge spans on the trust that they are sorted. */
static void check_row(sqlite3_stmt *row, enum event_kind kind, const struct event_list *list)
{
    REQUIRE((int64_t)list->count == sqlite3_column_int64(row, 2));
    for (const struct event *event = list->events; event < list->events + list->count; event++) {
        REQUIRE(event->ts >= sqlite3_column_int64(row, 3));
        REQUIRE(event->ts + event->dur <= sqlite3_column_int64(row, 4));
        if (kind == EVENT_SPAN && event > list->events)
            REQUIRE(event[-1].ts < event->ts ||
                    (event[-1].ts == event->ts && event[-1].id < event->id));
    }
}

static void check_chunks(struct sql *sql)
{
    static struct chunk_codec codec;
    CLEANUP(event_list_free) struct event_list list = {0};
    SQL_ROWS rows = SQL_QUERY(sql, "SELECT kind, data, events, first_ts, last_ts FROM chunks"
                                   " UNION ALL SELECT kind, data, NULL, 0, 0 FROM open_chunks");
    while (sql_next(sql, rows)) {
        enum event_kind kind = (enum event_kind)sqlite3_column_int(rows, 0);
        REQUIRE(chunk_decode(&codec, kind, sql_column_blob(rows, 1), &list) == 0);
        if (sqlite3_column_type(rows, 2) != SQLITE_NULL)
            check_row(rows, kind, &list);
    }
}

static void finish_and_check(struct session *session)
{
    struct failure *failure = &session->failure;
    REQUIRE_OR_SAY(writer_commit(session->writer, failure) == 0, failure->message);
    /* Once while it records, because finishing leaves no span open. */
    CLEANUP(sql_close) struct sql sql = {0};
    session_file_open(&sql, session->path, false);
    check_chunks(&sql);
    int result = writer_finish(session->writer, failure);
    REQUIRE_OR_SAY(result == 0 || result == -EAGAIN, failure->message);
    check_chunks(&sql);
    REQUIRE_OR_SAY(sql.error == 0, sql.failure.message);
}

/* The daemon's own reader of batches must agree with protobuf-c on every input. */
static void check_quick_unpacking(struct text body, const Profd__ToDaemon *expected)
{
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    const Profd__ToDaemon *actual = batch_unpack(&arena, body);
    REQUIRE(!actual == !expected);
    batch_is_urgent(body);
    if (!actual || !expected)
        return;
    AUTO_BUFFER actual_frame = {0};
    AUTO_BUFFER expected_frame = {0};
    frame_append(&actual_frame, &actual->base);
    frame_append(&expected_frame, &expected->base);
    REQUIRE(text_equal(buffer_text(&actual_frame), buffer_text(&expected_frame)));
}

void fuzz_one(struct text input)
{
    CLEANUP(message_arena_free) struct message_arena arena = {0};
    struct session session = {.source = {.pid = 100, .connected = SAMPLE_BATCH_PERIOD + 1}};
    for (struct text body; take_frame(&input, &body);) {
        const Profd__ToDaemon *message = frame_unpack(&arena, &profd__to_daemon__descriptor, body);
        check_quick_unpacking(body, message);
        if (!message || !take_message(&session, message))
            break;
    }
    if (!session.writer)
        return;
    finish_and_check(&session);
    writer_free(session.writer);
    REQUIRE(session_file_remove(session.path) == 0);
}
