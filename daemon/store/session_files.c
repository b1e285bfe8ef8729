#include "daemon/store/session_files.h"

#include "daemon/base/log.h"
#include "schema/session/session_file.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define DAMAGED_SUFFIX ".damaged"

void damaged_file_set_aside(const char *folder, const char *name, const char *why)
{
    static const char *const suffixes[] = {"", "-wal"};
    AUTO_BUFFER buffer = {0};
    const char *path = session_path(&buffer, folder, name);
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

void recent_file_create_earlier(const char *folder, struct session_clock clock,
                                struct session_settings settings, int64_t age)
{
    AUTO_BUFFER storage = {0};
    const char *path = session_path(&storage, folder, SESSION_RECENT);
    settings.start = clock.now -= age;
    struct writer *writer = NULL;
    struct failure ignored;
    writer_create(path, SESSION_RECENT, &settings, &clock, &writer, &ignored);
    writer_free(writer);
}

int recent_file_open(const char *folder, const struct session_clock *clock,
                     struct session_settings *settings, struct writer **result,
                     struct failure *failure)
{
    AUTO_BUFFER buffer = {0};
    const char *path = session_path(&buffer, folder, SESSION_RECENT);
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
