/* profctl's companions are found beside it, so an installed tree works after being moved. */
#pragma once

#include "common/buffer.h"

/* Appends the path of something such as "bin/profd". */
void installation_path(struct buffer *path, const char *relative);
