/* A client that speaks the socket protocol alone, as one in another language would. */
#include "common/locations.h"
#include "tests/support/raw_client.h"
#include "tests/support/service.h"
#include "tests/support/trace.h"

#include <sys/socket.h>

DAEMON_SUITE(protocol);

Test(protocol, batches_are_acknowledged_and_a_resend_is_harmless)
{
    profctl("start", "s");
    int link = say_hello(1, 5);
    cr_assert_eq(await(link, PROFD__FROM_DAEMON__MESSAGE_WELCOME)->welcome->version, 2);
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
    const char *said[] = {await_refusal(say_hello(3, 4)), profctl("status").errors, daemon_stop()};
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

static const Profd__Reply *ask_once(Profd__Request *request)
{
    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.oldest_version = hello.newest_version = 1;
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_HELLO;
    message.hello = &hello;
    int link = connect_to_daemon();
    send_message(link, &message.base);
    message.message_case = PROFD__TO_DAEMON__MESSAGE_REQUEST;
    message.request = request;
    send_message(link, &message.base);
    const Profd__Reply *reply = await(link, PROFD__FROM_DAEMON__MESSAGE_REPLY)->reply;
    close(link);
    return reply;
}

Test(protocol, every_string_from_the_daemon_is_utf8)
{
    profctl("start", "s", "--job", "caf\xc3");
    setenv("PROFD_JOB", "caf\xc3", 1);
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin seen");
    Profd__Request request = PROFD__REQUEST__INIT;
    wait_until(ask_once(&request)->status->n_processes == 1);
    const Profd__Status *status = ask_once(&request)->status;
    cr_assert_str_eq(status->processes[0]->job, "caf\ufffd");
    cr_assert_str_eq(status->sessions[0]->filter->job, "caf\ufffd");
    assert_query("SELECT name FROM spans", "seen");

    request.command = PROFD__COMMAND__START;
    request.session = "\xff";
    assert_contains(ask_once(&request)->error, "'\ufffd' cannot name a session");
    puppet_finish(&puppet);
}

Test(protocol, a_job_is_chosen_by_its_own_id_and_by_the_one_that_is_shown)
{
    static const char *const ids[] = {"caf\xe9", "caf\ufffd"};
    for (size_t index = 0; index < COUNT_OF(ids); index++)
        profctl("start", format("s%zu", index), "--job", ids[index]);
    for (size_t index = 0; index < COUNT_OF(ids); index++) {
        setenv("PROFD_JOB", ids[index], 1);
        struct process puppet = puppet_start();
        puppet_do(&puppet, "begin seen");
        puppet_finish(&puppet);
    }
    for (size_t index = 0; index < COUNT_OF(ids); index++) {
        assert_contains(profctl("query", format("s%zu", index), "--job", ids[index],
                                "SELECT count(*) || ' spans' FROM spans")
                            .output,
                        "2 spans");
    }
}

Test(protocol, a_long_job_is_read_by_the_cut_id_that_is_shown)
{
    const char *id = format("%0300d", 7);
    profctl("start", "s");
    setenv("PROFD_JOB", id, 1);
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin seen");
    const char *shown = column_of(profctl_json("jobs"), "job");
    assert_contains(shown, "[cut]");
    const char *sql = "SELECT count(*) || ' spans' FROM spans";
    assert_contains(profctl("query", "s", "--job", id, sql).output, "1 spans");
    assert_contains(profctl("query", "s", "--job", shown, sql).output, "1 spans");
    assert_fails(1, "no process", "query", "s", "--job", format("%0300d", 8), sql);
    puppet_finish(&puppet);
}

Test(protocol, sessions_are_found_in_a_folder_whose_name_is_not_utf8)
{
    daemon_stop();
    daemon_process =
        process_start(WORDS(built("bin/profd"), "--dir", "caf\xe9", "--config", "profd.conf"));
    wait_until(run(WORDS(built("bin/profctl"), "status")).status == 0);
    Profd__Request request = PROFD__REQUEST__INIT;
    assert_contains(ask_once(&request)->status->folder, "/caf\ufffd");
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin seen");
    assert_query("SELECT name FROM spans", "seen");
    puppet_finish(&puppet);
}

Test(protocol, a_time_of_an_unknown_origin_is_refused)
{
    profctl("start", "s");
    Profd__Time time = PROFD__TIME__INIT;
    time.origin = (Profd__TimeBase)(PROFD__TIME_BASE__STORED + 1);
    Profd__Save save = PROFD__SAVE__INIT;
    save.name = "copy";
    Profd__Request request = PROFD__REQUEST__INIT;
    request.command = PROFD__COMMAND__SAVE;
    request.session = "s";
    request.save = &save;
    save.from = &time;
    assert_contains(ask_once(&request)->error, "does not know that time's origin");
    save.from = NULL;
    save.to = &time;
    assert_contains(ask_once(&request)->error, "does not know that time's origin");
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
