/* A client misbehaves beside a healthy job, which must lose nothing. */
#include "proto/shm/region.h"
#include "tests/support/faults.h"
#include "tests/support/raw_client.h"
#include "tests/support/serial_job.h"

#include <fcntl.h>
#include <sys/socket.h>

enum {
    OFFENCES = 300,
    MOST_LOG_LINES = 60,
};

static struct process neighbour;

static void start_neighbour(void)
{
    sandbox_enter_with_daemon();
    profctl("start", "s");
    neighbour = serial_job_start(2, 0);
    puppet_do(&neighbour, "run 2");
    serial_job_settle(&neighbour);
}

TestSuite(fault_client, .init = start_neighbour, .fini = sandbox_leave);

static void check_neighbour(void)
{
    const char *condition = WITH_PID(neighbour.pid);
    int64_t emitted = puppet_do(&neighbour, "halt");
    cr_assert_eq(puppet_do(&neighbour, "flush 60000"), 0);
    puppet_finish(&neighbour);
    profctl("stop");
    assert_all_stored(condition, emitted);
    assert_query(format("SELECT count(*) FROM losses WHERE pid IS NULL OR %s", condition), "0");
}

static void check_log(const char *reason)
{
    wait_until(strstr(daemon_log(), reason));
    cr_assert_leq(count_occurrences(daemon_log(), "\n"), MOST_LOG_LINES, "%.3000s", daemon_log());
}

/* The same bytes in every run. */
static void fill_with_noise(void *bytes, size_t size)
{
    static unsigned short state[3] = {1, 2, 3};
    for (size_t index = 0; index < size; index++)
        ((uint8_t *)bytes)[index] = (uint8_t)(nrand48(state) >> 8);
}

static void send_header(int link, uint32_t size)
{
    uint32_t header = htole32(size);
    cr_assert_eq(write(link, &header, sizeof header), sizeof header);
}

/* ---- On the socket ---- */

Test(fault_client, garbage_is_refused_and_logged_with_a_rate_limit)
{
    for (int round = 0; round < OFFENCES; round++) {
        char noise[OFFENCES];
        fill_with_noise(noise, sizeof noise);
        int link = connect_to_daemon();
        send_header(link, round + 1);
        cr_assert_eq(write(link, noise, round + 1), round + 1);
        cr_assert_str_not_empty(await_refusal(link));
        close(link);
    }
    check_log("not a profd message");
    check_neighbour();
}

Test(fault_client, huge_frames_are_refused_and_logged_with_a_rate_limit)
{
    for (int round = 0; round < OFFENCES; round++) {
        int link = connect_to_daemon();
        send_header(link, round % 2 ? INT32_MAX - round : MAX_FRAME_SIZE + 1 + round);
        assert_contains(await_refusal(link), "the limit is");
        close(link);
    }
    check_log("it sent a frame of 4194305 bytes");
    check_neighbour();
}

Test(fault_client, half_frames_share_one_budget)
{
    static char half[MAX_FRAME_SIZE / 2];
    for (int round = 0; round < 100; round++) {
        int link = connect_to_daemon();
        send_header(link, MAX_FRAME_SIZE);
        cr_assert_gt(write(link, half, sizeof half), 0);
    }
    check_log("unfinished frames are over their budget");
    int64_t peak = peak_kib_of(daemon_process.pid);
    cr_assert(IS_SANITIZED || peak < 100 * 1024, "the daemon took %" PRId64 " KiB", peak);
    check_neighbour();
}

Test(fault_client, one_that_asks_and_never_reads_is_closed, SLOW)
{
    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.oldest_version = hello.newest_version = 1;
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_HELLO;
    message.hello = &hello;
    int link = connect_to_daemon();
    send_message(link, &message.base);

    Profd__Request request = PROFD__REQUEST__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_REQUEST;
    message.request = &request;
    AUTO_BUFFER requests = {0};
    for (int count = 0; count < 1000; count++)
        frame_append(&requests, &message.base);
    wait_until(write(link, requests.data, requests.size) < 0);
    check_log("does not read");
    check_neighbour();
}

Test(fault_client, a_flood_of_batches_from_one_that_never_reads_is_stored)
{
    int link = say_hello(1, 1);
    for (uint64_t sequence = 1; sequence <= 20000; sequence++)
        send_batch(link, sequence, 0);
    say_goodbye(link);
    wait_until(!strstr(profctl("jobs").output, "foreign"));
    check_neighbour();
    assert_query(format("SELECT count(*) FROM spans WHERE %s", WITH_PID(getpid())), "20000");
}

