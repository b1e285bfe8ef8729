/* From the command line's names, files and folders to a list of distinct files. */
#include "client/analysis/merge/merge.h"

#include "client/profctl/cli/messages.h"
#include "schema/session/session_file.h"

#include <dirent.h>
#include <sys/stat.h>

struct listing {
    struct gathering *gathering;
    struct hash_map seen; /* files and folders, by device and inode */
    size_t repeats;
};

static bool is_new(struct listing *listing, const struct stat *status)
{
    size_t count = listing->seen.count;
    return !hash_map_put(&listing->seen, MAP_KEY(status->st_dev, status->st_ino)) ||
           listing->seen.count > count;
}

/* One that cannot be read is listed too, to be named or skipped with the others. */
static int add_file(struct listing *listing, const char *path, const char *label)
{
    struct gathering *gathering = listing->gathering;
    struct stat status = {0};
    if (stat(path, &status) == 0 && !is_new(listing, &status)) {
        listing->repeats++;
        return 0;
    }
    size_t index = gathering->members.count;
    if (!ARRAY_RESERVE(gathering->members.items, gathering->member_capacity, index + 1) ||
        !ARRAY_RESERVE(gathering->sources, gathering->source_capacity, index + 1))
        return SAY_FAILURE("out of memory");
    gathering->members.items[index] = (struct member){.path = strdup(path)};
    gathering->sources[index] =
        (struct source){.label = strdup(label), .device = status.st_dev, .inode = status.st_ino};
    gathering->members.count++;
    return gathering->members.items[index].path && gathering->sources[index].label
               ? 0
               : SAY_FAILURE("out of memory");
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* NOLINTNEXTLINE(misc-no-recursion): each folder is entered once, and a path's length is bounded */
static int add_folder(struct listing *listing, const char *folder)
{
    struct stat own;
    if (stat(folder, &own) == 0 && !is_new(listing, &own))
        return 0;
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    if (count < 0)
        return add_file(listing, folder, folder);
    int status = 0;
    for (int index = 0; index < count; index++) {
        const char *name = entries[index]->d_name;
        AUTO_BUFFER path = {0};
        buffer_printf(&path, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
        if (status == 0 && name[0] != '.' && is_folder(buffer_string(&path)))
            status = add_folder(listing, path.data);
        else if (status == 0 && name[0] != '.' && ends_with(name, SESSION_SUFFIX))
            status = add_file(listing, path.data, path.data);
        free(entries[index]);
    }
    free(entries);
    return status;
}

static int add_wanted(struct listing *listing, struct daemon_link *link,
                      const struct arguments *arguments, const char *wanted)
{
    AUTO_BUFFER path = {0};
    int status = 0;
    if (catalog_is_path(wanted))
        buffer_append_string(&path, wanted);
    else
        status = catalog_find_file(link, arguments, wanted, &path);
    if (status != 0 || !is_folder(buffer_string(&path)))
        return status != 0 ? status : add_file(listing, path.data, wanted);
    size_t found = listing->gathering->members.count + listing->repeats;
    struct stat own;
    bool is_repeated =
        stat(path.data, &own) == 0 && hash_map_get(&listing->seen, MAP_KEY(own.st_dev, own.st_ino));
    status = add_folder(listing, path.data);
    if (status == 0 && !is_repeated &&
        listing->gathering->members.count + listing->repeats == found)
        return SAY_FAILURE(
            "the folder %s holds no sessions, which are files that end in " SESSION_SUFFIX
            "; `profctl import` makes one from traces",
            wanted);
    return status;
}

int gathering_list(struct gathering *gathering, struct daemon_link *link,
                   const struct arguments *arguments, const struct words *wanted)
{
    struct listing listing = {gathering, HASH_MAP_OF(bool)};
    int status = 0;
    for (size_t index = 0; index < wanted->count && status == 0; index++)
        status = add_wanted(&listing, link, arguments, wanted->items[index]);
    hash_map_free(&listing.seen);
    if (status == 0 && listing.repeats > 0)
        say("%zu %s given more than once, and %s once", listing.repeats,
            plural((int64_t)listing.repeats, "file is", "files are"),
            plural((int64_t)listing.repeats, "counts", "count"));
    return status;
}
