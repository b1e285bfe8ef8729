#include "client/profctl/control/daemon_link.h"

#include "client/profctl/cli/messages.h"
#include "client/profctl/control/user_daemon.h"
#include "common/clock.h"
#include "common/locations.h"
#include "common/procfs.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define GREETING_PATIENCE (5 * SECOND)
#define REPLY_PATIENCE (2 * MINUTE)
#define START_PATIENCE (20 * SECOND)

enum {
    START_ATTEMPTS = 7
};

static void disconnect(struct daemon_link *link, const char *problem)
{
    if (link->is_connected)
        close(link->socket);
    link->is_connected = false;
    buffer_clear(&link->input);
    buffer_clear(&link->problem);
    buffer_printf(&link->problem, "the daemon at %s %s", buffer_string(&link->path), problem);
}

void daemon_link_close(struct daemon_link *link)
{
    if (link->is_connected)
        close(link->socket);
    buffer_free(&link->path);
    buffer_free(&link->problem);
    buffer_free(&link->input);
    message_arena_free(&link->replies);
    *link = (struct daemon_link){link->arguments, .wants_dumps = link->wants_dumps};
}

static bool receive_more(struct daemon_link *link, int64_t deadline)
{
    struct pollfd wait = {link->socket, POLLIN, 0};
    while (poll(&wait, 1, 100) <= 0) {
        progress_show("waiting for the daemon", 0, 0);
        if (monotonic_now() > deadline) {
            disconnect(link, "does not answer; it may be stopped, or its disk may be stuck");
            return false;
        }
    }
    progress_clear();
    ssize_t size = buffer_reserve(&link->input, 64 * KIB)
                       ? recv(link->socket, link->input.data + link->input.size, 64 * KIB, 0)
                       : -1;
    if (size <= 0)
        disconnect(link, "closed the connection; its log may say why");
    link->input.size += (size_t)MAX(size, 0);
    return size > 0;
}

static const Profd__FromDaemon *exchange(struct daemon_link *link, const Profd__ToDaemon *message,
                                         Profd__FromDaemon__MessageCase expected, int64_t patience,
                                         struct message_arena *memory)
{
    AUTO_BUFFER frame = {0};
    frame_append(&frame, &message->base);
    /* If this fails, reading tells why. */
    send(link->socket, frame.data, frame.size, MSG_NOSIGNAL);
    int64_t deadline = monotonic_now() + patience;
    struct text body;
    int found = 0;
    while ((found = frame_peek(buffer_text(&link->input), &body)) == 0) {
        if (!receive_more(link, deadline))
            return NULL;
    }
    const Profd__FromDaemon *answer =
        found > 0 ? frame_unpack(memory, &profd__from_daemon__descriptor, body) : NULL;
    if (answer && answer->message_case == expected) {
        frame_consume(&link->input, FRAME_HEADER_SIZE + body.size);
        return answer;
    }
    bool is_refusal = answer && answer->message_case == PROFD__FROM_DAEMON__MESSAGE_REFUSAL;
    disconnect(link, is_refusal ? "refused: " : "does not speak profd's protocol; check the path");
    buffer_append_string(&link->problem, is_refusal ? answer->refusal->reason : "");
    return NULL;
}

const Profd__Reply *daemon_link_exchange_within(struct daemon_link *link,
                                                const Profd__Request *request, int64_t patience,
                                                struct message_arena *memory)
{
    const Profd__ToDaemon *message = &TO_DAEMON(REQUEST, .request = (Profd__Request *)request);
    const Profd__FromDaemon *answer =
        link->is_connected
            ? exchange(link, message, PROFD__FROM_DAEMON__MESSAGE_REPLY, patience, memory)
            : NULL;
    return answer ? answer->reply : NULL;
}

const Profd__Reply *daemon_link_exchange(struct daemon_link *link, const Profd__Request *request)
{
    return daemon_link_exchange_within(link, request, REPLY_PATIENCE, &link->replies);
}

static void use_exact_folder(struct daemon_link *link, Profd__Status *status)
{
    if (status->exact_folder.len == 0)
        return;
    char *folder = message_arena_string(&link->replies, text_of_bytes(status->exact_folder));
    if (folder)
        status->folder = folder;
}

static void greet(struct daemon_link *link)
{
    AUTO_BUFFER own_path = {0};
    procfs_executable(&own_path);
    Profd__Hello hello = PROFD__HELLO__INIT;
    hello.oldest_version = PROTOCOL_OLDEST_VERSION;
    hello.newest_version = PROTOCOL_NEWEST_VERSION;
    hello.release = PROFD_RELEASE;
    hello.library_path = (char *)buffer_string(&own_path);
    if (!exchange(link, &TO_DAEMON(HELLO, .hello = &hello), PROFD__FROM_DAEMON__MESSAGE_WELCOME,
                  GREETING_PATIENCE, &link->replies))
        return;
    Profd__Request request = PROFD__REQUEST__INIT;
    const Profd__Reply *reply = daemon_link_exchange(link, &request);
    link->status = reply ? reply->status : NULL;
    if (link->status)
        use_exact_folder(link, reply->status);
    else if (reply)
        disconnect(link, "does not let this user control it");
}

