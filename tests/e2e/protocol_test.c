/* A client that speaks the socket protocol alone, as one in another language would. */
#include "common/locations.h"
#include "proto/frame.h"
#include "tests/support/trace.h"

#include <sys/socket.h>

DAEMON_SUITE(protocol);

static struct message_arena answers;

static int connect_to_daemon(void)
{
    struct sockaddr_un address;
    cr_assert_eq(location_socket_address(getenv("PROFD_SOCKET"), &address), 0);
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert_eq(connect(link, (struct sockaddr *)&address, sizeof address), 0);
    return link;
}

static void send_message(int link, const ProtobufCMessage *message)
{
    AUTO_BUFFER frame = {0};
    cr_assert_eq(frame_append(&frame, message), 0);
    cr_assert_eq(write(link, frame.data, frame.size), (ssize_t)frame.size);
}

static const Profd__FromDaemon *await(int link, Profd__FromDaemon__MessageCase kind)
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

static const char *await_refusal(int link)
{
    return await(link, PROFD__FROM_DAEMON__MESSAGE_REFUSAL)->refusal->reason;
}

static int say_hello(uint32_t oldest_version, uint32_t newest_version)
{
    Profd__Process process = PROFD__PROCESS__INIT;
    process.name = "foreign";
    Profd__Stream stream = PROFD__STREAM__INIT;
    stream.id = bytes_of_text(text_of("0123456789abcdef"));
    stream.start = (uint64_t)monotonic_now();
    stream.is_recording = true;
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

/* One span of 1,000 ns, named by index `name`. */
static void send_batch(int link, uint64_t sequence, uint32_t name)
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

static void say_goodbye(int link)
{
    Profd__Goodbye goodbye = PROFD__GOODBYE__INIT;
    goodbye.time = (uint64_t)monotonic_now();
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_GOODBYE;
    message.goodbye = &goodbye;
    send_message(link, &message.base);
}

Test(protocol, batches_are_acknowledged_and_a_resend_is_harmless)
{
    profctl("start", "s");
    int link = say_hello(1, 5);
    cr_assert_eq(await(link, PROFD__FROM_DAEMON__MESSAGE_WELCOME)->welcome->version, 1);
    cr_assert(await(link, PROFD__FROM_DAEMON__MESSAGE_CONTROL)->control->record);
    send_batch(link, 1, 0);
    cr_assert_eq(await(link, PROFD__FROM_DAEMON__MESSAGE_ACK)->ack->sequence, 1);
    cr_assert_str_eq(run_ok(WORDS("sqlite3", "sessions/s.db", "SELECT count FROM op_stats")).output,
                     "1\n");
    close(link);

    link = say_hello(1, 1);
    send_batch(link, 1, 0);
    send_batch(link, 2, 0);
    say_goodbye(link);
    wait_until(!strstr(profctl("jobs").output, "foreign"));
    profctl("stop");
    assert_query("SELECT count(*), sum(dur), pid FROM spans", format("2,2000,%d", getpid()));
    assert_query("SELECT end_reason, (SELECT count(*) FROM losses) FROM processes", "exit,0");
    assert_contains(profctl("export", "-o", "-").output, "\"nul\\u0000inside\"");
}

Test(protocol, a_mismatch_names_both_versions_and_the_library)
{
    const char *said[] = {await_refusal(say_hello(2, 3)), profctl("status").errors, daemon_stop()};
    for (size_t index = 0; index < COUNT_OF(said); index++) {
        assert_contains(said[index], "/opt/other/libprofd.so.1 is version 7.7.7");
        assert_contains(said[index], "the daemon is version " PROFD_RELEASE);
        assert_contains(said[index], "upgrade the daemon");
    }
}

Test(protocol, a_client_that_breaks_the_rules_harms_only_itself)
{
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin unharmed");
    int link = connect_to_daemon();
    cr_assert_eq(write(link, "\xff\xff\xff\x7f", 4), 4);
    assert_contains(await_refusal(link), "the limit is 4194304");
    link = connect_to_daemon();
    cr_assert_eq(write(link, "\x03\0\0\0\xff\xff\xff", 7), 7);
    assert_contains(await_refusal(link), "not a profd message");
    link = connect_to_daemon();
    send_batch(link, 1, 0);
    assert_contains(await_refusal(link), "out of turn");
    link = say_hello(1, 1);
    send_batch(link, 1, 1);
    assert_contains(await_refusal(link), "a span has a name that is not there");
    puppet_do(&puppet, "end");
    assert_query("SELECT name, open FROM spans", "unharmed,0");
    assert_query("SELECT reason, pid FROM losses", format("not_salvaged,%d", getpid()));
    puppet_finish(&puppet);
}

static int listen_in_place_of_daemon(void)
{
    unlink("socket");
    struct sockaddr_un address;
    location_socket_address(getenv("PROFD_SOCKET"), &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
              listen(listener, 8) == 0);
    return listener;
}

Test(protocol, the_library_obeys_a_refusal_and_tells_only_when_asked)
{
    daemon_stop();
    Profd__Refusal refusal = PROFD__REFUSAL__INIT;
    refusal.reason = "too old";
    Profd__FromDaemon message = PROFD__FROM_DAEMON__INIT;
    message.message_case = PROFD__FROM_DAEMON__MESSAGE_REFUSAL;
    message.refusal = &refusal;
    for (int debug = 0; debug < 2; debug++) {
        setenv("PROFD_DEBUG", debug ? "1" : "0", 1);
        int listener = listen_in_place_of_daemon();
        struct process puppet = puppet_start();
        puppet_do(&puppet, "span a");
        int link = accept(listener, NULL, NULL);
        send_message(link, &message.base);
        char hello[65536];
        ssize_t size = recv(link, hello, sizeof hello, 0);
        cr_assert(size > 0 && memmem(hello, (size_t)size, "/libprofd.so.1", 14));
        while (recv(link, hello, sizeof hello, 0) > 0)
            continue;
        struct outcome outcome = process_finish(&puppet);
        cr_assert_eq(outcome.status, 0);
        cr_assert(debug ? strstr(outcome.errors, "refused: too old") != NULL : !outcome.errors[0]);
        close(listener);
    }
}
