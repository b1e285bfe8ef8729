#include "client/formats/files/output.h"

#include "schema/session/session_file.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

enum {
    FILE_MODE = 0660, /* a trace holds command lines and arguments, which are not for all */
    GZIP_LEVEL = 2,
    GZIP_WINDOW_BITS = 15 + 16,
    GZIP_MEMORY_LEVEL = 8,
};

/* The page cache takes a write in one piece of memory. The kernel finds pieces up to this size
 * among what was lately in use. For larger ones it breaks up big free blocks, which a virtual
 * machine may have given back to its host, and those take several times as long to fill. */
#define FILE_PIECE_SIZE (32 * KIB)

static char name_to_remove[PATH_MAX];

static void remove_and_die(int number)
{
    unlink(name_to_remove);
    signal(number, SIG_DFL);
    raise(number);
}

static void choose_temporary_name(struct output *output)
{
    const char *slash = strrchr(output->target, '/');
    buffer_printf(&output->temporary, "%.*s.profctl-%d-%lx.partial",
                  slash ? (int)(slash + 1 - output->target) : 0, output->target, getpid(),
                  (unsigned long)time(NULL));
    snprintf(name_to_remove, sizeof name_to_remove, "%s", buffer_string(&output->temporary));
    static const int deadly[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    for (size_t index = 0; index < COUNT_OF(deadly); index++) {
        if (signal(deadly[index], remove_and_die) == SIG_IGN)
            signal(deadly[index], SIG_IGN);
    }
}

/* A file without a name vanishes even after SIGKILL, but not every file system has them. */
static int open_temporary(struct output *output)
{
    AUTO_FREE char *copy = strdup(output->target);
    if (copy && access("/proc/self/fd", X_OK) == 0) {
        int file = open(dirname(copy), O_TMPFILE | O_RDWR | O_CLOEXEC, FILE_MODE);
        if (file >= 0)
            return file;
    }
    choose_temporary_name(output);
    int file =
        open(buffer_string(&output->temporary), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, FILE_MODE);
    if (file < 0)
        buffer_clear(&output->temporary);
    return file;
}

static int refuse_a_session(const char *path, struct notices *notices)
{
    struct failure ignored;
    int identity = session_file_identify(path, &ignored);
    if (identity == SESSION_APPLICATION_ID || identity == -ENOTSUP)
        return FAIL_WITH_NOTICE(notices, -EIO,
                                "%s is a session, and would be lost; choose another file", path);
    return 0;
}

static int open_regular(struct output *output, const char *path, const struct stat *existing,
                        struct notices *notices)
{
    if (existing && refuse_a_session(path, notices) != 0)
        return -EIO;
    if (ends_with(path, SESSION_SUFFIX "-wal") || ends_with(path, SESSION_SUFFIX "-shm"))
        return FAIL_WITH_NOTICE(
            notices, -EIO, "%s is named like part of a live session; choose another file", path);
    /* Through a link, it is the file behind it that is replaced. */
    output->target = existing ? realpath(path, NULL) : strdup(path);
    output->file = output->target ? open_temporary(output) : -1;
    if (output->file >= 0 && existing)
        fchmod(output->file, existing->st_mode & 0777);
    return 0;
}

bool file_is_gzipped(const char *path)
{
    size_t size = strlen(path);
    return size >= strlen(GZIP_ENDING) &&
           strcasecmp(path + size - strlen(GZIP_ENDING), GZIP_ENDING) == 0;
}

int output_compress(struct output *output, struct notices *notices)
{
    if (output->gzip)
        return 0;
    output->gzip = calloc(1, sizeof *output->gzip);
    if (output->gzip && deflateInit2(output->gzip, GZIP_LEVEL, Z_DEFLATED, GZIP_WINDOW_BITS,
                                     GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK)
        return 0;
    return FAIL_WITH_NOTICE(notices, -ENOMEM, "out of memory");
}

int output_create(struct output *output, const char *path, bool is_database,
                  struct notices *notices)
{
    bool is_standard = strcmp(path, "-") == 0;
    *output = (struct output){.shown_path = is_standard ? "standard output" : path};
    signal(SIGXFSZ, SIG_IGN);
    struct stat existing;
    bool exists = !is_standard && stat(path, &existing) == 0;
    if ((exists && S_ISDIR(existing.st_mode)) || ends_with(path, "/"))
        return FAIL_WITH_NOTICE(notices, -EIO,
                                "%s is a folder; name a file, such as %s%strace.json", path, path,
                                ends_with(path, "/") ? "" : "/");
    if (is_standard || (exists && !S_ISREG(existing.st_mode))) {
        if (is_database)
            return FAIL_WITH_NOTICE(
                notices, -EINVAL, "an SQLite export needs a regular file; name one such as out.db");
        output->file = is_standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                   : open(path, O_WRONLY | O_CLOEXEC);
    } else if (open_regular(output, path, exists ? &existing : NULL, notices) != 0) {
        return -EIO;
    }
    if (output->file < 0)
        return FAIL_WITH_NOTICE(
            notices, -EIO, "cannot write %s: %m; choose a folder that exists and is yours", path);
    output->is_open = true;
    return file_is_gzipped(path) ? output_compress(output, notices) : 0;
}

/* These give an errno. */
static int write_all(struct output *output, struct text bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(output->file, bytes.data + done, bytes.size - done);
        /* Whoever made the pipe may have left it non-blocking. */
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){output->file, POLLOUT}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return errno;
        done += (size_t)MAX(written, 0);
        output->file_size += MAX(written, 0);
    }
    return 0;
}

