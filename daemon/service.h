/* Being a service: the configuration, the service manager, and keeping `recent` recording. */
#pragma once

#include "daemon/daemon.h"

/* Leaves the running configuration in force if it fails. */
int service_read_config(struct daemon *daemon, struct failure *failure);
void service_reload(struct daemon *daemon);

void service_notify(const char *state);
void service_start_watchdog(struct daemon *daemon);

struct session_settings service_recent_settings(const struct daemon *daemon);

/* Starts or stops `recent` if it is not as the configuration wants it. */
void service_tend_recent(struct daemon *daemon);

/* `requester` may be NULL. */
void service_start_recent(struct daemon *daemon, struct connection *requester);

void service_note_recent_opened(struct daemon *daemon, int result, const struct failure *failure);
