/* The event loop, and all that it owns. No other thread touches any of it, but for the parts of a
 * stream and a session that it lends to the store, and the work of a save. */
#pragma once

#include "daemon/loop/access.h"
#include "daemon/loop/connection.h"
#include "daemon/loop/paths.h"
#include "daemon/loop/service.h"
#include "daemon/loop/sessions.h"
#include "daemon/loop/store_link.h"
#include "daemon/loop/streams.h"

struct daemon {
    uv_loop_t loop;
    struct paths paths;
    struct service service;
    struct access_rules access;
    struct connections connections;
    struct streams streams;
    struct sessions sessions;
    struct list operations;
    struct list saves;
    struct store_link store_link;

    uv_timer_t housekeeping;
    uv_signal_t signals[3];
    int64_t idle_limit; /* 0 for none */
    int64_t last_busy;
    bool is_shutting_down;
};

/* For uv_close: frees the object that the handle is part of, which its `data` points at. */
static inline void daemon_free_owner(uv_handle_t *handle)
{
    free(handle->data);
}

/* Runs until it is told to stop. `listener` is a listening socket. */
int daemon_run(struct daemon *daemon, int listener, struct failure *failure);

/* The last steps of a shutdown, once it has nothing left to wait for. */
void daemon_check_shutdown(struct daemon *daemon);
