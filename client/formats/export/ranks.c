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

struct ranked_process {
    int64_t process_id;
    int64_t rank;
    int64_t world_size;
};

/* The selected processes that live in the window, in order of rank. */
struct rank_list {
    struct ranked_process *items;
    size_t count;
    size_t capacity;
    struct string_table jobs; /* of those that have a rank */
};

static void rank_list_free(struct rank_list *ranks)
{
    free(ranks->items);
    string_table_free(&ranks->jobs);
}

static void list_ranks(struct reader *reader, const struct selection *selection,
                       struct rank_list *ranks)
{
    struct sql *sql = &reader->sql;
    SQL_ROWS rows = SQL_QUERY(sql,
                              "SELECT process_id, iif(rank >= 0, rank, ?3), world_size, job"
                              " FROM main.processes WHERE start_ts < ?2"
                              " AND (end_ts IS NULL OR end_ts >= ?1) ORDER BY 2",
                              sql_int(selection->from), sql_int(selection->to), sql_int(NO_RANK));
    while (sql_next(sql, rows)) {
        struct ranked_process ranked = {sqlite3_column_int64(rows, 0),
                                        sqlite3_column_int64(rows, 1),
                                        sqlite3_column_int64(rows, 2)};
        if (process_is_host(ranked.process_id) ||
            !selection_has_process(selection, ranked.process_id))
            continue;
        if (ranked.rank != NO_RANK)
            sql_check_memory(sql, string_table_intern(&ranks->jobs, sql_column_text(rows, 3)) >= 0);
        if (ARRAY_RESERVE(ranks->items, ranks->capacity, ranks->count + 1))
            ranks->items[ranks->count++] = ranked;
        else
            sql_check_memory(sql, false);
    }
}

static int check_ranks(const struct rank_list *ranks, struct notices *notices)
{
    if (ranks->count == 0)
        return FAIL_WITH_NOTICE(
            notices, -EIO, "no process lives in this window, so there is no rank; choose another");
    if (ranks->jobs.count <= 1)
        return 0;
    NOTICE(notices, "the ranks here belong to %zu jobs; choose one, with --job or --pid:",
           ranks->jobs.count);
    for (size_t index = 0; index < ranks->jobs.count; index++) {
        struct text job = string_table_get(&ranks->jobs, index);
        NOTICE_MORE(notices, "%s%.*s", job.size > 0 ? "--job " : "a job without an id",
                    (int)job.size, job.data);
    }
    return -EIO;
}

/* A job that is not distributed counts as rank 0. Returns the first process that has a rank. */
static size_t settle_unranked(struct rank_list *ranks, struct notices *notices)
{
    size_t unranked = 0;
    while (unranked < ranks->count && ranks->items[unranked].rank == NO_RANK)
        unranked++;
    if (unranked == ranks->count) {
        for (size_t index = 0; index < ranks->count; index++)
            ranks->items[index].rank = 0;
        return 0;
    }
    if (unranked > 0)
        NOTICE(notices, "left out %zu %s without a rank", unranked,
               plural((int64_t)unranked, "process", "processes"));
    return unranked;
}

struct folder {
    const char *path;
    export_listener *on_file;
    struct string_table written; /* the names of its new files */
};

static void folder_free(struct folder *folder)
{
    string_table_free(&folder->written);
}

/* The job has all but its file. */
static int write_file(struct export_job job, struct folder *folder)
{
    char name[48];
    snprintf(name, sizeof name, "rank-%" PRId64 ".json", job.rank_file->rank);
    string_table_intern(&folder->written, text_of(name));
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s%s%s", folder->path, ends_with(folder->path, "/") ? "" : "/", name);
    AUTO_OUTPUT output = {0};
    AUTO_EXPORT_RESULT result = {0};
    job.output = &output;
    job.result = &result;
    int error = output_create(&output, buffer_string(&path), false, job.notices);
    if (error == 0)
        error = export_file(&chrome_format, &job);
    if (error == 0)
        folder->on_file(&result, job.notices);
    return error;
}

static int write_files(struct session *session, const struct selection *selection,
                       struct folder *folder, struct rank_list *ranks, struct notices *notices)
{
    int64_t base = timeline_find_base(&session->reader, selection);
    int error = 0;
    for (size_t index = settle_unranked(ranks, notices); index < ranks->count && error == 0;) {
        struct rank_file file = {.base = base, .rank = ranks->items[index].rank};
        CLEANUP(hash_map_free) struct hash_map processes = HASH_MAP_OF(bool);
        for (; index < ranks->count && ranks->items[index].rank == file.rank; index++) {
            file.world_size = MAX(file.world_size, ranks->items[index].world_size);
            selection_add_process(&session->reader, &processes, ranks->items[index].process_id);
        }
        struct selection of_rank = *selection;
        of_rank.processes = &processes;
        error = write_file(
            (struct export_job){session, &of_rank, .rank_file = &file, .notices = notices}, folder);
    }
    return error;
}

static void warn_of_other_traces(struct folder *folder, struct notices *notices)
{
    DIR *listing = opendir(folder->path);
    if (!listing)
        return;
    size_t own_count = folder->written.count;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if ((ends_with(entry->d_name, ".json") || ends_with(entry->d_name, ".gz")) &&
            (size_t)string_table_intern(&folder->written, text_of(entry->d_name)) >= own_count) {
            NOTICE(
                notices,
                "%s also holds %s, which HolisticTraceAnalysis would take for a rank; move it away",
                folder->path, entry->d_name);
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
    CLEANUP(rank_list_free) struct rank_list ranks = {0};
    CLEANUP(folder_free) struct folder folder = {path, on_file};
    list_ranks(&session->reader, selection, &ranks);
    if (session_check(session, notices) < 0 || check_ranks(&ranks, notices) < 0 ||
        make_folder(path, notices) < 0 ||
        write_files(session, selection, &folder, &ranks, notices) < 0)
        return -EIO;
    warn_of_other_traces(&folder, notices);
    return 0;
}