static bool connect_to(struct daemon_link *link, const char *path, bool must_be_own)
{
    buffer_clear(&link->path);
    buffer_clear(&link->problem);
    buffer_append_string(&link->path, path);
    link->is_absent = false;
    struct sockaddr_un address;
    if (location_socket_address(path, &address) < 0) {
        buffer_printf(&link->problem, "the socket's path %s is over %zu bytes; use a shorter one",
                      path, sizeof address.sun_path - 1);
        return false;
    }
    link->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link->socket < 0 ||
        connect(link->socket, (struct sockaddr *)&address, sizeof address) < 0) {
        int error = errno;
        link->is_absent = error == ENOENT || error == ECONNREFUSED;
        buffer_printf(&link->problem, "no daemon can be reached at %s (%s)", path, strerror(error));
        if (link->socket >= 0)
            close(link->socket);
        return false;
    }
    link->is_connected = true;
    if (must_be_own && !location_is_served_by(link->socket, geteuid()))
        disconnect(link, "is another user's; set XDG_RUNTIME_DIR to a folder of your own");
    else
        greet(link);
    return link->is_connected && link->status;
}

static bool is_unprivileged(const struct daemon_link *link)
{
    return link->is_connected && link->status && link->status->is_guest;
}

static void turn_away(struct daemon_link *link)
{
    AUTO_BUFFER problem = {0};
    buffer_printf(&problem,
                  "lets only root and the group %s do that; `profctl save recent -o FILE` gets "
                  "your own events, and with no socket named you get a daemon of your own",
                  link->status->group);
    disconnect(link, buffer_string(&problem));
    link->status = NULL;
}

bool daemon_link_try(struct daemon_link *link)
{
    if (link->was_tried)
        return link->is_connected;
    link->was_tried = true;
    const char *option = option_value(link->arguments, OPTION_SOCKET);
    const char *named = option ? option : environment_value("PROFD_SOCKET");
    link->is_named = named != NULL;
    bool is_connected = connect_to(link, named ? named : SERVICE_SOCKET, false);
    if (is_unprivileged(link) && link->unprivileged_use != UNPRIVILEGED_FIRST &&
        !(named && link->unprivileged_use == UNPRIVILEGED_LAST)) {
        turn_away(link);
        /* A prolog names the service's socket for all, including those who may not control it. */
        link->is_named = option || (named && strcmp(named, SERVICE_SOCKET) != 0);
        is_connected = false;
    }
    if (is_connected || link->is_named)
        return is_connected;
    AUTO_BUFFER own = {0};
    location_user_socket(&own);
    if (connect_to(link, buffer_string(&own), true))
        return true;
    return link->unprivileged_use == UNPRIVILEGED_LAST && link->is_absent &&
           connect_to(link, SERVICE_SOCKET, false);
}

int daemon_link_require(struct daemon_link *link)
{
    if (daemon_link_try(link))
        return 0;
    if (link->is_absent && !link->is_named)
        return SAY_FAILURE("no daemon is running; `profctl run` and `profctl start` bring one up");
    say("%s", buffer_string(&link->problem));
    if (link->is_absent)
        say_more("start one with `profd --socket %s`, or name no socket to get your own",
                 buffer_string(&link->path));
    return EXIT_FAILURE;
}

int daemon_link_bring_up(struct daemon_link *link)
{
    if (daemon_link_try(link) || link->is_named || !link->is_absent)
        return daemon_link_require(link);
    AUTO_BUFFER own = {0};
    location_user_socket(&own);
    /* Ours may lose to another that is starting, to one that is still shutting down, or to one
     * that is about to make its deleted socket again. */
    int64_t deadline = monotonic_now() + START_PATIENCE;
    pid_t daemon = 0;
    for (int attempts = 0; !connect_to(link, buffer_string(&own), true);) {
        if (!link->is_absent)
            return daemon_link_require(link);
        bool has_exited = daemon == 0 || user_daemon_has_exited(daemon);
        if (monotonic_now() > deadline || (has_exited && attempts == START_ATTEMPTS))
            return user_daemon_report_failure();
        sleep_for(has_exited ? attempts * (100 * MILLISECOND) : 2 * MILLISECOND);
        if (has_exited && (daemon = user_daemon_start()) < 0)
            return EXIT_FAILURE;
        attempts += has_exited;
    }
    link->has_started_daemon = true;
    say("started a daemon for you at %s; sessions are kept in %s", buffer_string(&own),
        link->status->folder);
    return 0;
}

bool daemon_link_reconnect(struct daemon_link *link)
{
    AUTO_BUFFER path = {0};
    buffer_append_string(&path, buffer_string(&link->path));
    disconnect(link, "");
    link->status = NULL;
    return connect_to(link, buffer_string(&path),
                      !link->is_named && strcmp(buffer_string(&path), SERVICE_SOCKET) != 0);
}

int daemon_link_report(struct daemon_link *link, const Profd__Reply *reply)
{
    if (!reply)
        return SAY_FAILURE("%s", buffer_string(&link->problem));
    for (size_t index = 0; index < reply->n_silent; index++)
        say("pid %u (%s) did not answer within 2 s; its latest events may be missing",
            reply->silent[index]->pid, reply->silent[index]->name);
    return reply->outcome == PROFD__OUTCOME__DONE ? 0 : SAY_FAILURE("%s", reply->error);
}

const Profd__Reply *daemon_link_ask(struct daemon_link *link, Profd__Command command,
                                    const char *session)
{
    Profd__Request request = daemon_request(command, session);
    const Profd__Reply *reply = daemon_link_exchange(link, &request);
    return daemon_link_report(link, reply) == 0 ? reply : NULL;
}

const Profd__SessionStatus *daemon_link_find_session(const struct daemon_link *link,
                                                     const char *name)
{
    for (size_t index = 0; link->status && index < link->status->n_sessions; index++) {
        if (strcmp(link->status->sessions[index]->name, name) == 0)
            return link->status->sessions[index];
    }
    return NULL;
}
