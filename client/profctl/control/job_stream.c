#include "client/profctl/control/job_stream.h"

#include "client/profctl/cli/messages.h"
#include "common/clock.h"
#include "common/command_line.h"
#include "common/locations.h"
#include "common/procfs.h"

#include <limits.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_WORDS = 4096
};

struct word_list {
    struct buffer text;
    char *items[MAX_WORDS];
};

static void give_up(struct job_stream *stream, const char *reason)
{
    if (!stream->is_broken)
        say("MXNet's latest events may be missing, as the link to the daemon ended: %s", reason);
    stream->is_broken = true;
}

static void take_message(struct job_stream *stream, struct text body)
{
    CLEANUP(message_arena_free) struct message_arena memory = {0};
    const Profd__FromDaemon *message = frame_unpack(&memory, &profd__from_daemon__descriptor, body);
    if (!message)
        give_up(stream, "it does not speak profd's protocol");
    else if (message->message_case == PROFD__FROM_DAEMON__MESSAGE_REFUSAL)
        give_up(stream, message->refusal->reason);
    else if (message->message_case == PROFD__FROM_DAEMON__MESSAGE_CONTROL)
        stream->flush_token = message->control->flush_token;
}

void job_stream_receive(struct job_stream *stream)
{
    char bytes[4096];
    ssize_t size = 0;
    while ((size = recv(stream->socket, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
        buffer_append(&stream->input, bytes, (size_t)size);
    bool is_closed = size == 0 || errno != EAGAIN;
    for (struct text body; frame_peek(buffer_text(&stream->input), &body) > 0;) {
        take_message(stream, body);
        frame_consume(&stream->input, FRAME_HEADER_SIZE + body.size);
    }
    if (is_closed)
        give_up(stream, "it closed the connection, and its log may say why");
}

static void send_message(struct job_stream *stream, const Profd__ToDaemon *message)
{
    AUTO_BUFFER frame = {0};
    if (frame_append(&frame, &message->base) < 0)
        give_up(stream, "out of memory");
    for (size_t sent = 0; sent < frame.size && !stream->is_broken;) {
        ssize_t size = send(stream->socket, frame.data + sent, frame.size - sent, MSG_NOSIGNAL);
        if (size < 0)
            give_up(stream, strerror(errno));
        sent += (size_t)MAX(size, 0);
    }
}

static size_t split(struct word_list *words, char separator)
{
    char *text = (char *)buffer_string(&words->text);
    size_t count = 0;
    for (size_t at = 0; !words->text.failed && at < words->text.size && count < MAX_WORDS; at++) {
        words->items[count++] = text + at;
        at = (size_t)(strchrnul(text + at, separator) - text);
        text[at] = '\0';
    }
    return count;
}

static void send_hello(struct job_stream *stream, Profd__Process *process)
{
    uint8_t id[STREAM_ID_SIZE] = {0};
    if (getrandom(id, sizeof id, 0) < 0)
        give_up(stream, strerror(errno));
    Profd__Stream description = PROFD__STREAM__INIT;
    description.id = (ProtobufCBinaryData){sizeof id, id};
    description.start = (uint64_t)stream->start;
    description.time_namespace_offset = procfs_monotonic_offset();
    description.is_recording = true;
    description.process = process;
    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.oldest_version = PROTOCOL_OLDEST_VERSION;
    hello.newest_version = PROTOCOL_NEWEST_VERSION;
    hello.release = PROFD_RELEASE;
    hello.library_path = "profctl relay";
    hello.stream = &description;
    send_message(stream, &TO_DAEMON(HELLO, .hello = &hello));
}

/* A session knows a process by its start, its executable and its arguments. */
void job_stream_greet(struct job_stream *stream, const char *job)
{
    stream->start = monotonic_now();
    pid_t pid = getppid();
    struct process_status status = {0};
    procfs_process_status(pid, &status);
    char path[64];
    char executable[PATH_MAX] = "";
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    if (readlink(path, executable, sizeof executable - 1) < 0)
        executable[0] = '\0';
    struct word_list arguments = {0};
    command_line_read(&arguments.text, pid, MAX_STRING_SIZE);
    struct word_list tokens = {0};
    const char *runs = environment_value("PROFD_RUN");
    buffer_append_string(&tokens.text, runs ? runs : "");
    struct stat namespace;

    Profd__Process process = PROFD__PROCESS__INIT;
    process.own_pid = (uint32_t)pid;
    process.parent_pid = (uint32_t)status.parent;
    process.pid_namespace = stat("/proc/self/ns/pid", &namespace) == 0 ? namespace.st_ino : 0;
    process.start_tick = status.start_tick;
    process.name = status.name;
    process.executable = executable;
    process.job = (char *)job;
    process.n_arguments = split(&arguments, '\0');
    process.arguments = arguments.items;
    process.n_run_tokens = split(&tokens, ':');
    process.run_tokens = tokens.items;
    send_hello(stream, &process);
    buffer_free(&arguments.text);
    buffer_free(&tokens.text);
}

void job_stream_send_batch(struct job_stream *stream, Profd__Batch *batch)
{
    batch->sequence = ++stream->sequence;
    send_message(stream, &TO_DAEMON(BATCH, .batch = batch));
    job_stream_receive(stream);
}

void job_stream_send_flushed(struct job_stream *stream, uint64_t token)
{
    Profd__Flushed flushed = PROFD__FLUSHED__INIT;
    flushed.token = token;
    send_message(stream, &TO_DAEMON(FLUSHED, .flushed = &flushed));
}

void job_stream_say_goodbye(struct job_stream *stream)
{
    Profd__Goodbye goodbye = PROFD__GOODBYE__INIT;
    goodbye.time = (uint64_t)monotonic_now();
    send_message(stream, &TO_DAEMON(GOODBYE, .goodbye = &goodbye));
}
