/* Which environment variables may leave the process. */
#pragma once

#include <stdbool.h>

/* `variable` is NAME=value. */
bool environment_may_store(const char *variable);
