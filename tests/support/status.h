/* What `profctl status` says of a session. */
#pragma once

#include "tests/support/trace.h"

/* NULL if the session is not recording. */
json_t *status_of(const char *session);

int64_t status_number(const char *session, const char *column);

/* Empty if there is none. */
const char *status_error(const char *session);

/* Of its file, its log and the log's index together. */
int64_t bytes_on_disk(const char *session);
