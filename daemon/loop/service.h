/* Being a service: the configuration, the service manager, and keeping `recent` recording. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/loop/connection.h"
#include "schema/writer/writer.h"

struct service {
    bool is_enabled; /* the daemon records `recent` unless its configuration says not to */
    struct config config;
    const char *config_path; /* NULL for none */
    bool is_config_optional;
    struct failure config_error;
    uv_timer_t watchdog;
    struct {
        bool was_stopped; /* by a user, which holds until it is started again */
        int64_t next_attempt;
        struct failure problem;
    } recent;
};

/* Leaves the running configuration in force if it fails. */
int service_read_config(struct service *service, struct failure *failure);
void service_reload(struct daemon *daemon);

void service_start_watchdog(struct service *service, uv_loop_t *loop);

struct session_settings service_recent_settings(const struct service *service);

/* Starts or stops `recent` if it is not as the configuration wants it. */
void service_update_recent(struct daemon *daemon);

/* `requester` may be NULL. */
void service_start_recent(struct daemon *daemon, struct connection *requester);

void service_note_recent_opened(struct service *service, int result, const struct failure *failure);
