#include "schema/sqlite/log_file.h"

enum {
    INDEX_REGION_BYTES = 32768,
    FRAME_HEADER_BYTES = 24,
    FRAME_COMMITTED_PAGES = 4, /* an offset in it; 0 is there unless the frame commits */
};

const volatile uint32_t *log_index_of(sqlite3_file *database)
{
    volatile void *index = NULL;
    database->pMethods->xShmMap(database, 0, INDEX_REGION_BYTES, false, &index);
    return index;
}

static struct log_file *log_of(sqlite3_file *file)
{
    return (struct log_file *)file->pMethods;
}

static bool commits(const char *frame_header)
{
    uint32_t pages = 0;
    memcpy(&pages, frame_header + FRAME_COMMITTED_PAGES, sizeof pages);
    return pages != 0;
}

static int write_gathered(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    struct log_file *log = log_of(file);
    bool is_header = size == FRAME_HEADER_BYTES;
    bool may_wait = is_header ? !commits(data) : offset == log->next_page && offset != 0;
    log->next_page = is_header && may_wait ? offset + size : 0;
    if (log->outcome == SQLITE_OK)
        log->outcome = gathering_write(&log->gathering, data, (size_t)size, offset);
    if (log->outcome == SQLITE_OK && !may_wait)
        log->outcome = gathering_flush(&log->gathering);
    return log->outcome;
}

static int flush_and_read(sqlite3_file *file, void *data, int size, sqlite3_int64 offset)
{
    struct log_file *log = log_of(file);
    int code = gathering_flush(&log->gathering);
    return code == SQLITE_OK ? log->gathering.methods->xRead(file, data, size, offset)
                             : (log->outcome = code);
}

static int detach_and_close(sqlite3_file *file)
{
    struct log_file *log = log_of(file);
    file->pMethods = log->gathering.methods;
    buffer_free(&log->gathering.bytes);
    *log = (struct log_file){0};
    return file->pMethods->xClose(file);
}

/* SQLite syncs the log and cuts it only when all of it is committed. */
void log_file_attach(struct log_file *log, sqlite3_file *file)
{
    if (log->gathering.file)
        return;
    *log = (struct log_file){*file->pMethods, {file, file->pMethods}};
    log->methods.xWrite = write_gathered;
    log->methods.xRead = flush_and_read;
    log->methods.xClose = detach_and_close;
    file->pMethods = &log->methods;
}

void log_file_end_transaction(struct log_file *log)
{
    buffer_clear(&log->gathering.bytes);
    log->next_page = 0;
    log->outcome = SQLITE_OK;
}
