#include "tests/support/raw_client.h"

#include "common/locations.h"
#include "tests/support/sandbox.h"

#include <sys/socket.h>

static struct message_arena answers;

int connect_to_daemon(void)
{
    struct sockaddr_un address;
    cr_assert_eq(location_socket_address(getenv("PROFD_SOCKET"), &address), 0);
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert_eq(connect(link, (struct sockaddr *)&address, sizeof address), 0);
    return link;
}

void send_message(int link, const ProtobufCMessage *message)
{
    AUTO_BUFFER frame = {0};
    cr_assert_eq(frame_append(&frame, message), 0);
    cr_assert_eq(write(link, frame.data, frame.size), (ssize_t)frame.size);
}

const Profd__FromDaemon *await(int link, Profd__FromDaemon__MessageCase kind)
{
    for (;;) {
        char frame[4096];
        cr_assert_eq(recv(link, frame, FRAME_HEADER_SIZE, MSG_WAITALL), FRAME_HEADER_SIZE);
        size_t size = frame_body_size(frame);
        cr_assert(size <= sizeof frame && recv(link, frame, size, MSG_WAITALL) == (ssize_t)size);
        const Profd__FromDaemon *message =
            frame_unpack(&answers, &profd__from_daemon__descriptor, (struct text){frame, size});
        cr_assert(message);
        if (message->message_case == kind)
            return message;
    }
}

const char *await_refusal(int link)
{
    return await(link, PROFD__FROM_DAEMON__MESSAGE_REFUSAL)->refusal->reason;
}

static int greet(uint32_t oldest_version, uint32_t newest_version, uint32_t region_version)
{
    Profd__Process process = PROFD__PROCESS__INIT;
    process.name = "foreign";
    Profd__Stream stream = PROFD__STREAM__INIT;
    stream.id = bytes_of_text(text_of("0123456789abcdef"));
    stream.start = (uint64_t)monotonic_now();
    stream.is_recording = true;
    stream.region_version = region_version;
    stream.process = &process;
    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.oldest_version = oldest_version;
    hello.newest_version = newest_version;
    hello.release = "7.7.7";
    hello.library_path = "/opt/other/libprofd.so.1";
    hello.stream = &stream;
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_HELLO;
    message.hello = &hello;
    int link = connect_to_daemon();
    send_message(link, &message.base);
    return link;
}

int say_hello(uint32_t oldest_version, uint32_t newest_version)
{
    return greet(oldest_version, newest_version, 0);
}

int say_hello_like_libprofd(void)
{
    return greet(1, 1, 1);
}

void send_batch(int link, uint64_t sequence, uint32_t name)
{
    uint64_t start = (uint64_t)monotonic_now() - 1000;
    Profd__Thread thread = PROFD__THREAD__INIT;
    thread.serial = thread.tid = 1;
    thread.start = start;
    thread.n_span_start = thread.n_span_duration = thread.n_span_name = thread.n_span_depth = 1;
    thread.span_start = &start;
    thread.span_duration = (uint64_t[]){1000};
    thread.span_name = &name;
    thread.span_depth = (uint32_t[]){0};
    thread.span_flags = bytes_of_text((struct text){"", 1});
    Profd__Batch batch = PROFD__BATCH__INIT;
    batch.sequence = sequence;
    batch.until = start + 1000;
    batch.n_strings = batch.n_name_category = batch.n_name_text = batch.n_threads = 1;
    batch.strings = (ProtobufCBinaryData[]){bytes_of_text((struct text){"nul\0inside", 10})};
    batch.name_category = batch.name_text = (uint32_t[]){0};
    batch.threads = (Profd__Thread *[]){&thread};
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_BATCH;
    message.batch = &batch;
    send_message(link, &message.base);
}

void say_goodbye(int link)
{
    Profd__Goodbye goodbye = PROFD__GOODBYE__INIT;
    goodbye.time = (uint64_t)monotonic_now();
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_GOODBYE;
    message.goodbye = &goodbye;
    send_message(link, &message.base);
}
