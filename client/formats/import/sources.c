#include "client/formats/import/sources.h"

#include "client/profctl/cli/messages.h"
#include "common/buffer.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DEEPEST_FOLDER = 16
};

static int add_path(struct sources *sources, const char *path, int depth);

static int add_file(struct sources *sources, const char *path, const struct stat *status, int depth)
{
    for (size_t index = 0; index < sources->count; index++) {
        const struct source *earlier = &sources->items[index];
        if (earlier->inode != status->st_ino || earlier->device != status->st_dev)
            continue;
        say("left out %s: it is the same file as %s", path, earlier->path);
        return 0;
    }
    char *copy =
        ARRAY_RESERVE(sources->items, sources->capacity, sources->count + 1) ? strdup(path) : NULL;
    if (!copy)
        return SAY_FAILURE("out of memory");
    sources->items[sources->count++] =
        (struct source){copy, depth > 0, status->st_dev, status->st_ino};
    sources->bytes += S_ISREG(status->st_mode) ? (uint64_t)status->st_size : UINT32_MAX;
    return 0;
}

/* In the order of their numbers, as that of a series of dumps. */
static int add_folder(struct sources *sources, const char *folder, int depth)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    int status = count < 0 ? SAY_FAILURE("cannot read %s: %m", folder) : 0;
    for (int index = 0; index < count; index++) {
        AUTO_BUFFER path = {0};
        buffer_printf(&path, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/",
                      entries[index]->d_name);
        if (status == 0 && entries[index]->d_name[0] != '.')
            status = add_path(sources, buffer_string(&path), depth + 1);
        free(entries[index]);
    }
    free(entries);
    return status;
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
        return is_wanted ? SAY_FAILURE("cannot read %s: %m", path) : 0;
    if (S_ISDIR(status.st_mode) && !is_link && depth < DEEPEST_FOLDER)
        return add_folder(sources, path, depth);
    if (is_wanted && (depth == 0 || S_ISREG(status.st_mode)))
        return add_file(sources, path, &status, depth);
    say("left out %s: in a folder, a trace is a file with .json or .trace in its name", path);
    return 0;
}

int sources_list(struct sources *sources, char *const *operands)
{
    int status = 0;
    for (; status == 0 && *operands; operands++)
        status = add_path(sources, *operands, 0);
    return status;
}

void sources_free(struct sources *sources)
{
    for (size_t index = 0; index < sources->count; index++)
        free(sources->items[index].path);
    free(sources->items);
}
