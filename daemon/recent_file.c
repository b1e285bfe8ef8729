#include "daemon/recent_file.h"

#include "daemon/damaged_file.h"
#include "schema/session/session_file.h"

#include <errno.h>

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
        damaged_file_set_aside(folder, SESSION_RECENT, cause.message);
    if (error == -EBADMSG || error == -EINVAL || error == -ENOENT)
        error = writer_create(path, SESSION_RECENT, settings, clock, result, &cause);
    if (error < 0)
        return FAIL(failure, error, "cannot record %s: %s", path, cause.message);
    settings->retention = retention;
    writer_set_retention(*result, &retention);
    return 0;
}
