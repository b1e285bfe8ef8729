/* The daemon's messages, one line each on standard error. Safe from any thread. */
#pragma once

#include "common/base.h"

void log_message(const char *format, ...) PRINTF_LIKE(1);

/* For what a client can cause at will. Past a few a second, messages are counted instead. */
void log_limited(const char *format, ...) PRINTF_LIKE(1);
