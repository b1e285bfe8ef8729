/* The head of an HTTP/1 request, and who sent it. */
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

/* peer.c. Of the other end of a TCP connection on loopback. False for this user, for root, and
 * where the kernel does not tell. */
bool peer_is_another_user(int connection);
