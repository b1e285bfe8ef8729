/* The conflicts that only the disk shows: a library that was replaced, or that shadows another. */
#include "client/analysis/doctor/libraries/library_scan.h"

#include "common/procfs.h"
#include "schema/session/members.h"

#include <limits.h>
#include <unistd.h>

/* ---- Whether this disk is the one that the process saw ---- */

static bool is_of_this_boot(struct reader *reader, int64_t process_id)
{
    struct members *members = reader->members;
    const struct member *member = members ? members_find(members, process_id) : NULL;
    struct reader *own =
        member ? members->open(members, (size_t)(member - members->items)) : reader;
    char recorded[BOOT_ID_SIZE] = "";
    char current[BOOT_ID_SIZE];
    if (own)
        sql_meta_text(&own->sql, "boot_id", recorded, sizeof recorded);
    procfs_boot_id(current);
    return current[0] && strcmp(recorded, current) == 0;
}

static bool is_this_host(const char *host)
{
    char own[HOST_NAME_MAX + 1] = "";
    return gethostname(own, sizeof own - 1) == 0 && strcmp(own, host) == 0;
}

static bool add_bundled(struct library_scan *scan, struct library *user, const char *folder,
                        const char *name)
{
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s/%s", folder, name);
    if (access(buffer_string(&path), F_OK) < 0 ||
        !ARRAY_RESERVE(user->bundled, user->bundled_capacity, user->bundled_count + 1))
        return false;
    struct bundled *bundled = &user->bundled[user->bundled_count++];
    *bundled = (struct bundled){library_scan_name(scan, text_of(name)), realpath(path.data, NULL)};
    return true;
}

static void read_from_disk(struct library_scan *scan, struct library *library)
{
    struct library_file *file = &library->file;
    library->was_looked_for = true;
    library_file_read(file, library->path);
    library->is_on_disk =
        file->is_read && strcmp(buffer_string(&file->build_id), library->build_id) == 0;
    library->soname = library_scan_name(scan, file->soname.size > 0 && library->is_on_disk
                                                  ? buffer_text(&file->soname)
                                                  : text_of(file_name_of(library->path)));
    if (!library->is_on_disk)
        return;
    FOR_EACH_STRING (name, &file->needs) {
        FOR_EACH_STRING (folder, &file->folders) {
            if (add_bundled(scan, library, folder, name))
                break;
        }
    }
}

/* A container may have its host's name, and other files at the same paths. */
static bool has_seen_this_disk(struct library_scan *scan)
{
    size_t found = 0;
    for (size_t index = 0; index < scan->loaded_count; index++) {
        struct library *library = scan->loaded[index].library;
        if (!library->was_looked_for)
            read_from_disk(scan, library);
        if (!library->is_on_disk && starts_with(file_name_of(library->path), "ld-"))
            return false;
        found += library->is_on_disk;
    }
    return found * 2 > scan->loaded_count;
}

/* ---- The conflicts ---- */

static struct text folder_of(const char *path)
{
    return (struct text){path, (size_t)(file_name_of(path) - path)};
}

static bool is_profds_own(const char *path)
{
    return starts_with(file_name_of(path), "libprofd") || strstr(path, "/profd/_native.") ||
           ends_with(path, "/profd/profd.so");
}

/* A file that is gone is no finding: compilers that run in a job remove what they have built. */
static void check_replaced(struct library_scan *scan, const struct loaded_library *loaded,
                           struct time_range life)
{
    struct library *library = loaded->library;
    if (!library->file.is_read || library->is_on_disk || !library->build_id[0] ||
        !strstr(file_name_of(library->path), ".so"))
        return;
    int64_t placed_ts = reader_ts_at_wall_time(scan->doctor->reader, library->file.placed_at);
    /* One that was there before the process began is a file that the process did not see. */
    if (placed_ts < life.from - SECOND)
        return;
    bool is_afterwards = placed_ts > life.to;
    /* A later upgrade of profd says nothing of the job. */
    if (is_afterwards && is_profds_own(library->path))
        return;
    library_scan_note(scan, (struct library_problem){
                                is_afterwards ? "replaced_afterwards" : "replaced",
                                is_afterwards ? text_of("") : folder_of(library->path), loaded,
                                library->path, buffer_string(&library->file.build_id)});
}

/* NULL if the process has the bundled file itself, or none of its name. */
static const struct loaded_library *substitute_for(const struct library_scan *scan,
                                                   const struct bundled *bundled)
{
    const struct loaded_library *found = NULL;
    for (size_t index = 0; bundled->path && index < scan->loaded_count; index++) {
        const struct loaded_library *loaded = &scan->loaded[index];
        if (loaded->library->soname != bundled->soname)
            continue;
        if (strcmp(loaded->library->path, bundled->path) == 0)
            return NULL;
        found = loaded;
    }
    return found;
}

static void check_shadowed(struct library_scan *scan, const struct library *user,
                           struct bundled *bundled)
{
    const struct loaded_library *loaded = substitute_for(scan, bundled);
    if (!loaded || !loaded->library->is_on_disk)
        return;
    if (bundled->file.size == 0)
        library_file_read(&bundled->file, bundled->path);
    bool was_there =
        bundled->file.written_at <= reader_wall_time_at(scan->doctor->reader, loaded->ts);
    if (bundled->file.is_read && was_there && bundled->file.machine == user->file.machine &&
        library_files_differ(&bundled->file, &loaded->library->file))
        library_scan_note(
            scan, (struct library_problem){"shadowed", folder_of(loaded->library->path), loaded,
                                           bundled->path, buffer_string(&bundled->file.build_id),
                                           user->path});
}

void library_scan_disk(struct library_scan *scan, const char *host, struct time_range life)
{
    if (!is_this_host(host) || !is_of_this_boot(scan->doctor->reader, scan->process_id) ||
        !has_seen_this_disk(scan))
        return;
    for (size_t index = 0; index < scan->loaded_count; index++) {
        struct library *library = scan->loaded[index].library;
        check_replaced(scan, &scan->loaded[index], life);
        for (size_t at = 0; at < library->bundled_count; at++)
            check_shadowed(scan, library, &library->bundled[at]);
    }
}
