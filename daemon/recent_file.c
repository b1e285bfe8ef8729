#include "daemon/recent_file.h"

#include "daemon/log.h"
#include "schema/session_file.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define DAMAGED_NAME "/recent.damaged"

/* Only the latest is kept, and it counts towards the folder's budget. */
void recent_file_set_aside(const char *folder, const char *why)
{
    static const char *const suffixes[] = {"", "-wal"};
    AUTO_BUFFER buffer = {0};
    session_path(&buffer, folder, SESSION_RECENT);
    const char *path = buffer_string(&buffer);
    for (size_t index = 0; index < COUNT_OF(suffixes); index++) {
        AUTO_BUFFER from = {0};
        AUTO_BUFFER to = {0};
        buffer_printf(&from, "%s%s", path, suffixes[index]);
        buffer_printf(&to, "%s" DAMAGED_NAME "%s", folder, suffixes[index]);
        unlink(buffer_string(&to));
        rename(buffer_string(&from), buffer_string(&to));
    }
    log_message("moved %s to %s" DAMAGED_NAME ", and starting afresh: %s", path, folder, why);
}

void recent_file_create_earlier(const char *folder, struct session_clock clock,
                                struct session_settings settings, int64_t age)
{
    AUTO_BUFFER path = {0};
    session_path(&path, folder, SESSION_RECENT);
    settings.start = clock.now -= age;
    struct writer *writer = NULL;
    struct failure ignored;
    writer_create(buffer_string(&path), SESSION_RECENT, &settings, &clock, &writer, &ignored);
    writer_free(writer);
}

int recent_file_open(const char *folder, const struct session_clock *clock,
                     struct session_settings *settings, struct writer **result,
                     struct failure *failure)
{
    AUTO_BUFFER buffer = {0};
    session_path(&buffer, folder, SESSION_RECENT);
    const char *path = buffer_string(&buffer);
    struct retention retention = settings->retention;
    struct failure cause;
    int error = writer_resume(path, clock, true, settings, result, &cause);
    if (error == -EBADMSG || error == -EINVAL)
        recent_file_set_aside(folder, cause.message);
    if (error == -EBADMSG || error == -EINVAL || error == -ENOENT)
        error = writer_create(path, SESSION_RECENT, settings, clock, result, &cause);
    if (error < 0)
        return FAIL(failure, error, "cannot record %s: %s", path, cause.message);
    settings->retention = retention;
    writer_set_retention(*result, &retention);
    return 0;
}
