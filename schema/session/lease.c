#include "schema/session/lease.h"

#include "common/clock.h"
#include "schema/session/session_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#define READER_PATIENCE (2 * SECOND)

/* A folder without a lock file has no daemon, and so nobody to be told. */
static int try_to_lock(struct lease *lease, const char *session_path, short type)
{
    AUTO_FREE char *real_path = realpath(session_path, NULL);
    struct stat status;
    if (!real_path || stat(real_path, &status) < 0)
        return -errno;
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s" SESSION_FOLDER_LOCK, dirname(real_path));
    int file =
        open(buffer_string(&path), (type == F_RDLCK ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return errno == ENOENT && !path.failed ? 0 : -errno;
    struct flock lock = {
        .l_type = type, .l_start = (off_t)(status.st_ino % (INT64_MAX - 1)), .l_len = 1};
    if (fcntl(file, F_OFD_SETLK, &lock) < 0) {
        int result = errno == EAGAIN || errno == EACCES ? -EBUSY : 0;
        close(file);
        return result;
    }
    lease->file_plus_one = file + 1;
    return 0;
}

void lease_take_for_reading(struct lease *lease, const char *session_path)
{
    int64_t deadline = monotonic_now() + READER_PATIENCE;
    while (try_to_lock(lease, session_path, F_RDLCK) == -EBUSY && monotonic_now() < deadline)
        sleep_for(MILLISECOND);
}

int lease_try_for_compaction(struct lease *lease, const char *session_path)
{
    return try_to_lock(lease, session_path, F_WRLCK) < 0 ? -EBUSY : 0;
}

void lease_release(struct lease *lease)
{
    if (lease->file_plus_one > 0)
        close(lease->file_plus_one - 1);
    lease->file_plus_one = 0;
}
