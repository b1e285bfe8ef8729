/* What a library is called whatever its version, its folder, and the hash that a wheel adds. */
#pragma once

#include "common/buffer.h"

/* "libgomp" for /x/torch.libs/libgomp-a34b3233.so.1. It is a part of `path`. */
struct text library_name(const char *path);

/* "1" for the same. Appends nothing if the file's name has no version. */
void library_append_version(struct buffer *version, const char *path);
