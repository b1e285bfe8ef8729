/* The head of an HTTP/1 request. */
#pragma once

#include "common/text.h"

/* The strings point into the head. A header that is absent is NULL. */
struct request {
    const char *method;
    const char *path; /* without the query */
    const char *host;
    const char *origin;
};

bool request_is_complete(struct text received);

/* Cuts the string up in place. False if it is no whole, well-formed request. */
bool request_parse(char *head, struct request *request);
