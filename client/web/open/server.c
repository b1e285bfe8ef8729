#include "client/web/open/server.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

int server_listen(struct server *server, uint16_t port, struct notices *notices)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    /* The next run may then take the same port at once, and a standing forward still fits. */
    int reuses = true;
    server->listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (server->listener < 0 ||
        setsockopt(server->listener, SOL_SOCKET, SO_REUSEADDR, &reuses, sizeof reuses) < 0 ||
        bind(server->listener, (struct sockaddr *)&address, size) < 0 ||
        listen(server->listener, SOMAXCONN) < 0 ||
        getsockname(server->listener, (struct sockaddr *)&address, &size) < 0)
        return FAIL_WITH_NOTICE(notices, -EIO, "cannot listen on 127.0.0.1:%u: %m; %s", port,
                                port != 0
                                    ? "choose another --port, or leave it out for any that is free"
                                    : "use `profctl export` instead");
    server->port = ntohs(address.sin_port);
    return 0;
}

static void drop(struct server *server, size_t index)
{
    struct exchange *exchange = &server->exchanges[index];
    exchange_close(exchange);
    server->count--;
    memmove(exchange, exchange + 1, (server->count - index) * sizeof *exchange);
}

/* Idle connections give way to new ones, so there need be no timeout for a slow link to miss. */
static void make_room(struct server *server)
{
    size_t index = 0;
    while (index < server->count && server->exchanges[index].stage == EXCHANGE_SENDING &&
           server->exchanges[index].response.has_trace)
        index++;
    drop(server, index < server->count ? index : 0);
}

static int admit(struct server *server, struct notices *notices)
{
    int connection = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool lacks_descriptors = connection < 0 && (errno == EMFILE || errno == ENFILE);
    if (lacks_descriptors && server->count == 0)
        return FAIL_WITH_NOTICE(notices, -EIO, "cannot accept a connection: %m; raise `ulimit -n`");
    if (lacks_descriptors || (connection >= 0 && server->count == MOST_EXCHANGES))
        make_room(server);
    if (connection >= 0)
        server->exchanges[server->count++] = (struct exchange){.connection = connection};
    return 0;
}

static void advance(struct server *server, size_t index, const struct site *site)
{
    struct exchange *exchange = &server->exchanges[index];
    exchange_advance(exchange, site);
    if (exchange->response.answers_receipt && exchange->stage != EXCHANGE_SENDING)
        server->has_delivered = true;
    if (exchange->stage == EXCHANGE_OVER)
        drop(server, index);
}

int server_take_turn(struct server *server, const struct site *site, int timeout_milliseconds,
                     struct notices *notices)
{
    struct pollfd watched[MOST_EXCHANGES + 1];
    size_t count = server->count;
    for (size_t index = 0; index < count; index++) {
        const struct exchange *exchange = &server->exchanges[index];
        short awaited = exchange->stage == EXCHANGE_SENDING ? POLLOUT : POLLIN;
        watched[index] = (struct pollfd){exchange->connection, awaited};
    }
    watched[count] = (struct pollfd){server->listener, POLLIN};
    if (poll(watched, count + 1, timeout_milliseconds) < 0)
        return errno == EINTR
                   ? 0
                   : FAIL_WITH_NOTICE(notices, -EIO, "cannot wait for the browser: %m; try again");
    /* Backwards, as dropping one moves those after it. */
    for (size_t index = count; index-- > 0;) {
        if (watched[index].revents != 0)
            advance(server, index, site);
    }
    return watched[count].revents != 0 ? admit(server, notices) : 0;
}

void server_close(struct server *server)
{
    while (server->count > 0)
        drop(server, server->count - 1);
    if (server->listener >= 0)
        close(server->listener);
}
