#include "client/profctl/cli/installation.h"

#include "common/procfs.h"

#include <libgen.h>

void installation_path(struct buffer *path, const char *relative)
{
    AUTO_BUFFER own = {0};
    procfs_executable(&own);
    buffer_printf(path, "%s/%s", own.size ? dirname(dirname((char *)buffer_string(&own))) : ".",
                  relative);
}
