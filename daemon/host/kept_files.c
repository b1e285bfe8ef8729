#include "daemon/host/kept_files.h"

#include "common/string_table.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MOST_CONTENTS MIB
#define READ_SIZE (4 * KIB)

enum {
    MOST_FILES = 4096,
    ROUNDS_BEFORE_KEEPING = 3,
};

struct kept_file {
    int descriptor;
    unsigned age;   /* in full rounds */
    uint64_t round; /* in which it was last looked at, with the results below */
    size_t limit;
    size_t offset; /* in the round's contents */
    size_t size;
    bool exists;
};

static struct {
    struct string_table paths;
    struct kept_file *files; /* in the order of the paths */
    size_t capacity;
    struct buffer contents;
    uint64_t round;
    bool is_in_round;
    size_t open_count;
    size_t most_open;
} kept;

/* ---- Reading ---- */

/* NULL if it cannot be kept. */
static struct kept_file *file_at(const char *path)
{
    if (!kept.is_in_round)
        return NULL;
    size_t count = kept.paths.count;
    bool has_room = count < MOST_FILES && ARRAY_RESERVE(kept.files, kept.capacity, count + 1);
    int index = has_room ? string_table_intern(&kept.paths, text_of(path))
                         : string_table_find(&kept.paths, text_of(path));
    if (index == (int)count)
        kept.files[index] = (struct kept_file){.descriptor = -1};
    return index >= 0 ? &kept.files[index] : NULL;
}

static void close_file(struct kept_file *file)
{
    if (file->descriptor < 0)
        return;
    close(file->descriptor);
    file->descriptor = -1;
    kept.open_count--;
}

static bool read_from_start(int descriptor, struct buffer *contents, size_t limit)
{
    ssize_t size = 1;
    for (buffer_clear(contents); size > 0 && contents->size < limit;) {
        size_t wanted = MIN(limit - contents->size, READ_SIZE);
        size = buffer_reserve(contents, wanted) ? pread(descriptor, contents->data + contents->size,
                                                        wanted, (off_t)contents->size)
                                                : -1;
        contents->size = size < 0 ? 0 : contents->size + (size_t)size;
    }
    return size >= 0;
}

/* Any other file may be replaced, and its descriptor would go on showing the old one. */
static bool is_the_kernels(int descriptor)
{
    struct statfs system;
    return fstatfs(descriptor, &system) == 0 &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == CGROUP_SUPER_MAGIC ||
            system.f_type == CGROUP2_SUPER_MAGIC);
}

/* A descriptor fails once its process or cgroup is gone, and the path may be another's by then. */
static void read_afresh(struct kept_file *file, const char *path, struct buffer *contents,
                        size_t limit)
{
    if (file->descriptor >= 0 && read_from_start(file->descriptor, contents, limit))
        return;
    close_file(file);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    if (read_from_start(descriptor, contents, limit) && file->age >= ROUNDS_BEFORE_KEEPING &&
        kept.open_count < kept.most_open && is_the_kernels(descriptor)) {
        file->descriptor = descriptor;
        kept.open_count++;
    } else {
        close(descriptor);
    }
}

static void remember(struct kept_file *file, struct text contents, size_t limit)
{
    file->round = kept.round;
    file->offset = kept.contents.size;
    file->size = contents.size;
    if (kept.contents.size < MOST_CONTENTS)
        buffer_append(&kept.contents, contents.data, contents.size);
    file->limit = kept.contents.size == file->offset + file->size ? limit : 0;
}

char *kept_file_read(struct buffer *contents, size_t limit, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    struct kept_file *file = file_at(path);
    if (!file)
        return procfs_read(contents, limit, "%s", path);
    buffer_clear(contents);
    if (file->round == kept.round && file->limit >= limit) {
        buffer_append(contents, buffer_text(&kept.contents).data + file->offset,
                      MIN(file->size, limit));
    } else {
        read_afresh(file, path, contents, limit);
        remember(file, buffer_text(contents), limit);
    }
    return (char *)buffer_string(contents);
}

int kept_process_status(pid_t pid, struct process_status *status)
{
    AUTO_BUFFER contents = {0};
    return procfs_parse_status(kept_file_read(&contents, 4 * KIB, "/proc/%d/stat", pid), status);
}

bool kept_folder_exists(const char *path)
{
    struct kept_file *file = file_at(path);
    if (file && file->round == kept.round)
        return file->exists;
    bool exists = access(path, F_OK) == 0;
    if (file) {
        file->round = kept.round;
        file->exists = exists;
    }
    return exists;
}

/* ---- Rounds ---- */

/* Clients may take all but a few hundred descriptors, unless there are very many. */
static size_t most_open(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur >= 32768 ? 1024 : MIN(limit.rlim_cur / 32, 64);
}

void kept_files_begin_round(void)
{
    kept.round++;
    kept.is_in_round = true;
    kept.most_open = kept.most_open ? kept.most_open : most_open();
    buffer_clear(&kept.contents);
}

static void forget_unused(void)
{
    struct string_table paths = {0};
    for (size_t index = 0; index < kept.paths.count; index++) {
        struct kept_file *file = &kept.files[index];
        int place = file->round == kept.round
                        ? string_table_intern(&paths, string_table_get(&kept.paths, index))
                        : -1;
        if (place >= 0)
            kept.files[place] = *file;
        else
            close_file(file);
    }
    string_table_free(&kept.paths);
    kept.paths = paths;
}

void kept_files_end_round(bool was_full)
{
    kept.is_in_round = false;
    bool has_unused = false;
    for (size_t index = 0; was_full && index < kept.paths.count; index++) {
        kept.files[index].age++;
        has_unused |= kept.files[index].round != kept.round;
    }
    if (has_unused)
        forget_unused();
}

void kept_files_close_all(void)
{
    for (size_t index = 0; index < kept.paths.count; index++)
        close_file(&kept.files[index]);
    string_table_free(&kept.paths);
    free(kept.files);
    buffer_free(&kept.contents);
    memset(&kept, 0, sizeof kept);
}
