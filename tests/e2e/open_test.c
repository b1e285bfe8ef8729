/* `profctl open` as an HTTP client sees it. tests/frameworks/test_open.py has the real browser. */
#include "common/buffer.h"
#include "tests/support/trace.h"
#include "tests/support/users.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* Nothing here runs the page, so this is never contacted. */
#define UI "http://ui.invalid"

static void enter(void)
{
    sandbox_enter_with_daemon();
    static const char *const unwanted[] = {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY",
                                           "SSH_CONNECTION"};
    for (size_t index = 0; index < COUNT_OF(unwanted); index++)
        unsetenv(unwanted[index]);
    cr_assert_eq(mkdir("temporary", 0700), 0);
    setenv("TMPDIR", format("%s/temporary", getenv("HOME")), 1);
    setenv("PROFD_UI", UI, 1);
}

TestSuite(open, .init = enter, .fini = sandbox_leave);

static void record_commands(const char *commands)
{
    struct process runner = process_start(PROFCTL("run", "-s", "s", PROGRAM("puppet")));
    puppet_do(&runner, commands);
    cr_assert_eq(process_finish(&runner).status, 0);
}

static void record_steps(void)
{
    record_commands("step 1; span early; step 2; span wanted; step 3; span late; step_end");
}

struct opened {
    struct process process;
    const char *address;
    const char *secret;
    int port;
};

static struct opened open_with(const char *const *words)
{
    struct opened opened = {process_start(words)};
    opened.address = process_read_line(&opened.process);
    REQUIRE(starts_with(opened.address, "http://127.0.0.1:"));
    char *path = NULL;
    opened.port = (int)strtol(opened.address + strlen("http://127.0.0.1:"), &path, 10);
    opened.secret = path;
    return opened;
}

#define open_session(...) open_with(PROFCTL("open", __VA_ARGS__))

static int connect_to(const struct opened *opened)
{
    struct sockaddr_in address = {AF_INET, htons(opened->port), {htonl(INADDR_LOOPBACK)}};
    int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    REQUIRE(connection >= 0);
    cr_assert_eq(connect(connection, (struct sockaddr *)&address, sizeof address), 0);
    return connection;
}

static int send_text(int connection, const char *text)
{
    cr_assert_eq(write(connection, text, strlen(text)), strlen(text));
    return connection;
}

static const char *read_response(int connection)
{
    AUTO_BUFFER response = {0};
    char block[65536];
    for (ssize_t size; (size = read(connection, block, sizeof block)) > 0;)
        buffer_append(&response, block, size);
    close(connection);
    return format("%s", buffer_string(&response));
}

static const char *ask(const struct opened *opened, const char *request)
{
    return read_response(send_text(connect_to(opened), request));
}

static const char *request_for(const char *method, const char *path)
{
    return format("%s %s HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", method, path);
}

static const char *trace_request(const struct opened *opened)
{
    return request_for("GET", format("%strace.json", opened->secret));
}

static const char *ask_for_trace_with(const struct opened *opened, const char *headers)
{
    return ask(opened, format("GET %strace.json HTTP/1.1\r\n%s\r\n", opened->secret, headers));
}

static const char *body_of(const char *response, int status)
{
    const char *end = strstr(response, "\r\n\r\n");
    cr_assert(starts_with(response, format("HTTP/1.1 %d ", status)), "not %d: %.500s", status,
              response);
    REQUIRE(end);
    const char *body = end + 4;
    assert_contains(response, format("Content-Length: %zu\r\n", strlen(body)));
    cr_assert_null(strcasestr(response, "Access-Control-"));
    return body;
}

static void assert_refused(const struct opened *opened, const char *response, int status)
{
    const char *body = body_of(response, status);
    cr_assert(strlen(body) < 200 && !strstr(body, opened->secret), "%.500s", body);
}

static const char *page_of(const struct opened *opened)
{
    return body_of(ask(opened, request_for("GET", opened->secret)), 200);
}

/* As the page does once the UI has the trace. Returns what profctl said. */
static const char *confirm_delivery(struct opened *opened)
{
    body_of(ask(opened, request_for("POST", format("%sdelivered", opened->secret))), 200);
    struct outcome outcome = process_finish(&opened->process);
    cr_assert_eq(outcome.status, 0, "%s", outcome.errors);
    cr_assert_str_empty(outcome.output);
    return outcome.errors;
}

static const char *said_so_far(const struct opened *opened)
{
    return read_file(format("/proc/self/fd/%d", opened->process.errors), NULL);
}

