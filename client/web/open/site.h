/* What is served, and to whom. No request ever names a file: there is one page and one trace. */
#pragma once

#include "common/notices.h"

enum {
    SECRET_BYTES = 16
};

struct site {
    char secret_path[2 * SECRET_BYTES + sizeof "//"];
    bool is_secret_exposed; /* on a command line, which other users can read */
    struct buffer page;
    int trace_file; /* or -1 */
    int64_t trace_size;
};

#define AUTO_SITE CLEANUP(site_free) struct site

struct response {
    struct buffer text; /* the head, and any body but the trace */
    bool has_trace;
    bool answers_receipt;
};

int site_choose_secret(struct site *site, struct notices *notices);

/* `head` is what came on the connection, and is overwritten. */
void site_respond(const struct site *site, int connection, char *head, struct response *response);

void site_free(struct site *site);
