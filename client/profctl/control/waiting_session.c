#include "client/profctl/control/waiting_session.h"

#include "common/procfs.h"
#include "schema/session/session_file.h"
#include "schema/writer/ends.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

static int stop_file(const char *path, const Profd__ChildEnd *child, struct failure *failure)
{
    char boot_id[BOOT_ID_SIZE];
    procfs_boot_id(boot_id);
    int64_t now = monotonic_now() - procfs_monotonic_offset();
    struct session_clock clock = {boot_id, now, clock_read(CLOCK_REALTIME) - now};
    struct session_settings settings;
    struct writer *writer = NULL;
    int result = writer_resume(path, &clock, false, &settings, &writer, failure);
    if (result == -EALREADY)
        return FAIL(failure, result, "it is not recording");
    if (result < 0)
        return result;
    writer_close_missing(writer, now);
    if (child && child->pid > 0) {
        writer_note_late_end(writer, child->pid, (int)child->wait_status);
        writer_note_command_end(writer, (int)child->wait_status);
    }
    writer_stop_at(writer, now + 1);
    result = writer_finish(writer, failure);
    writer_free(writer);
    return result == -EAGAIN ? 0 : result;
}

int waiting_session_stop(const char *folder, const char *name, const Profd__ChildEnd *child,
                         struct failure *failure)
{
    AUTO_BUFFER lock_path = {0};
    AUTO_BUFFER path = {0};
    buffer_printf(&lock_path, "%s" SESSION_FOLDER_LOCK, folder);
    session_path(&path, folder, name);
    int lock = open(buffer_string(&lock_path), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (lock < 0)
        return FAIL(failure, -errno, "cannot write in %s: %m", folder);
    int result = flock(lock, LOCK_EX | LOCK_NB) < 0
                     ? FAIL(failure, -EBUSY, "a daemon is using %s", folder)
                     : stop_file(buffer_string(&path), child, failure);
    close(lock);
    return result;
}