Test(open, the_window_is_served_as_export_writes_it_until_it_is_delivered)
{
    record_steps();
    json_t *exported = trace_export("--steps", "2");
    cr_assert_eq(trace_count(exported, "X", "wanted"), 1);
    cr_assert_eq(trace_count(exported, "X", "late"), 0);
    struct opened opened = open_session("s", "--steps", "2");
    for (int reload = 0; reload < 2; reload++) {
        assert_contains(page_of(&opened), "data-ui='" UI "'");
        cr_assert_str_eq(body_of(ask(&opened, trace_request(&opened)), 200),
                         read_file("trace.json", NULL));
    }
    assert_contains(confirm_delivery(&opened), "the Perfetto UI has the trace");
}

Test(open, it_listens_on_loopback_only)
{
    record_steps();
    struct opened opened = open_session("s");
    const char *listener =
        format("%08X:%04X 00000000:0000 0A", htonl(INADDR_LOOPBACK), opened.port);
    wait_until(strstr(read_file("/proc/net/tcp", NULL), listener));
    confirm_delivery(&opened);
}

Test(open, nothing_is_served_without_the_secret_and_no_other_file_with_it)
{
    record_steps();
    write_file("other.json", "{}", 2);
    struct opened earlier = open_session("s");
    struct opened opened = open_session("s");
    cr_assert_eq(strspn(opened.secret + 1, "0123456789abcdef"), 32);
    const char *paths[] = {"",
                           "/",
                           "/trace.json",
                           "/delivered",
                           "/other.json",
                           earlier.secret,
                           format("%sdelivered", earlier.secret),
                           format("%.32s/trace.json", opened.secret),
                           format("%.32sx/trace.json", opened.secret),
                           format("%sother.json", opened.secret),
                           format("%s../other.json", opened.secret),
                           format("%s%%2e%%2e/other.json", opened.secret),
                           format("%strace.json/", opened.secret),
                           format("%s%s/other.json", opened.secret, getenv("HOME"))};
    for (size_t index = 0; index < COUNT_OF(paths); index++) {
        assert_refused(&opened, ask(&opened, request_for("GET", paths[index])), 404);
        assert_refused(&opened, ask(&opened, request_for("POST", paths[index])), 404);
    }
    assert_refused(&opened, ask(&opened, request_for("GET", format("%sdelivered", opened.secret))),
                   404);
    confirm_delivery(&earlier);
    confirm_delivery(&opened);
}

Test(open, the_host_must_be_loopback_on_any_port)
{
    record_steps();
    struct opened opened = open_session("s");
    static const char *const welcome[] = {"Host: 127.0.0.1:1234\r\n", "host:LocalHost:80 \r\n",
                                          "Host: [::1]:9\r\n"};
    static const char *const foreign[] = {"",
                                          "Host:\r\n",
                                          "Host: site.invalid\r\n",
                                          "Host: localhost.site.invalid\r\n",
                                          "Host: 127.0.0.1.site.invalid:80\r\n",
                                          "Host: localhost:80@site.invalid\r\n",
                                          "X-Host: localhost\r\n"};
    for (size_t index = 0; index < COUNT_OF(welcome); index++)
        body_of(ask_for_trace_with(&opened, welcome[index]), 200);
    for (size_t index = 0; index < COUNT_OF(foreign); index++)
        assert_refused(&opened, ask_for_trace_with(&opened, foreign[index]), 403);
    confirm_delivery(&opened);
}

Test(open, only_its_own_page_may_fetch)
{
    record_steps();
    struct opened opened = open_session("s");
    static const char *const foreign[] = {"null", "http://site.invalid", "http://localhost:81", UI};
    for (size_t index = 0; index < COUNT_OF(foreign); index++) {
        const char *headers = format("Host: localhost:80\r\nOrigin: %s\r\n", foreign[index]);
        assert_refused(&opened, ask_for_trace_with(&opened, headers), 403);
    }
    body_of(ask_for_trace_with(&opened, "Host: localhost:80\r\nOrigin: http://localhost:80\r\n"),
            200);
    confirm_delivery(&opened);
}

Test(open, a_malformed_or_endless_request_is_refused)
{
    record_steps();
    struct opened opened = open_session("s");
    const char *requests[] = {
        "\r\n\r\n",
        "GET\r\n\r\n",
        "GET /\r\n\r\n",
        "GET / SPDY/3\r\n\r\n",
        "GET / HTTP/1.1\r\nno colon\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: localhost site.invalid\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: localhost\r\nHost: site.invalid\r\n\r\n",
        format("GET %s HTTP/1.1\r\nHost: localhost\r\nCookie: %0400000d", opened.secret, 0)};
    for (size_t index = 0; index < COUNT_OF(requests); index++)
        assert_refused(&opened, ask(&opened, requests[index]), 400);
    body_of(ask_for_trace_with(&opened, format("Cookie: %050000d\r\nHost: localhost\r\n", 0)), 200);
    confirm_delivery(&opened);
}

