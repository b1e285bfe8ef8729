#include "daemon/damaged_file.h"

#include "daemon/log.h"
#include "schema/session/session_file.h"

#include <stdio.h>
#include <unistd.h>

#define DAMAGED_SUFFIX ".damaged"

void damaged_file_set_aside(const char *folder, const char *name, const char *why)
{
    static const char *const suffixes[] = {"", "-wal"};
    AUTO_BUFFER buffer = {0};
    session_path(&buffer, folder, name);
    const char *path = buffer_string(&buffer);
    if (access(path, F_OK) < 0)
        return;
    for (size_t index = 0; index < COUNT_OF(suffixes); index++) {
        AUTO_BUFFER from = {0};
        AUTO_BUFFER to = {0};
        buffer_printf(&from, "%s%s", path, suffixes[index]);
        buffer_printf(&to, "%s/%s" DAMAGED_SUFFIX "%s", folder, name, suffixes[index]);
        unlink(buffer_string(&to));
        rename(buffer_string(&from), buffer_string(&to));
    }
    log_message("moved %s to %s/%s" DAMAGED_SUFFIX ", and starting afresh: %s", path, folder, name,
                why);
}