Test(fault_client, a_batch_that_the_job_overwrote_is_a_loss_and_the_next_is_stored)
{
    int link = say_hello_like_libprofd();
    for (uint64_t sequence = 1; sequence <= 3; sequence++)
        send_batch(link, sequence, sequence == 2 ? 7 : 0);
    say_goodbye(link);
    check_log("dropped a bad batch");
    wait_until(!strstr(profctl("jobs").output, "foreign"));
    check_neighbour();
    assert_query(format("SELECT count(*) FROM spans WHERE %s", WITH_PID(getpid())), "2");
    assert_query("SELECT reason FROM losses", "damaged");
}

Test(fault_client, a_flood_of_events_costs_only_the_flooder)
{
    struct process flooder = puppet_start();
    const char *condition = WITH_PID(flooder.pid);
    puppet_do(&flooder, "burst 1000000");
    puppet_finish(&flooder);
    check_neighbour();
    assert_query(format("SELECT (SELECT count(*) FROM spans WHERE %s)"
                        " + (SELECT total(events) FROM losses WHERE %s)",
                        condition, condition),
                 "2000000.0");
}

/* ---- In its shared memory ---- */

struct scribbler {
    struct process job;
    const char *condition;
    int region;
    size_t slot; /* the offset of its thread's */
};

static int open_region_of(pid_t pid)
{
    const char *found =
        run_ok(WORDS("find", format("/proc/%d/fd", pid), "-lname", "/memfd:profd*")).output;
    int region = open(format("%.*s", (int)strcspn(found, "\n"), found), O_RDWR | O_CLOEXEC);
    cr_assert_geq(region, 0);
    return region;
}

/* It is left stopped, with 100 spans stored. */
static struct scribbler scribbler_start(void)
{
    struct scribbler scribbler = {.job = serial_job_start(1, 0)};
    scribbler.condition = WITH_PID(scribbler.job.pid);
    puppet_do(&scribbler.job, "emit 100");
    serial_job_settle(&scribbler.job);
    process_freeze(&scribbler.job);
    scribbler.region = open_region_of(scribbler.job.pid);
    struct region_header header;
    cr_assert_eq(pread(scribbler.region, &header, sizeof header, 0), sizeof header);
    scribbler.slot = region_slot_offset(&header, 0);
    return scribbler;
}

static void scribble(const struct scribbler *scribbler, size_t offset, size_t size)
{
    AUTO_FREE char *noise = malloc(size);
    REQUIRE(noise);
    fill_with_noise(noise, size);
    cr_assert_eq(pwrite(scribbler->region, noise, size, (off_t)offset), (ssize_t)size);
}

/* The head moves too, or nobody would read the noise. */
static void scribble_over_ring(const struct scribbler *scribbler)
{
    uint32_t head = 8192;
    scribble(scribbler, scribbler->slot + offsetof(struct slot, ring), head * sizeof(uint64_t));
    off_t place = (off_t)(scribbler->slot + offsetof(struct slot, writer.head));
    cr_assert_eq(pwrite(scribbler->region, &head, sizeof head, place), sizeof head);
}

static void scribbler_kill(struct scribbler *scribbler)
{
    close(scribbler->region);
    kill(scribbler->job.pid, SIGKILL);
    process_finish(&scribbler->job);
}

static void check_scribbler(const struct scribbler *scribbler, const char *reason)
{
    assert_query(
        format("SELECT count(*) FROM spans WHERE name = 'work' AND %s", scribbler->condition),
        "100");
    assert_query(format("SELECT count(*) > 0 FROM losses WHERE reason = '%s' AND %s", reason,
                        scribbler->condition),
                 "1");
}

Test(fault_client, one_that_scribbles_over_its_ring_and_lives_is_told_of)
{
    struct scribbler scribbler = scribbler_start();
    scribble_over_ring(&scribbler);
    close(scribbler.region);
    kill(scribbler.job.pid, SIGCONT);
    serial_job_settle(&scribbler.job);
    puppet_finish(&scribbler.job);
    check_neighbour();
    check_scribbler(&scribbler, "damaged");
    assert_contains(daemon_log(), "overwrote its ring");
}

Test(fault_client, what_a_dead_one_scribbled_is_not_trusted)
{
    struct scribbler ring = scribbler_start();
    scribble_over_ring(&ring);
    scribbler_kill(&ring);
    struct scribbler slot = scribbler_start();
    scribble(&slot, slot.slot, sizeof(struct slot));
    scribbler_kill(&slot);
    struct scribbler header = scribbler_start();
    scribble(&header, 0, sizeof(struct region_header));
    scribbler_kill(&header);

    check_neighbour();
    check_scribbler(&ring, "damaged");
    check_scribbler(&slot, "not_salvaged");
    check_scribbler(&header, "not_salvaged");
    check_log("could not salvage");
}
