/* A process's arguments as they may leave it. */
#pragma once

#include "common/buffer.h"

#include <sys/types.h>

/* Fills `arguments` with them, a NUL after each, without secrets and cut to `limit` bytes. A `pid`
 * of 0 means the calling process. */
void command_line_read(struct buffer *arguments, pid_t pid, size_t limit);
