/* Building the daemon's answers to a controller. */
#pragma once

#include "daemon/loop/daemon.h"

/* Copies, so that it may outlive the streams. Zeroed memory is an empty list. */
struct process_list {
    Profd__ProcessStatus **items;
    size_t count;
    size_t capacity;
};

void process_list_add(struct process_list *list, const struct stream *stream);
void process_list_free(struct process_list *list);

/* It accepts NULL for the connection. */
void reply_failure(struct connection *connection, Profd__Outcome outcome, const char *format, ...)
    PRINTF_LIKE(3);

void reply_status(struct connection *connection);
