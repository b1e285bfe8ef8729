/* What is served, and to whom. No request ever names a file: there is one page and one trace. */
#pragma once

#include "client/web/open/trace_file.h"

enum {
    SECRET_BYTES = 16
};

struct site {
    char secret_path[2 * SECRET_BYTES + sizeof "//"];
    bool is_secret_exposed; /* on a command line, which other users can read */
    struct buffer page;
    struct trace_file trace;
};

#define AUTO_SITE CLEANUP(site_free) struct site

struct response {
    struct buffer text; /* the head, and any body but the trace */
    bool has_trace;
    bool answers_receipt;
};

/* Returns an exit status. */
int site_choose_secret(struct site *site);

/* `head` is what came on the connection, and is overwritten. */
void site_respond(const struct site *site, int connection, char *head, struct response *response);

void site_free(struct site *site);
