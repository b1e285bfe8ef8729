/* One connection: a request and its response, without ever waiting. */
#pragma once

#include "client/web/open/site.h"

enum exchange_stage {
    EXCHANGE_RECEIVING,
    EXCHANGE_SENDING,
    EXCHANGE_LINGERING, /* closing with input unread would reset the response away */
    EXCHANGE_OVER,
};

struct exchange {
    int connection;
    enum exchange_stage stage;
    struct buffer request;
    struct response response;
    size_t text_sent;
    int64_t trace_sent;
};

void exchange_advance(struct exchange *exchange, const struct site *site);
void exchange_close(struct exchange *exchange);
