#include "client/web/open/site.h"

#include "client/web/open/page.h"
#include "client/web/open/request.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

/* There is no CORS header, as only the page itself fetches anything. */
static const char common_headers[] = "Connection: close\r\n"
                                     "Cache-Control: no-store\r\n"
                                     "Referrer-Policy: same-origin\r\n"
                                     "X-Content-Type-Options: nosniff\r\n"
                                     "Cross-Origin-Resource-Policy: same-origin\r\n"
                                     "Content-Security-Policy: " PAGE_POLICY "\r\n";

int site_choose_secret(struct site *site, struct notices *notices)
{
    uint64_t secret[SECRET_BYTES / sizeof(uint64_t)];
    if (getrandom(secret, sizeof secret, 0) != sizeof secret)
        return FAIL_WITH_NOTICE(notices, -EIO,
                                "cannot make a secret address: %m; use `profctl export` instead");
    snprintf(site->secret_path, sizeof site->secret_path, "/%016" PRIx64 "%016" PRIx64 "/",
             secret[0], secret[1]);
    return 0;
}

static void write_head(struct response *response, const char *status, const char *type,
                       int64_t size)
{
    buffer_printf(&response->text,
                  "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %" PRId64 "\r\n%s\r\n",
                  status, type, size, common_headers);
}

static void write_message(struct response *response, const char *status, const char *message)
{
    write_head(response, status, "text/plain", (int64_t)strlen(message));
    buffer_append_string(&response->text, message);
}

/* Another name is a web site's that resolves to loopback. The port is free to differ, as it does
 * at the near end of a forward. */
static bool names_loopback(const char *host)
{
    static const char *const names[] = {"127.0.0.1", "localhost", "[::1]"};
    for (size_t index = 0; host && index < COUNT_OF(names); index++) {
        size_t size = strlen(names[index]);
        if (strncasecmp(host, names[index], size) != 0)
            continue;
        const char *port = host + size;
        return !port[0] || (port[0] == ':' && !port[1 + strspn(port + 1, "0123456789")]);
    }
    return false;
}

static bool comes_from_another_page(const struct request *request)
{
    return request->origin &&
           !(starts_with(request->origin, "http://") &&
             strcasecmp(request->origin + strlen("http://"), request->host) == 0);
}

/* It takes as long however much of a guess is right. */
static bool starts_with_secret(const struct site *site, const char *path)
{
    size_t size = strlen(site->secret_path);
    if (strlen(path) < size)
        return false;
    volatile int difference = 0;
    for (size_t index = 0; index < size; index++)
        difference |= path[index] ^ site->secret_path[index];
    return difference == 0;
}

static bool asks_for(const struct site *site, const struct request *request, const char *method,
                     const char *name)
{
    return starts_with_secret(site, request->path) && strcmp(request->method, method) == 0 &&
           strcmp(request->path + strlen(site->secret_path), name) == 0;
}

static void route(const struct site *site, const struct request *request, struct response *response)
{
    if (asks_for(site, request, "GET", "")) {
        write_head(response, "200 OK", "text/html; charset=utf-8", (int64_t)site->page.size);
        buffer_append(&response->text, site->page.data, site->page.size);
    } else if (asks_for(site, request, "GET", PAGE_TRACE)) {
        write_head(response, "200 OK", "application/json", site->trace_size);
        response->has_trace = true;
    } else if (asks_for(site, request, "POST", PAGE_RECEIPT)) {
        write_message(response, "200 OK", "");
        response->answers_receipt = true;
    } else {
        write_message(response, "404 Not Found",
                      "Nothing is here. Use the whole address that profctl open printed last.\n");
    }
}

void site_respond(const struct site *site, int connection, char *head, struct response *response)
{
    struct request request;
    if (!request_parse(head, &request))
        write_message(response, "400 Bad Request",
                      "That is not an HTTP request, or is too long. Clear this host's cookies.\n");
    else if (!names_loopback(request.host))
        write_message(response, "403 Forbidden",
                      "This answers only as 127.0.0.1 or localhost. Reach it through ssh -L.\n");
    else if (comes_from_another_page(&request))
        write_message(response, "403 Forbidden",
                      "Other pages may not fetch this. Open the address that profctl printed.\n");
    else if (site->is_secret_exposed && peer_is_another_user(connection))
        write_message(response, "403 Forbidden",
                      "This is for the user who ran profctl open. For a browser or ssh login of "
                      "another user's, run it with --no-browser.\n");
    else
        route(site, &request, response);
}

void site_free(struct site *site)
{
    buffer_free(&site->page);
    if (site->trace_file >= 0)
        close(site->trace_file);
}