static int write_compressed(struct output *output, struct text bytes, int flush)
{
    char compressed[64 * KIB];
    z_stream *gzip = output->gzip;
    gzip->next_in = (Bytef *)bytes.data;
    gzip->avail_in = (uInt)bytes.size;
    int error = 0;
    do {
        gzip->next_out = (Bytef *)compressed;
        gzip->avail_out = sizeof compressed;
        deflate(gzip, flush);
        error = write_all(output, (struct text){compressed, sizeof compressed - gzip->avail_out});
    } while (gzip->avail_out == 0 && error == 0);
    return error;
}

static bool is_on_ext4(int file)
{
    struct statfs system;
    return fstatfs(file, &system) == 0 && system.f_type == EXT4_SUPER_MAGIC;
}

/* Reserving the room first spares ext4 booking it page by page, which is a third of a write's cost.
 * Only this much is reserved, so that none is left over, and the writes report any failure. Other
 * file systems could lose by it: round trips to their server, or their compression. */
static int write_to_ext4(struct output *output, struct text blocks)
{
    off_t place = lseek(output->file, 0, SEEK_CUR);
    if (place >= 0)
        fallocate(output->file, FALLOC_FL_KEEP_SIZE, place, (off_t)blocks.size);
    int error = 0;
    for (size_t done = 0; done < blocks.size && error == 0; done += FILE_PIECE_SIZE)
        error = write_all(output, (struct text){blocks.data + done, FILE_PIECE_SIZE});
    return error;
}

static int write_blocks(void *context, struct text blocks)
{
    struct output *output = context;
    if (output->gzip)
        return write_compressed(output, blocks, Z_NO_FLUSH);
    return output->is_on_ext4 ? write_to_ext4(output, blocks) : write_all(output, blocks);
}

static void take_pending(struct output *output, size_t size)
{
    if (output->pending.failed && output->error == 0)
        output->error = ENOMEM;
    output->plain_size += (int64_t)size;
}

void output_write_blocks(struct output *output)
{
    size_t size = output->pending.size / OUTPUT_BLOCK_SIZE * OUTPUT_BLOCK_SIZE;
    take_pending(output, size);
    if (!output->thread.is_running) {
        output->thread = (struct output_thread){write_blocks, output};
        output->is_on_ext4 = is_on_ext4(output->file);
    }
    if (output->error == 0)
        output->error = output_thread_write(&output->thread, &output->pending, size);
    else
        output->pending.size = 0;
}

static int name_the_file(struct output *output)
{
    if (!output->target || output->temporary.size > 0)
        return 0;
    char descriptor[64];
    snprintf(descriptor, sizeof descriptor, "/proc/self/fd/%d", output->file);
    choose_temporary_name(output);
    return linkat(AT_FDCWD, descriptor, AT_FDCWD, buffer_string(&output->temporary),
                  AT_SYMLINK_FOLLOW);
}

/* A session may have taken the name while this file was being written. */
static int move_into_place(struct output *output, struct notices *notices)
{
    const char *temporary = buffer_string(&output->temporary);
    if (renameat2(AT_FDCWD, temporary, AT_FDCWD, output->target, RENAME_NOREPLACE) == 0)
        return 0;
    if (refuse_a_session(output->target, notices) != 0)
        return -EIO;
    if (rename(temporary, output->target) < 0)
        output->error = errno;
    return 0;
}

void output_finish(struct output *output)
{
    if (output->is_finished)
        return;
    output->is_finished = true;
    take_pending(output, output->pending.size);
    int error = output_thread_finish(&output->thread);
    struct text rest = buffer_text(&output->pending);
    output->error = output->error ? output->error : error;
    if (output->error == 0)
        output->error =
            output->gzip ? write_compressed(output, rest, Z_FINISH) : write_all(output, rest);
    struct stat status;
    if (output->target && fstat(output->file, &status) == 0)
        output->file_size = status.st_size;
}

int output_publish(struct output *output, struct notices *notices)
{
    output_finish(output);
    if (output->error == 0 && name_the_file(output) < 0)
        output->error = errno;
    /* A network file system may report a full disk only now. */
    output->is_open = false;
    if (close(output->file) < 0 && output->error == 0)
        output->error = errno;
    if (output->error == 0 && output->target && move_into_place(output, notices) != 0)
        return -EIO;
    if (output->error != 0)
        return FAIL_WITH_NOTICE(
            notices, -EIO, "cannot write %s: %s%s", output->shown_path, strerror(output->error),
            output->target ? "; it is as it was. Try elsewhere, or a shorter window" : "");
    buffer_clear(&output->temporary);
    return 0;
}

void output_discard(struct output *output)
{
    output_thread_finish(&output->thread);
    if (output->is_open)
        close(output->file);
    if (output->temporary.size > 0)
        unlink(buffer_string(&output->temporary));
    if (output->gzip)
        deflateEnd(output->gzip);
    free(output->gzip);
    free(output->target);
    buffer_free(&output->temporary);
    buffer_free(&output->pending);
    *output = (struct output){0};
}
