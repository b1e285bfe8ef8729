/* From the paths that the user gives to a session's file. */
#include "client/formats/import/state.h"

#include "client/formats/files/output.h"
#include "schema/session/nameless_database.h"
#include "schema/session/session_file.h"

#include <dirent.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each table takes a page at least, which in a small session is most of the file. */
#define SMALL_INPUT_BYTES (16 * MIB)

enum {
    SMALL_PAGE_SIZE = 1024,
    DEEPEST_FOLDER = 16,
};

struct source {
    char *path;
    bool is_from_folder;
    dev_t device;
    ino_t inode;
};

struct sources {
    struct notices *notices;
    struct source *items;
    size_t count;
    size_t capacity;
    uint64_t bytes; /* a pipe counts as very large */
};

static int add_path(struct sources *sources, const char *path, int depth);

static int add_file(struct sources *sources, const char *path, const struct stat *status, int depth)
{
    for (size_t index = 0; index < sources->count; index++) {
        const struct source *earlier = &sources->items[index];
        if (earlier->inode != status->st_ino || earlier->device != status->st_dev)
            continue;
        NOTICE(sources->notices, "left out %s: it is the same file as %s", path, earlier->path);
        return 0;
    }
    struct source source = {strdup(path), depth > 0, status->st_dev, status->st_ino};
    if (!source.path || !ARRAY_PUSH(sources->items, sources->capacity, sources->count, source)) {
        free(source.path);
        return FAIL_WITH_NOTICE(sources->notices, -ENOMEM, "out of memory");
    }
    sources->bytes += S_ISREG(status->st_mode) ? (uint64_t)status->st_size : UINT32_MAX;
    return 0;
}

/* In the order of their numbers, as that of a series of dumps. */
static int add_folder(struct sources *sources, const char *folder, int depth)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    int error =
        count < 0 ? FAIL_WITH_NOTICE(sources->notices, -EIO, "cannot read %s: %m", folder) : 0;
    for (int index = 0; index < count; index++) {
        AUTO_BUFFER path = {0};
        buffer_printf(&path, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/",
                      entries[index]->d_name);
        if (error == 0 && entries[index]->d_name[0] != '.')
            error = add_path(sources, buffer_string(&path), depth + 1);
        free(entries[index]);
    }
    free(entries);
    return error;
}

/* In a folder, only a file that is named like a trace is read, and no link to a folder is followed.
 */
static int add_path(struct sources *sources, const char *path, int depth)
{
    struct stat status;
    bool is_link = depth > 0 && lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
    const char *name = depth > 0 ? strrchr(path, '/') : path;
    bool is_wanted = depth == 0 || strcasestr(name, ".json") || strcasestr(name, ".trace");
    if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(path, &status)) < 0)
        return is_wanted ? FAIL_WITH_NOTICE(sources->notices, -EIO, "cannot read %s: %m", path) : 0;
    if (S_ISDIR(status.st_mode) && !is_link && depth < DEEPEST_FOLDER)
        return add_folder(sources, path, depth);
    if (is_wanted && (depth == 0 || S_ISREG(status.st_mode)))
        return add_file(sources, path, &status, depth);
    NOTICE(sources->notices,
           "left out %s: in a folder, a trace is a file with .json or .trace in its name", path);
    return 0;
}

static void sources_free(struct sources *sources)
{
    for (size_t index = 0; index < sources->count; index++)
        free(sources->items[index].path);
    free(sources->items);
}

static int import_all(struct import *import, const struct sources *sources, struct sql *sql)
{
    size_t imported = 0;
    for (size_t index = 0; index < sources->count && !sql->error; index++) {
        const struct source *source = &sources->items[index];
        const char *shown = strcmp(source->path, "-") == 0 ? "standard input" : source->path;
        struct import_problems problems = {0};
        struct failure failure;
        int result = import_file(import, source->path, &problems, &failure);
        if (result == -EINVAL && source->is_from_folder)
            NOTICE(sources->notices, "left out %s: %s", shown, failure.message);
        else if (result < 0 && !sql->error)
            return FAIL_WITH_NOTICE(sources->notices, -EIO, "cannot import %s: %s", shown,
                                    failure.message);
        else if (!sql->error)
            import_problems_report(&problems, shown, sources->notices);
        imported += result == 0;
    }
    return imported > 0 || sql->error
               ? 0
               : FAIL_WITH_NOTICE(sources->notices, -EIO, "there is no trace to import");
}

static int write_session(struct output *output, const struct sources *sources,
                         struct import_totals *totals)
{
    CLEANUP(sql_close) struct sql sql;
    sql_init(&sql, NULL);
    nameless_database_connect(&sql, output->file);
    if (sources->bytes < SMALL_INPUT_BYTES)
        sql_set_pragma(&sql, "page_size", SMALL_PAGE_SIZE);
    AUTO_FREE char *target = strdup(output->target);
    if (!target)
        return FAIL_WITH_NOTICE(sources->notices, -ENOMEM, "out of memory");
    CLEANUP(import_free) struct import import;
    import_begin(&import, &sql, dirname(target), sources->notices);
    if (import_all(&import, sources, &sql) != 0)
        return -EIO;
    AUTO_BUFFER name = {0};
    *totals = import_finish(&import, session_name_of_file(&name, output->target, "imported"));
    if (!sql.error && fsync(output->file) < 0)
        sql_fail(&sql, -errno, "%m");
    if (sql.error)
        return FAIL_WITH_NOTICE(sources->notices, -EIO, "cannot write %s: %s; it is as it was",
                                output->shown_path, sql.failure.message);
    if (output_publish(output, sources->notices) != 0)
        return -EIO;
    totals->size = output->file_size;
    return 0;
}

int import_files(char *const *inputs, const char *path, struct import_totals *totals,
                 struct notices *notices)
{
    CLEANUP(sources_free) struct sources sources = {notices};
    AUTO_OUTPUT output = {0};
    int error = 0;
    for (; error == 0 && *inputs; inputs++)
        error = add_path(&sources, *inputs, 0);
    if (error == 0)
        error = output_create(&output, path, true, notices);
    return error < 0 ? error : write_session(&output, &sources, totals);
}