static int start_download(const struct opened *opened)
{
    int connection = send_text(connect_to(opened), trace_request(opened));
    char first = 0;
    cr_assert_eq(recv(connection, &first, 1, MSG_PEEK), 1);
    return connection;
}

static void crowd_and_download(struct opened opened, const char *expected)
{
    int stalled = start_download(&opened);
    close(start_download(&opened));
    for (int index = 0; index < 300; index++)
        send_text(connect_to(&opened), index % 2 ? "" : "GET / HT");
    int halting = send_text(connect_to(&opened),
                            format("GET %s HTTP/1.1\r\nHost: localhost\r\n\r", opened.secret));
    cr_assert(strcmp(body_of(ask(&opened, trace_request(&opened)), 200), expected) == 0);
    body_of(read_response(send_text(halting, "\n")), 200);
    cr_assert(strcmp(body_of(read_response(stalled), 200), expected) == 0);
    confirm_delivery(&opened);
}

Test(open, silent_slow_and_broken_connections_hold_up_nobody)
{
    setenv("PROFD_BLOCK", "1", 1);
    record_commands("burst 100000");
    profctl("export", "s", "-o", "trace.json");
    size_t size = 0;
    const char *expected = read_file("trace.json", &size);
    cr_assert_gt(size, 12 * MIB, "it must not fit in a socket's buffers");
    crowd_and_download(open_session("s"), expected);
    crowd_and_download(
        open_with(WORDS("prlimit", "--nofile=32", built("bin/profctl"), "open", "s")), expected);
}

static bool holds_a_file(const struct opened *opened, const char *part)
{
    return strstr(run_ok(WORDS("ls", "-l", format("/proc/%d/fd", opened->process.pid))).output,
                  part);
}

Test(open, no_file_is_left_however_it_ends)
{
    record_steps();
    static const int signals[] = {SIGINT, SIGTERM, SIGKILL};
    for (size_t index = 0; index < COUNT_OF(signals); index++) {
        struct opened opened = open_session("s");
        cr_assert(holds_a_file(&opened, "/temporary/"));
        kill(opened.process.pid, signals[index]);
        cr_assert_eq(process_finish(&opened.process).status, 128 + signals[index]);
    }
    struct outcome cramped =
        run(WORDS("prlimit", "--fsize=400", built("bin/profctl"), "open", "s"));
    cr_assert_eq(cramped.status, 1);
    assert_contains(cramped.errors, "set TMPDIR to a folder with more room");
    cr_assert_eq(rmdir("temporary"), 0, "%s", strerror(errno));
    assert_fails(1, "set TMPDIR to a folder that exists", "open", "s");
}

Test(open, a_live_session_is_brought_up_to_date_and_let_go)
{
    profctl("start", "s");
    struct process puppet = puppet_start();
    puppet_do(&puppet, "begin running");
    struct opened opened = open_session("s");
    cr_assert_not(holds_a_file(&opened, "/sessions/"));
    json_t *trace = json_parse(body_of(ask(&opened, trace_request(&opened)), 200));
    assert_json(trace_find(trace, "X", "running", 0), "args.open", "true");
    confirm_delivery(&opened);
    puppet_finish(&puppet);
}

Test(open, a_port_in_use_is_named_and_can_be_taken_again_at_once)
{
    record_steps();
    struct opened first = open_session("s");
    const char *port = format("%d", first.port);
    assert_fails(1, format(":%s: Address already in use; choose another --port", port), "open", "s",
                 "--port", port);
    confirm_delivery(&first);
    struct opened second = open_session("s", "--port", port);
    cr_assert_eq(second.port, first.port);
    confirm_delivery(&second);
}

Test(open, bad_input_is_explained)
{
    record_steps();
    static const char *const addresses[] = {"ui.invalid",
                                            "javascript:alert(1)",
                                            "file:///ui",
                                            "http://",
                                            "http://a b",
                                            "http://user@ui.invalid",
                                            "http://ui.invalid:65536",
                                            "http://ui.invalid/\n",
                                            "http://ui.invalid\\x"};
    for (size_t index = 0; index < COUNT_OF(addresses); index++)
        assert_fails(2, "is not a web address; give one such as", "open", "s", "--ui",
                     addresses[index]);
    assert_fails(2, "from 0 to 65535", "open", "s", "--port", "65536");
    assert_fails(1, "absent", "open", "absent");
    setenv("PROFD_UI", "\033[2J", 1);
    assert_fails(2, "PROFD_UI '\\", "open", "s");
}

