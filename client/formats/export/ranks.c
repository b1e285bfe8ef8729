/* `--per-rank`: a folder with a Chrome trace for each rank, as HolisticTraceAnalysis reads them. */
#include "client/formats/export/export.h"

#include "client/profctl/cli/messages.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/stat.h>

enum {
    FOLDER_MODE = 0770,
    NO_RANK = -1,
};

struct ranked {
    int64_t process_id;
    int64_t rank;
    int64_t world_size;
};

/* The selected processes that live in the window, in order of rank. */
struct roster {
    struct ranked *items;
    size_t count;
    size_t capacity;
    struct string_table jobs; /* of those that have a rank */
};

static void roster_free(struct roster *roster)
{
    free(roster->items);
    string_table_free(&roster->jobs);
}

static void find_roster(struct reader *reader, struct roster *roster)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS rows =
        SQL_QUERY(sql,
                  "SELECT process_id, iif(rank >= 0, rank, ?3), world_size, job"
                  " FROM main.processes WHERE start_ts < ?2"
                  " AND (end_ts IS NULL OR end_ts >= ?1) ORDER BY 2",
                  sql_int(reader->selection.from), sql_int(reader->selection.to), sql_int(NO_RANK));
    while (sql_next(sql, rows)) {
        struct ranked ranked = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1),
                                sqlite3_column_int64(rows, 2)};
        if (process_is_host(ranked.process_id) ||
            !selection_has_process(&reader->selection, ranked.process_id))
            continue;
        if (ranked.rank != NO_RANK)
            sql_check_memory(sql,
                             string_table_intern(&roster->jobs, sql_column_text(rows, 3)) >= 0);
        if (ARRAY_RESERVE(roster->items, roster->capacity, roster->count + 1))
            roster->items[roster->count++] = ranked;
        else
            sql_check_memory(sql, false);
    }
}

static int check_roster(const struct roster *roster)
{
    if (roster->count == 0)
        return SAY_FAILURE("no process lives in this window, so there is no rank; choose another");
    if (roster->jobs.count <= 1)
        return 0;
    say("the ranks here belong to %zu jobs; choose one, with --job or --pid:", roster->jobs.count);
    for (size_t index = 0; index < roster->jobs.count; index++) {
        struct text job = string_table_get(&roster->jobs, index);
        say_more("%s%.*s", job.size > 0 ? "--job " : "a job without an id", (int)job.size,
                 job.data);
    }
    return EXIT_FAILURE;
}

/* A job that is not distributed counts as rank 0. Returns the first process that has a rank. */
static size_t settle_unranked(struct roster *roster)
{
    size_t unranked = 0;
    while (unranked < roster->count && roster->items[unranked].rank == NO_RANK)
        unranked++;
    if (unranked == roster->count) {
        for (size_t index = 0; index < roster->count; index++)
            roster->items[index].rank = 0;
        return 0;
    }
    if (unranked > 0)
        say("left out %zu %s without a rank", unranked,
            plural((int64_t)unranked, "process", "processes"));
    return unranked;
}

struct folder {
    const char *path;
    struct string_table written; /* the names of its new files */
};

static void folder_free(struct folder *folder)
{
    string_table_free(&folder->written);
}

static int write_file(struct view *view, struct folder *folder, const struct rank_file *file)
{
    char name[48];
    snprintf(name, sizeof name, "rank-%" PRId64 ".json", file->rank);
    string_table_intern(&folder->written, text_of(name));
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s%s%s", folder->path, ends_with(folder->path, "/") ? "" : "/", name);
    AUTO_OUTPUT output = {0};
    AUTO_DRAFT draft = {.format = EXPORT_CHROME, .rank_file = file};
    int status = output_open(&output, buffer_string(&path), false);
    if (status == 0)
        status = draft_write(&draft, view, &output);
    if (status == 0)
        status = draft_publish(&draft, view, &output);
    if (status == 0)
        export_print_path(buffer_string(&path));
    return status;
}

static int write_files(struct view *view, struct folder *folder, struct roster *roster)
{
    int64_t base = export_find_base(view);
    int status = 0;
    for (size_t index = settle_unranked(roster); index < roster->count && status == 0;) {
        struct rank_file file = {.base = base, .rank = roster->items[index].rank};
        hash_map_free(&view->processes);
        for (; index < roster->count && roster->items[index].rank == file.rank; index++) {
            const struct ranked *ranked = &roster->items[index];
            file.world_size = MAX(file.world_size, ranked->world_size);
            selection_add_process(&view->session.reader, &view->processes, ranked->process_id);
        }
        view->session.reader.selection.processes = &view->processes;
        status = write_file(view, folder, &file);
    }
    return status;
}

static void warn_of_other_traces(struct folder *folder)
{
    DIR *listing = opendir(folder->path);
    if (!listing)
        return;
    size_t own_count = folder->written.count;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if ((ends_with(entry->d_name, ".json") || ends_with(entry->d_name, ".gz")) &&
            (size_t)string_table_intern(&folder->written, text_of(entry->d_name)) >= own_count) {
            say("%s also holds %s, which HolisticTraceAnalysis would take for a rank; move it away",
                folder->path, entry->d_name);
            break;
        }
    }
    closedir(listing);
}

static int make_folder(const char *path)
{
    struct stat existing;
    if (mkdir(path, FOLDER_MODE) == 0)
        return 0;
    if (errno != EEXIST)
        return SAY_FAILURE(
            "cannot make %s: %m; choose a place in a folder that exists and is yours", path);
    if (stat(path, &existing) < 0 || !S_ISDIR(existing.st_mode))
        return SAY_FAILURE("%s is not a folder; give --per-rank one, or a new name", path);
    return 0;
}

static int check_options(const struct arguments *arguments)
{
    const char *format = option_value(arguments, OPTION_TRACE_FORMAT);
    if (option_value(arguments, OPTION_OUTPUT) || option_value(arguments, OPTION_SPLIT))
        return SAY_USAGE(
            "--per-rank names its own files, one for each rank; leave out -o and --split");
    if (format && strcmp(format, "chrome") != 0)
        return SAY_USAGE("HolisticTraceAnalysis reads only JSON; for another format, export each "
                         "rank with --rank N -o FILE");
    return 0;
}

int export_ranks(const struct arguments *arguments, const char *path)
{
    AUTO_VIEW view = {.needs.is_for_trace = true};
    CLEANUP(roster_free) struct roster roster = {0};
    CLEANUP(folder_free) struct folder folder = {.path = path};
    int status = check_options(arguments);
    if (status == 0)
        status = view_open_named(&view, arguments);
    if (status != 0)
        return status;
    find_roster(&view.session.reader, &roster);
    if (view_check(&view) != 0 || check_roster(&roster) != 0 || make_folder(folder.path) != 0 ||
        write_files(&view, &folder, &roster) != 0)
        return EXIT_FAILURE;
    warn_of_other_traces(&folder);
    return 0;
}
