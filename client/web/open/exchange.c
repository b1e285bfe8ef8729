#include "client/web/open/exchange.h"

#include "client/web/open/request.h"

#include <sys/socket.h>
#include <unistd.h>

/* A browser sends the cookies of every other program that was ever served on localhost. */
#define REQUEST_LIMIT (256 * KIB)
#define BLOCK_SIZE (64 * KIB)

/* How many bytes a call moved. If the connection has ended, so does the exchange. */
static size_t count_moved(struct exchange *exchange, ssize_t result)
{
    if (result == 0 || (result < 0 && errno != EAGAIN && errno != EINTR))
        exchange->stage = EXCHANGE_OVER;
    return (size_t)MAX(result, 0);
}

static size_t send_some(struct exchange *exchange, const char *data, size_t size)
{
    return count_moved(exchange, send(exchange->connection, data, size, MSG_NOSIGNAL));
}

static void respond(struct exchange *exchange, const struct site *site)
{
    buffer_append_byte(&exchange->request, '\0');
    if (!exchange->request.failed)
        site_respond(site, exchange->connection, exchange->request.data, &exchange->response);
    bool has_failed = exchange->request.failed || exchange->response.text.failed;
    exchange->stage = has_failed ? EXCHANGE_OVER : EXCHANGE_SENDING;
}

static void receive(struct exchange *exchange, const struct site *site)
{
    char block[BLOCK_SIZE];
    size_t size = count_moved(exchange, recv(exchange->connection, block, sizeof block, 0));
    if (exchange->stage != EXCHANGE_RECEIVING)
        return;
    buffer_append(&exchange->request, block, size);
    if (request_is_complete(buffer_text(&exchange->request)) ||
        exchange->request.size >= REQUEST_LIMIT)
        respond(exchange, site);
}

static void send_trace_block(struct exchange *exchange, int trace_file)
{
    char block[BLOCK_SIZE];
    ssize_t size = pread(trace_file, block, sizeof block, exchange->trace_sent);
    if (size > 0)
        exchange->trace_sent += (int64_t)send_some(exchange, block, (size_t)size);
    else
        exchange->stage = EXCHANGE_OVER;
}

static void send_response(struct exchange *exchange, const struct site *site)
{
    const struct buffer *text = &exchange->response.text;
    if (exchange->text_sent < text->size) {
        exchange->text_sent +=
            send_some(exchange, text->data + exchange->text_sent, text->size - exchange->text_sent);
    } else if (exchange->response.has_trace && exchange->trace_sent < site->trace_size) {
        send_trace_block(exchange, site->trace_file);
    } else {
        shutdown(exchange->connection, SHUT_WR);
        exchange->stage = EXCHANGE_LINGERING;
    }
}

void exchange_advance(struct exchange *exchange, const struct site *site)
{
    if (exchange->stage == EXCHANGE_SENDING)
        send_response(exchange, site);
    else
        receive(exchange, site);
}

void exchange_close(struct exchange *exchange)
{
    close(exchange->connection);
    buffer_free(&exchange->request);
    buffer_free(&exchange->response.text);
}
