#include "client/formats/export/export.h"

#include "client/formats/export/timeline/encoder.h"
#include "schema/session/members.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

enum {
    FOLDER_MODE = 0770,
    NO_RANK = -1,
};

struct rank {
    struct rank_file file;
    struct hash_map processes;
    size_t process_count;
};

struct rank_export {
    struct export_job job; /* all that the files share */
    const char *folder;
    export_listener *on_file;
    struct rank *ranks; /* of the selected processes that live in the window, in order */
    size_t count;
    size_t capacity;
    struct string_table jobs;    /* of those that have a rank */
    struct string_table written; /* the names of the new files */
};

static void rank_export_free(struct rank_export *export)
{
    for (size_t index = 0; index < export->count; index++)
        hash_map_free(&export->ranks[index].processes);
    free(export->ranks);
    string_table_free(&export->jobs);
    string_table_free(&export->written);
}

static void list_ranks(struct rank_export *export, struct reader *reader,
                       const struct selection *selection)
{
    struct sql *sql = &reader->sql;
    SQL_FOR_EACH (rows, sql,
                  "SELECT process_id, iif(rank >= 0, rank, ?3), world_size, job"
                  " FROM main.processes WHERE start_ts < ?2"
                  " AND (end_ts IS NULL OR end_ts >= ?1) ORDER BY 2",
                  sql_int(selection->from), sql_int(selection->to), sql_int(NO_RANK)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        int64_t number = sqlite3_column_int64(rows, 1);
        if (process_is_host(process_id) || !selection_has_process(selection, process_id))
            continue;
        if (number != NO_RANK)
            sql_check_memory(sql,
                             string_table_intern(&export->jobs, sql_column_text(rows, 3)) >= 0);
        if (!sql_check_memory(sql,
                              ARRAY_RESERVE(export->ranks, export->capacity, export->count + 1)))
            return;
        if (export->count == 0 || export->ranks[export->count - 1].file.rank != number)
            export->ranks[export->count++] = (struct rank){{.rank = number}, HASH_MAP_OF(bool)};
        struct rank *rank = &export->ranks[export->count - 1];
        rank->file.world_size = MAX(rank->file.world_size, sqlite3_column_int64(rows, 2));
        rank->process_count++;
        selection_add_process(reader, &rank->processes, process_id);
    }
}

static int check_ranks(const struct rank_export *export, struct notices *notices)
{
    if (export->count == 0)
        return FAIL_WITH_NOTICE(
            notices, -EIO, "no process lives in this window, so there is no rank; choose another");
    if (export->jobs.count <= 1)
        return 0;
    NOTICE(notices, "the ranks here belong to %zu jobs; choose one, with --job or --pid:",
           export->jobs.count);
    for (size_t index = 0; index < export->jobs.count; index++) {
        struct text job = string_table_get(&export->jobs, index);
        NOTICE_MORE(notices, "%s%.*s", job.size > 0 ? "--job " : "a job without an id",
                    (int)job.size, job.data);
    }
    return -EIO;
}

static int write_file(struct rank_export *export, const struct rank *rank)
{
    char name[48];
    snprintf(name, sizeof name, "rank-%" PRId64 ".json", rank->file.rank);
    string_table_intern(&export->written, text_of(name));
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s%s%s", export->folder, ends_with(export->folder, "/") ? "" : "/", name);
    struct selection selection = *export->job.selection;
    selection.processes = &rank->processes;
    selection.is_narrowed = true;
    AUTO_OUTPUT output = {0};
    AUTO_EXPORT_RESULT result = {0};
    struct export_job job = {export->job.session, &selection, &rank->file, &output, &result,
                             export->job.notices};
    int error = output_create(&output, buffer_string(&path), false, job.notices);
    if (error == 0)
        error = export_file(&chrome_format, &job);
    if (error == 0)
        export->on_file(&result);
    return error;
}

static int write_files(struct rank_export *export)
{
    int64_t base = timeline_find_base(&export->job.session->reader, export->job.selection);
    int error = 0;
    for (struct rank *rank = export->ranks; rank < export->ranks + export->count && error == 0;
         rank++) {
        if (rank->file.rank == NO_RANK && export->count > 1) {
            NOTICE(export->job.notices, "left out %zu %s without a rank", rank->process_count,
                   plural((int64_t)rank->process_count, "process", "processes"));
            continue;
        }
        /* A job that is not distributed counts as rank 0. */
        rank->file.rank = MAX(rank->file.rank, 0);
        rank->file.base = base;
        error = write_file(export, rank);
    }
    return error;
}

static void warn_of_other_traces(struct rank_export *export, struct notices *notices)
{
    DIR *listing = opendir(export->folder);
    if (!listing)
        return;
    size_t own_count = export->written.count;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if ((ends_with(entry->d_name, ".json") || ends_with(entry->d_name, ".gz")) &&
            (size_t)string_table_intern(&export->written, text_of(entry->d_name)) >= own_count) {
            NOTICE(
                notices,
                "%s also holds %s, which HolisticTraceAnalysis would take for a rank; move it away",
                export->folder, entry->d_name);
            break;
        }
    }
    closedir(listing);
}

static int make_folder(const char *path, struct notices *notices)
{
    struct stat existing;
    if (mkdir(path, FOLDER_MODE) == 0)
        return 0;
    if (errno != EEXIST)
        return FAIL_WITH_NOTICE(
            notices, -EIO,
            "cannot make %s: %m; choose a place in a folder that exists and is yours", path);
    if (stat(path, &existing) < 0 || !S_ISDIR(existing.st_mode))
        return FAIL_WITH_NOTICE(notices, -EIO,
                                "%s is not a folder; give --per-rank one, or a new name", path);
    return 0;
}

int export_ranks(struct session *session, const struct selection *selection, const char *path,
                 export_listener *on_file, struct notices *notices)
{
    CLEANUP(rank_export_free)
    struct rank_export export = {{session, selection, .notices = notices}, path, on_file};
    list_ranks(&export, &session->reader, selection);
    if (session_check(session, notices) < 0 || check_ranks(&export, notices) < 0 ||
        make_folder(path, notices) < 0 || write_files(&export) < 0)
        return -EIO;
    warn_of_other_traces(&export, notices);
    return 0;
}
