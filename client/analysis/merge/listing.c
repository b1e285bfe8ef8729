/* From files and folders to a list of distinct files. */
#include "client/analysis/merge/merge_parts.h"

#include "schema/session/session_file.h"

#include <dirent.h>
#include <sys/stat.h>

static bool is_new(struct merge *merge, const struct stat *status)
{
    size_t count = merge->listed.count;
    return !hash_map_put(&merge->listed, MAP_KEY(status->st_dev, status->st_ino)) ||
           merge->listed.count > count;
}

/* One that cannot be read is listed too, to be named or skipped with the others. */
static int add_file(struct merge *merge, const char *path, const char *label)
{
    struct stat status = {0};
    if (stat(path, &status) == 0 && !is_new(merge, &status)) {
        merge->repeats++;
        return 0;
    }
    size_t index = merge->members.count;
    if (!ARRAY_RESERVE(merge->members.items, merge->member_capacity, index + 1) ||
        !ARRAY_RESERVE(merge->sources, merge->source_capacity, index + 1))
        return merge_lacks_memory(merge);
    merge->members.items[index] = (struct member){.path = strdup(path)};
    merge->sources[index] =
        (struct source){.label = strdup(label), .device = status.st_dev, .inode = status.st_ino};
    merge->members.count++;
    return merge->members.items[index].path && merge->sources[index].label
               ? 0
               : merge_lacks_memory(merge);
}

/* NOLINTNEXTLINE(misc-no-recursion): each folder is entered once, and a path's length is bounded */
static int add_folder(struct merge *merge, const char *folder)
{
    struct stat own;
    if (stat(folder, &own) == 0 && !is_new(merge, &own))
        return 0;
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    if (count < 0)
        return add_file(merge, folder, folder);
    int result = 0;
    for (int index = 0; index < count; index++) {
        const char *name = entries[index]->d_name;
        AUTO_BUFFER path = {0};
        buffer_printf(&path, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
        bool is_wanted = result == 0 && name[0] != '.';
        if (is_wanted && stat(buffer_string(&path), &own) == 0 && S_ISDIR(own.st_mode))
            result = add_folder(merge, path.data);
        else if (is_wanted && ends_with(name, SESSION_SUFFIX))
            result = add_file(merge, path.data, path.data);
        free(entries[index]);
    }
    free(entries);
    return result;
}

int merge_add(struct merge *merge, const char *path, const char *label)
{
    struct stat own;
    if (stat(path, &own) < 0 || !S_ISDIR(own.st_mode))
        return add_file(merge, path, label);
    if (hash_map_get(&merge->listed, MAP_KEY(own.st_dev, own.st_ino)))
        return 0;
    size_t found = merge->members.count + merge->repeats;
    int result = add_folder(merge, path);
    if (result == 0 && merge->members.count + merge->repeats == found)
        return FAIL_WITH_NOTICE(
            merge->notices, -ENOENT,
            "the folder %s holds no sessions, which are files that end in " SESSION_SUFFIX
            "; `profctl import` makes one from traces",
            label);
    return result;
}

const char *merge_end_list(struct merge *merge)
{
    hash_map_free(&merge->listed);
    if (merge->repeats > 0)
        NOTICE(merge->notices, "%zu %s given more than once, and %s once", merge->repeats,
               plural((int64_t)merge->repeats, "file is", "files are"),
               plural((int64_t)merge->repeats, "counts", "count"));
    return merge->members.count == 1 ? merge->members.items[0].path : NULL;
}
