#include "client/formats/mxnet/engine.h"
#include "client/profctl/commands/commands.h"
#include "client/profctl/control/daemon_link.h"
#include "client/profctl/control/job_stream.h"
#include "common/clock.h"
#include "common/units.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

struct relay {
    const char *path;
    struct job_stream stream;
    struct engine_dump dump;
    struct engine_batches batches;
    uint64_t asked_token;
    uint64_t answered_token;
};

static void relay_free(struct relay *relay)
{
    buffer_free(&relay->stream.input);
    engine_dump_free(&relay->dump);
    engine_batches_free(&relay->batches);
}

/* Sessions choose streams by job, so this one must have the job that the parent's own has. */
static void greet(struct job_stream *stream, const struct arguments *arguments)
{
    AUTO_DAEMON_LINK link = {arguments, UNPRIVILEGED_FIRST};
    const char *job = "";
    size_t count = daemon_link_try(&link) && link.status ? link.status->n_processes : 0;
    for (size_t index = 0; index < count && !job[0]; index++) {
        if ((pid_t)link.status->processes[index]->pid == getppid())
            job = link.status->processes[index]->job;
    }
    job_stream_greet(stream, job);
}

static void send_batch(void *stream, Profd__Batch *batch)
{
    job_stream_send_batch(stream, batch);
}

static void pass_dump_on(struct relay *relay, uint64_t token, int64_t until)
{
    struct failure failure;
    if (engine_dump_read(&relay->dump, relay->path, &failure) < 0) {
        say("some of MXNet's events are missing: %s", failure.message);
        relay->dump.skipped = MAX(relay->dump.skipped, 1);
    }
    engine_batches_send(&relay->batches, &relay->dump,
                        CLAMP(until, relay->batches.until, monotonic_now()));
    if (token > relay->answered_token)
        job_stream_send_flushed(&relay->stream, token);
    relay->answered_token = MAX(relay->answered_token, token);
    puts("done");
}

static int take_line(struct relay *relay, char *line)
{
    char *rest = NULL;
    const char *token_text = strtok_r(line, " \n", &rest);
    const char *time_text = strtok_r(NULL, "\n", &rest);
    int64_t token = 0;
    int64_t until = 0;
    if (!token_text || !time_text || parse_integer(token_text, &token) < 0 || token < 0 ||
        parse_integer(time_text, &until) < 0)
        return SAY_USAGE("each line of input must be TOKEN TIME; see profctl relay --help");
    pass_dump_on(relay, (uint64_t)token, until);
    return 0;
}

static int serve(struct relay *relay)
{
    while (!relay->stream.is_broken) {
        if (relay->asked_token != relay->stream.flush_token)
            printf("flush %" PRIu64 "\n", relay->stream.flush_token);
        relay->asked_token = relay->stream.flush_token;
        struct pollfd waits[] = {{STDIN_FILENO, POLLIN, 0}, {relay->stream.socket, POLLIN, 0}};
        poll(waits, COUNT_OF(waits), -1);
        job_stream_receive(&relay->stream);
        if (!waits[0].revents)
            continue;
        char line[64];
        if (!fgets(line, sizeof line, stdin)) {
            job_stream_say_goodbye(&relay->stream);
            break;
        }
        if (take_line(relay, line) != 0)
            return EXIT_USAGE;
    }
    return relay->stream.is_broken ? EXIT_FAILURE : 0;
}

static bool is_connected_socket(int64_t descriptor)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    return descriptor >= 0 && descriptor <= INT32_MAX &&
           getpeername((int)descriptor, (struct sockaddr *)&address, &size) == 0;
}

static int run_relay(const struct arguments *arguments)
{
    char **operands = arguments->operands.items;
    int64_t descriptor = -1;
    if (parse_integer(operands[1], &descriptor) < 0 || !is_connected_socket(descriptor))
        return SAY_USAGE("'%s' is not the descriptor of a connected socket; profd.mxnet runs this "
                         "command, and `profctl import` reads a finished dump",
                         operands[1]);
    /* A line that waited in a buffer would not wake poll. */
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    CLEANUP(relay_free) struct relay relay = {.path = operands[0]};
    relay.stream.socket = (int)descriptor;
    greet(&relay.stream, arguments);
    relay.batches = (struct engine_batches){send_batch, &relay.stream, relay.stream.start};
    if (!engine_batches_init(&relay.batches))
        return SAY_FAILURE("out of memory");
    return serve(&relay);
}

const struct command command_relay = {
    .name = "relay",
    .operands = "FILE DESCRIPTOR",
    .summary = "send MXNet's events to the daemon; profd.mxnet runs it",
    .description =
        "Sends the dumps of MXNet's engine to the daemon as events of the parent process, which\n"
        "has connected DESCRIPTOR to it. For each line `TOKEN TIME` of input it reads FILE, which\n"
        "holds the events up to that monotonic time, and prints `done`. It prints `flush TOKEN`\n"
        "when a reader waits for a dump. TOKEN is the latest such, or 0. This may change with\n"
        "each release.\n",
    .examples = "  profctl relay engine.json 3\n",
    .least_operands = 2,
    .most_operands = 2,
    .run = run_relay,
};
