#include "tests/support/service.h"

#include "tests/support/raw_client.h"

#include <glob.h>
#include <sys/socket.h>

void service_enter(void)
{
    sandbox_enter();
    daemon_start_service(RECENT_CONFIG);
}

static size_t count_reloads(void)
{
    const char *log = daemon_log();
    return count_occurrences(log, "reloaded ") + count_occurrences(log, "stays in force");
}

void service_reconfigure(const char *config)
{
    size_t before = count_reloads();
    config_write(config);
    kill(daemon_process.pid, SIGHUP);
    wait_until(count_reloads() > before);
}

struct process trainee_start_with(const char *const *words)
{
    struct process trainee = process_start(words);
    trainee_do(&trainee, "span hello");
    return trainee;
}

struct process trainee_start(const char *job)
{
    return trainee_start_with(WORDS("env", format("PROFD_JOB=%s", job), PROGRAM("trainee")));
}

void trainee_do(struct process *trainee, const char *commands)
{
    puppet_do(trainee, commands);
    wait_until(puppet_do(trainee, "flush 1000") == 0);
}

int trainee_kill(struct process *trainee, int signal_number)
{
    kill(trainee->pid, signal_number);
    return process_finish(trainee).status;
}

const char *column_of(json_t *rows, const char *name)
{
    const char *joined = "";
    for (size_t index = 0; index < json_array_size(rows); index++) {
        json_t *row = json_array_get(rows, index);
        const char *text = json_string_value(json_at(row, name));
        joined = format("%s%s%s", joined, index ? " " : "", text ? text : json_text_at(row, name));
    }
    return joined;
}

const char *time_in(const char *session, const char *sql)
{
    int64_t ts = strtoll(query_in(session, sql), NULL, 10);
    cr_assert_gt(ts, 0, "%s gave no time", sql);
    return format("@%" PRId64 ".%09" PRId64, ts / SECOND, ts % SECOND);
}

size_t count_files(const char *pattern)
{
    CLEANUP(globfree) glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found.gl_pathc;
}

/* Empty if the session has been removed meanwhile. */
static const char *describe_trigger(const char *path)
{
    const char *sql = "SELECT kind.value || ':' || ifnull(job.value, '') FROM meta AS kind,"
                      " meta AS job WHERE kind.key = 'trigger' AND job.key = 'trigger_job'";
    const char *line = run(WORDS("sqlite3", "-readonly", path, sql)).output;
    return format("%.*s", (int)strcspn(line, "\n"), line);
}

static int compare_strings(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

const char *triggers_fired(void)
{
    CLEANUP(globfree) glob_t found = {0};
    glob("sessions/trigger-*.db", 0, NULL, &found);
    const char *descriptions[64];
    REQUIRE(found.gl_pathc <= COUNT_OF(descriptions));
    for (size_t index = 0; index < found.gl_pathc; index++)
        descriptions[index] = describe_trigger(found.gl_pathv[index]);
    qsort(descriptions, found.gl_pathc, sizeof *descriptions, compare_strings);
    const char *joined = "";
    for (size_t index = 0; index < found.gl_pathc; index++)
        joined = format("%s%s%s", joined, index ? " " : "", descriptions[index]);
    return joined;
}

static const char *find_trigger(const char *description)
{
    CLEANUP(globfree) glob_t found = {0};
    glob("sessions/trigger-*.db", 0, NULL, &found);
    for (size_t index = 0; index < found.gl_pathc; index++) {
        const char *file = strchr(found.gl_pathv[index], '/') + 1;
        if (strcmp(describe_trigger(found.gl_pathv[index]), description) == 0)
            return format("%.*s", (int)strcspn(file, "."), file);
    }
    return NULL;
}

const char *trigger_await(const char *kind, const char *job)
{
    const char *name = NULL;
    wait_until((name = find_trigger(format("%s:%s", kind, job))));
    return name;
}

int controller_connect(void)
{
    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.oldest_version = PROTOCOL_OLDEST_VERSION;
    hello.newest_version = PROTOCOL_NEWEST_VERSION;
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_HELLO;
    message.hello = &hello;
    int link = connect_to_daemon();
    send_message(link, &message.base);
    await(link, PROFD__FROM_DAEMON__MESSAGE_WELCOME);
    return link;
}

void request_send(int link, Profd__Command command, const char *session, Profd__Save *save)
{
    Profd__Request wanted = PROFD__REQUEST__INIT;
    wanted.command = command;
    wanted.session = (char *)session;
    wanted.save = save;
    Profd__ToDaemon message = PROFD__TO_DAEMON__INIT;
    message.message_case = PROFD__TO_DAEMON__MESSAGE_REQUEST;
    message.request = &wanted;
    send_message(link, &message.base);
}

const Profd__Reply *request(int link, Profd__Command command, const char *session,
                            Profd__Save *save)
{
    static struct message_arena replies;
    static char frame[MAX_FRAME_SIZE];
    request_send(link, command, session, save);
    cr_assert_eq(recv(link, frame, FRAME_HEADER_SIZE, MSG_WAITALL), FRAME_HEADER_SIZE);
    size_t size = frame_body_size(frame);
    cr_assert(size <= sizeof frame && recv(link, frame, size, MSG_WAITALL) == (ssize_t)size);
    const Profd__FromDaemon *message =
        frame_unpack(&replies, &profd__from_daemon__descriptor, (struct text){frame, size});
    REQUIRE(message && message->message_case == PROFD__FROM_DAEMON__MESSAGE_REPLY);
    return message->reply;
}

struct process session_lock(const char *name)
{
    struct process holder = process_start(WORDS("sqlite3", format("sessions/%s.db", name)));
    cr_assert_eq(puppet_do(&holder, ".timeout 60000\nBEGIN EXCLUSIVE; SELECT 1;"), 1);
    return holder;
}
