/*
 * Noticing that another program has cut the session's file or its log short. SQLite would carry on
 * writing past the gap. A VACUUM or a checkpoint by another program also shortens them, rightly,
 * and the header of the log's index tells the two apart.
 */
#include "schema/writer/state.h"

#include "schema/sqlite/log_file.h"

static sqlite3_file *file_of(struct writer *writer, int which)
{
    sqlite3_file *file = NULL;
    sqlite3_file_control(writer->sql.db, "main", which, &file);
    return file && file->pMethods ? file : NULL;
}

static int64_t size_of(sqlite3_file *file)
{
    sqlite3_int64 size = 0;
    return file->pMethods->xFileSize(file, &size) == SQLITE_OK ? size : INT64_MAX;
}

/* Only a checkpoint makes the file shorter, and then to the pages of a commit. */
static bool is_file_short(struct writer *writer, sqlite3_file *file, const volatile uint32_t *index)
{
    int64_t size = size_of(file);
    int64_t committed = index[LOG_WORD_PAGES] > 0 ? index[LOG_WORD_PAGES] * PAGE_BYTES : size;
    bool is_short = size < MIN(writer->rewrite.least_size, committed);
    writer->rewrite.least_size = MIN(size, committed);
    return is_short;
}

static bool is_log_short(sqlite3_file *log, const volatile uint32_t *index)
{
    uint32_t salt = index[LOG_WORD_SALT];
    uint32_t frames = index[LOG_WORD_FRAMES];
    return frames > index[LOG_WORD_FRAMES_IN_FILE] &&
           size_of(log) < LOG_HEADER_BYTES + frames * FRAME_BYTES && index[LOG_WORD_SALT] == salt;
}

bool truncation_is_found(struct writer *writer)
{
    bool *was_cut_short = &writer->rewrite.status.was_cut_short;
    if (*was_cut_short || writer->rewrite.inodes[WATCHED_LOG_INDEX] == 0)
        return *was_cut_short;
    sqlite3_file *file = file_of(writer, SQLITE_FCNTL_FILE_POINTER);
    sqlite3_file *log = file_of(writer, SQLITE_FCNTL_JOURNAL_POINTER);
    const volatile uint32_t *index = file && log ? log_index_of(file) : NULL;
    *was_cut_short = index && (is_file_short(writer, file, index) || is_log_short(log, index));
    return *was_cut_short;
}