Test(open, the_option_beats_the_variable_and_users_text_stays_text)
{
    record_steps();
    run_ok(WORDS("sqlite3", "sessions/s.db",
                 "UPDATE meta SET value = '</title><b>' WHERE key = 'name'"));
    struct opened opened = open_session("./sessions/s.db", "--ui", "https://[::1]:8/?a='><i>&b=\"");
    const char *page = page_of(&opened);
    assert_contains(page, "data-ui='https://[::1]:8/?a=&#39;&#62;&#60;i&#62;&#38;b=&#34;'>");
    assert_contains(page, "<title>&#60;/title&#62;&#60;b&#62;");
    confirm_delivery(&opened);
}

static void write_browser(const char *name)
{
    const char *script = "#!/bin/sh\necho noise\necho \"$0 $*\" > partial && mv partial browsed\n";
    write_file(name, script, strlen(script));
    cr_assert_eq(chmod(name, 0700), 0);
}

static void assert_browsed(const char *before_address, const char *after_address)
{
    struct opened opened = open_session("s");
    wait_until(access("browsed", F_OK) == 0);
    assert_contains(read_file("browsed", NULL),
                    format("%s%s%s\n", before_address, opened.address, after_address));
    cr_assert_eq(unlink("browsed"), 0);
    confirm_delivery(&opened);
}

Test(open, the_browser_is_the_one_named_else_the_desktop_s)
{
    record_steps();
    write_browser("xdg-open");
    write_browser("named");
    setenv("PATH", format("%s:%s", getenv("HOME"), getenv("PATH")), 1);
    struct opened without_display = open_session("s");
    assert_contains(confirm_delivery(&without_display), "open this address");
    setenv("WAYLAND_DISPLAY", "none", 1);
    assert_browsed("xdg-open ", "");
    setenv("BROWSER", "./absent::named --new-window", 1);
    assert_browsed("named --new-window ", "");
    setenv("BROWSER", "named --app=%s --last", 1);
    assert_browsed("named --app=", " --last");
    struct opened declined = open_session("s", "--no-browser");
    assert_contains(confirm_delivery(&declined), "open this address");
    cr_assert_neq(access("browsed", F_OK), 0);
}

Test(open, a_browser_that_fails_is_named_and_the_address_still_works)
{
    record_steps();
    setenv("BROWSER", "./absent", 1);
    struct opened opened = open_session("s");
    wait_until(strstr(said_so_far(&opened), "'./absent' was not found; open the address yourself"));
    confirm_delivery(&opened);
}

static const char *ask_for_trace_as(enum user user, const struct opened *opened)
{
    unprivileged_begin(user);
    int connection = connect_to(opened);
    unprivileged_end();
    return read_response(send_text(connection, trace_request(opened)));
}

Test(open, a_secret_that_was_on_a_command_line_is_no_use_to_other_users)
{
    users_prepare();
    record_steps();
    const char *copy = format("%s/s.db", home_of(ALICE));
    run_ok(WORDS("install", "-m", "644", "sessions/s.db", copy));
    setenv("BROWSER", "true", 1);
    setenv("TMPDIR", ".", 1);
    struct opened exposed = open_with(PROFCTL_AS(ALICE, "open", "./s.db"));
    assert_refused(&exposed, ask_for_trace_as(BOB, &exposed), 403);
    body_of(ask_for_trace_as(ALICE, &exposed), 200);
    confirm_delivery(&exposed);
    struct opened printed = open_with(PROFCTL_AS(ALICE, "open", "./s.db", "--no-browser"));
    body_of(ask_for_trace_as(BOB, &printed), 200);
    confirm_delivery(&printed);
}

static void assert_forward_leads_to(const char *destination)
{
    struct opened opened = open_session("s", "--no-browser");
    assert_contains(confirm_delivery(&opened), format("  ssh -N -L %d:127.0.0.1:%d %s\n",
                                                      opened.port, opened.port, destination));
}

Test(open, the_forward_is_printed_for_a_remote_host)
{
    record_steps();
    const struct passwd *entry = getpwuid(getuid());
    const char *user = entry ? format("%s@", entry->pw_name) : "";
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    assert_forward_leads_to(format("%s%s", user, host));
    setenv("DISPLAY", "none", 1);
    struct opened at_a_desk = open_session("s", "--no-browser");
    cr_assert_null(strstr(confirm_delivery(&at_a_desk), "ssh"));
    setenv("SSH_CONNECTION", "192.0.2.1 50000 127.0.0.1 22", 1);
    assert_forward_leads_to(format("%s127.0.0.1", user));
    setenv("SSH_CONNECTION", "192.0.2.1 50000 127.0.0.1 2222", 1);
    assert_forward_leads_to(format("-p 2222 %s127.0.0.1", user));
    setenv("SSH_CONNECTION", "2001:db8::1 50000 2001:db8::77 22", 1);
    assert_forward_leads_to(format("-J %s'[2001:db8::77]':22 %s%s", user, user, host));
    setenv("SSH_CONNECTION", "a b $(word) 22", 1);
    assert_forward_leads_to(format("%s%s", user, host));
}
