/* Serves a site on loopback to many connections at once. */
#pragma once

#include "client/web/open/exchange.h"

enum {
    MOST_EXCHANGES = 128
};

struct server {
    int listener;
    uint16_t port;
    bool has_delivered;
    struct exchange exchanges[MOST_EXCHANGES]; /* the oldest first */
    size_t count;
};

#define AUTO_SERVER CLEANUP(server_close) struct server

/* Port 0 is any that is free. */
int server_listen(struct server *server, uint16_t port, struct notices *notices);

/* Waits as poll() does, and moves on each connection that is ready. */
int server_take_turn(struct server *server, const struct site *site, int timeout_milliseconds,
                     struct notices *notices);

void server_close(struct server *server);
