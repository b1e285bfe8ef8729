/* `profctl relay`, with this process in the place of an MXNet job. */
#include "tests/support/raw_client.h"
#include "tests/support/sandbox.h"

#include <fcntl.h>

DAEMON_SUITE(relay);

static int64_t origin;

static struct process start_relay(void)
{
    profctl("start", "s");
    origin = clock_read(CLOCK_REALTIME) / MICROSECOND + 1000;
    int link = connect_to_daemon();
    fcntl(link, F_SETFD, 0);
    struct process relay = process_start(PROFCTL("relay", "engine.json", format("%d", link)));
    close(link);
    return relay;
}

/* As every dump of the engine's but the first begins. */
static FILE *open_dump(void)
{
    FILE *dump = fopen("engine.json", "w");
    REQUIRE(dump);
    fputs("{\n\"traceEvents\": [\n", dump);
    return dump;
}

static void add(FILE *dump, const char *name, char phase, int64_t time, const char *rest)
{
    fprintf(dump,
            ",\n{\"name\": \"%s\", \"cat\": \"operator\", \"ph\": \"%c\", \"ts\": %" PRId64
            ", \"pid\": 0, \"tid\": 13643738130282713016%s}\n",
            name, phase, origin + time, rest);
}

static void add_span(FILE *dump, const char *name, int64_t start, int64_t end)
{
    add(dump, name, 'B', start, "");
    add(dump, name, 'E', end, "");
}

static void hand_over(struct process *relay, FILE *dump, const char *token)
{
    fputs("]}\n", dump);
    fclose(dump);
    wait_until(clock_read(CLOCK_REALTIME) > origin * MICROSECOND + 200 * MILLISECOND);
    fprintf(relay->input, "%s %" PRId64 "\n", token, monotonic_now());
    fflush(relay->input);
    cr_assert_str_eq(process_read_line(relay), "done");
}

Test(relay, events_are_nested_and_belong_to_the_parent_and_what_is_skipped_is_counted)
{
    struct process relay = start_relay();
    FILE *dump = open_dump();
    add_span(dump, "inner", 20, 30);
    add_span(dump, "outer", 10, 50);
    add_span(dump, "crossing", 40, 70);
    add(dump, "outer", 'b', 10, ", \"id\": 1");
    add(dump, "outer", 'e', 50, ", \"id\": 1");
    add(dump, "Memory: cpu/0", 'C', 15, ", \"args\": {\"Memory: cpu/0\": 4096}");
    add(dump, "stray", 'E', 80, "");
    add(dump, "future", 'C', DAY / MICROSECOND, ", \"args\": {\"future\": 1}");
    hand_over(&relay, dump, "0");
    cr_assert_eq(process_finish(&relay).status, 0);
    assert_query("SELECT name, dur, depth FROM spans ORDER BY ts", "outer,40000,0 inner,10000,1");
    assert_query("SELECT name, dur FROM async_spans", "crossing,30000");
    assert_query("SELECT value = 4096, pid FROM counters", format("1,%d", getpid()));
    assert_query("SELECT reason, events FROM losses", "damaged,2");
}

Test(relay, an_operator_that_comes_after_its_call_is_still_a_span)
{
    struct process relay = start_relay();
    FILE *dump = open_dump();
    add(dump, "call", '(', 10, "");
    add(dump, "call", ')', 50, "");
    hand_over(&relay, dump, "0");
    dump = open_dump();
    add_span(dump, "operator", 20, 30);
    hand_over(&relay, dump, "0");
    cr_assert_eq(process_finish(&relay).status, 0);
    assert_query("SELECT name FROM spans ORDER BY ts", "call operator");
}

Test(relay, a_stop_waits_for_a_dump_of_many_batches)
{
    struct process relay = start_relay();
    FILE *dump = open_dump();
    add_span(dump, "early", 0, 1);
    hand_over(&relay, dump, "0");
    dump = open_dump();
    for (int64_t time = 1; time <= 50000; time++)
        add_span(dump, "late", time, time + 1);
    struct process stop = process_start(PROFCTL("stop"));
    const char *request = process_read_line(&relay);
    cr_assert(starts_with(request, "flush "));
    hand_over(&relay, dump, request + strlen("flush "));
    cr_assert_eq(process_finish(&stop).status, 0);
    cr_assert_eq(process_finish(&relay).status, 0);
    assert_query("SELECT count(*), count(DISTINCT thread_id) FROM spans", "50001,1");
}

Test(relay, wrong_use_and_a_lost_daemon_are_explained)
{
    assert_fails(2, "not the descriptor of a connected socket", "relay", "engine.json", "99");
    struct process relay = start_relay();
    fputs("nonsense\n", relay.input);
    assert_contains(process_finish(&relay).errors, "must be TOKEN TIME");
    profctl("stop");
    profctl("rm", "s");
    relay = start_relay();
    hand_over(&relay, open_dump(), "0");
    daemon_kill();
    assert_contains(process_finish(&relay).errors, "latest events may be missing");
}
