/* Finding the daemon, bringing one up, and asking it things. Each int is an exit status. */
#pragma once

#include "client/profctl/cli/options.h"
#include "proto/wire/frame.h"

/* What to do about a service that does not let the user control it. */
enum unprivileged_use {
    UNPRIVILEGED_NEVER,
    UNPRIVILEGED_LAST, /* use it if the user has no daemon of their own */
    UNPRIVILEGED_FIRST,
};

/* Start it with up to the first two members. */
struct daemon_link {
    const struct arguments *arguments;
    enum unprivileged_use unprivileged_use;
    bool wants_dumps; /* with each flush and copy */
    bool was_tried;
    bool is_connected;
    bool is_named;  /* the user chose the socket */
    bool is_absent; /* nothing listens there, as opposed to something that does not work */
    bool has_started_daemon;
    int socket;
    struct buffer path;
    struct buffer problem; /* why it is not connected */
    struct buffer input;
    struct message_arena replies;
    const Profd__Status *status; /* as of connecting */
};

#define AUTO_DAEMON_LINK CLEANUP(daemon_link_close) struct daemon_link

/* Says nothing. A second call only gives the first one's answer. */
bool daemon_link_try(struct daemon_link *link);

int daemon_link_require(struct daemon_link *link);

/* Starts a daemon for the user if no socket is named and none is running. */
int daemon_link_bring_up(struct daemon_link *link);

/* To the same socket. Says nothing. */
bool daemon_link_reconnect(struct daemon_link *link);

static inline Profd__Request daemon_request(Profd__Command command, const char *session)
{
    Profd__Request request = PROFD__REQUEST__INIT;
    request.command = command;
    request.session = (char *)session;
    return request;
}

/* NULL if no answer came, with the reason in `problem`. Replies last as long as the link. */
const Profd__Reply *daemon_link_exchange(struct daemon_link *link, const Profd__Request *request);

/* With another patience than the usual. The reply lasts as long as `memory`. */
const Profd__Reply *daemon_link_exchange_within(struct daemon_link *link,
                                                const Profd__Request *request, int64_t patience,
                                                struct message_arena *memory);

/* Says what went wrong, and names the processes that did not answer. */
int daemon_link_report(struct daemon_link *link, const Profd__Reply *reply);

/* Exchanges and reports. NULL unless it was done. */
const Profd__Reply *daemon_link_ask(struct daemon_link *link, Profd__Command command,
                                    const char *session);

const Profd__SessionStatus *daemon_link_find_session(const struct daemon_link *link,
                                                     const char *name);

void daemon_link_close(struct daemon_link *link);
