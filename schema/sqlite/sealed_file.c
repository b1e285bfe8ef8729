#include "schema/sqlite/sealed_file.h"

#include "common/buffer.h"
#include "schema/sqlite/log_file.h"
#include "schema/sqlite/page_seal.h"

/* Completing a file reads all of it, which must not hold up the daemon's other sessions. */
#define MOST_TO_COMPLETE ((int64_t)(64 * MIB))

/* The file's methods are exchanged for these. A VFS would be too late for the extension. */
struct sealed_file {
    sqlite3_io_methods methods; /* first, so that the file leads here */
    const sqlite3_io_methods *inner;
    size_t page_size; /* these two as the latest header had them */
    bool has_room;
    bool is_writing; /* until its commit, the file may have holes */
    struct buffer first_page;
    struct buffer other_page;
    struct log_file log;
    bool has_write_lock; /* of the log */
    struct {
        struct gathering gathering;
        bool is_gathered;
        int outcome; /* of its last write */
    } checkpoint;
};

static struct sealed_file *sealed_of(sqlite3_file *file)
{
    return (struct sealed_file *)file->pMethods;
}

static void note_header(struct sealed_file *sealed, const uint8_t *header)
{
    sealed->page_size = header_page_size(header);
    sealed->has_room = sealed->page_size > 0 && header_has_room_for_seals(header);
}

static struct page page_at(const struct sealed_file *sealed, void *bytes, int64_t offset)
{
    return (struct page){bytes, sealed->page_size,
                         (uint32_t)(offset / (int64_t)sealed->page_size + 1)};
}

static int64_t offset_of(struct page page)
{
    return (int64_t)(page.number - 1) * (int64_t)page.size;
}

static int load(sqlite3_file *file, struct buffer *storage, int64_t offset, struct page *page)
{
    struct sealed_file *sealed = sealed_of(file);
    if (!buffer_reserve(storage, sealed->page_size))
        return SQLITE_IOERR_NOMEM;
    *page = page_at(sealed, storage->data, offset);
    return sealed->inner->xRead(file, page->bytes, (int)page->size, offset_of(*page));
}

static int seal_and_store(sqlite3_file *file, struct page page, enum sealing sealing)
{
    struct sealed_file *sealed = sealed_of(file);
    page_seal(page, sealing);
    if (sealed->checkpoint.is_gathered)
        return gathering_write(&sealed->checkpoint.gathering, page.bytes, page.size,
                               offset_of(page));
    return sealed->inner->xWrite(file, page.bytes, (int)page.size, offset_of(page));
}

/* It is read afresh, as it is seldom needed and another process may have changed it. */
static enum sealing sealing_of(sqlite3_file *file)
{
    struct page first;
    return load(file, &sealed_of(file)->first_page, 0, &first) == SQLITE_OK
               ? page_read_sealing(first)
               : SEALING_DAMAGED;
}

/* ---- Reading ---- */

static int check_and_unseal(sqlite3_file *file, struct page page)
{
    bool is_damaged = false;
    if (page.number == 1) {
        is_damaged = page_read_sealing(page) == SEALING_DAMAGED;
    } else if (!page_has_seal(page)) {
        is_damaged = !sealed_of(file)->is_writing && sealing_of(file) == SEALING_COMPLETE;
    } else if (!page_is_intact(page)) {
        enum sealing sealing = sealing_of(file);
        is_damaged = sealing != SEALING_EDITED && sealing != SEALING_UNKNOWN;
    }
    page_unseal(page);
    return is_damaged ? SQLITE_CORRUPT : SQLITE_OK;
}

/* Newer versions of SQLite read a long value's bytes without the rest of their page. */
static int read_part_of_page(sqlite3_file *file, void *data, size_t size, int64_t offset)
{
    struct page page;
    int code = load(file, &sealed_of(file)->other_page, offset, &page);
    if (code == SQLITE_OK)
        code = check_and_unseal(file, page);
    if (code == SQLITE_OK)
        memcpy(data, page.bytes + (offset - offset_of(page)), size);
    return code == SQLITE_IOERR_SHORT_READ ? SQLITE_CORRUPT : code;
}

/* SQLite takes zeros for what the file lacks, which is right only for a whole page that is new. */
static bool ends_in_page(sqlite3_file *file, int64_t offset)
{
    sqlite3_int64 size = 0;
    return sealed_of(file)->inner->xFileSize(file, &size) == SQLITE_OK && size > offset &&
           size < offset + (int64_t)sealed_of(file)->page_size;
}

static int read_checked(sqlite3_file *file, void *data, int amount, sqlite3_int64 offset)
{
    struct sealed_file *sealed = sealed_of(file);
    size_t size = (size_t)amount;
    if (sealed->has_room && (size_t)offset >= sealed->page_size && size < sealed->page_size &&
        (size_t)offset % sealed->page_size + size <= sealed->page_size)
        return read_part_of_page(file, data, size, offset);
    int code = sealed->inner->xRead(file, data, amount, offset);
    if (code == SQLITE_OK && offset == 0 && size >= FILE_HEADER_SIZE)
        note_header(sealed, data);
    if (sealed->page_size == 0 || size != sealed->page_size)
        return code;
    if (code != SQLITE_OK)
        return code == SQLITE_IOERR_SHORT_READ && ends_in_page(file, offset) ? SQLITE_CORRUPT
                                                                             : code;
    struct page page = page_at(sealed, data, offset);
    if (!sealed->has_room)
        return page.number == 1 && page_has_lost_its_room(page) ? SQLITE_CORRUPT : code;
    return check_and_unseal(file, page);
}

/* A page that is mapped would pass unchecked. Without one, SQLite reads it. */
static int decline_to_map(sqlite3_file *file, sqlite3_int64 offset, int amount, void **mapped)
{
    (void)file;
    (void)offset;
    (void)amount;
    *mapped = NULL;
    return SQLITE_OK;
}

/* ---- Writing ---- */

static int write_sealed(sqlite3_file *file, const void *data, int amount, sqlite3_int64 offset)
{
    struct sealed_file *sealed = sealed_of(file);
    size_t size = (size_t)amount;
    bool is_first = offset == 0 && size >= FILE_HEADER_SIZE;
    bool was_edited = is_first && sealed->has_room && sealing_of(file) == SEALING_EDITED;
    if (is_first)
        note_header(sealed, data);
    sealed->is_writing = true;
    if (!sealed->has_room || sealed->page_size == 0 || size != sealed->page_size)
        return sealed->inner->xWrite(file, data, amount, offset);
    if (!buffer_reserve(&sealed->other_page, size))
        return SQLITE_IOERR_NOMEM;
    return seal_and_store(file,
                          page_at(sealed, memcpy(sealed->other_page.data, data, size), offset),
                          was_edited ? SEALING_EDITED : SEALING_PARTIAL);
}

static int seal_the_rest(sqlite3_file *file, int64_t size)
{
    struct sealed_file *sealed = sealed_of(file);
    int64_t step = (int64_t)sealed->page_size;
    struct buffer *block = &sealed->other_page;
    int code = buffer_reserve(block, GATHERED_BYTES) ? SQLITE_OK : SQLITE_IOERR_NOMEM;
    for (int64_t offset = 0; code == SQLITE_OK && offset + step <= size; offset += step) {
        size_t within = (size_t)offset % GATHERED_BYTES;
        if (within == 0)
            code = sealed->inner->xRead(file, block->data,
                                        (int)MIN(size - offset, (int64_t)GATHERED_BYTES), offset);
        struct page page = page_at(sealed, block->data + within, offset);
        if (code == SQLITE_OK && page.number > 1 && !page_has_seal(page))
            code = seal_and_store(file, page, SEALING_PARTIAL);
    }
    return code;
}

/* In WAL mode any program may checkpoint, so only a file that has left it can be complete. */
static int complete(sqlite3_file *file)
{
    struct sealed_file *sealed = sealed_of(file);
    sqlite3_int64 size = 0;
    struct page first;
    int code = sealed->inner->xFileSize(file, &size);
    if (code == SQLITE_OK)
        code = load(file, &sealed->first_page, 0, &first);
    if (code != SQLITE_OK || page_read_sealing(first) != SEALING_PARTIAL)
        return code;
    if (header_is_in_wal_mode(first.bytes) || size > MOST_TO_COMPLETE)
        return SQLITE_OK;
    code = seal_the_rest(file, size);
    return code == SQLITE_OK ? seal_and_store(file, first, SEALING_COMPLETE) : code;
}

/* ---- Checkpoints ---- */

/* SQLite does not ask whether the end of a checkpoint went well. But one that moves all of the log
 * then cuts the file to size, and that can fail in the place of the last write. */
static void begin_checkpoint(sqlite3_file *file)
{
    struct sealed_file *sealed = sealed_of(file);
    const volatile uint32_t *index = sealed->has_write_lock ? log_index_of(file) : NULL;
    sealed->checkpoint.is_gathered =
        index && index[LOG_WORD_FRAMES_BEING_MOVED] == index[LOG_WORD_FRAMES];
}

static void end_checkpoint(struct sealed_file *sealed)
{
    sealed->checkpoint.is_gathered = false;
    sealed->checkpoint.outcome = gathering_flush(&sealed->checkpoint.gathering);
}

static int truncate_if_whole(sqlite3_file *file, sqlite3_int64 size)
{
    struct sealed_file *sealed = sealed_of(file);
    int outcome = sealed->checkpoint.outcome;
    return outcome == SQLITE_OK ? sealed->inner->xTruncate(file, size) : outcome;
}

static int follow_lock(sqlite3_file *file, int first, int count, int flags)
{
    struct sealed_file *sealed = sealed_of(file);
    if (first != LOG_WRITE_LOCK)
        return sealed->inner->xShmLock(file, first, count, flags);
    log_file_end_transaction(&sealed->log);
    sealed->checkpoint.outcome = SQLITE_OK;
    int code = sealed->inner->xShmLock(file, first, count, flags);
    sealed->has_write_lock = code == SQLITE_OK && flags == (SQLITE_SHM_LOCK | SQLITE_SHM_EXCLUSIVE);
    return code;
}

/* SQLITE_FCNTL_SYNC comes after the last page of a commit outside WAL mode, under its lock. */
static int control(sqlite3_file *file, int operation, void *argument)
{
    struct sealed_file *sealed = sealed_of(file);
    if (operation == SQLITE_FCNTL_CKPT_START)
        begin_checkpoint(file);
    if (operation == SQLITE_FCNTL_CKPT_DONE)
        end_checkpoint(sealed);
    if (operation == SQLITE_FCNTL_SYNC && sealed->is_writing) {
        int code = sealed->has_room ? complete(file) : SQLITE_OK;
        sealed->is_writing = false;
        if (code != SQLITE_OK)
            return code;
    }
    return sealed->inner->xFileControl(file, operation, argument);
}

/* ---- Attaching ---- */

static int detach_and_close(sqlite3_file *file)
{
    struct sealed_file *sealed = sealed_of(file);
    file->pMethods = sealed->inner;
    buffer_free(&sealed->first_page);
    buffer_free(&sealed->other_page);
    buffer_free(&sealed->checkpoint.gathering.bytes);
    free(sealed);
    return file->pMethods->xClose(file);
}

static struct sealed_file *attached_to(struct sql *sql)
{
    sqlite3_file *file = sql_file(sql, SQLITE_FCNTL_FILE_POINTER);
    return file && file->pMethods->xRead == read_checked ? sealed_of(file) : NULL;
}

void sealed_file_attach(struct sql *sql)
{
    sqlite3_file *file = sql_file(sql, SQLITE_FCNTL_FILE_POINTER);
    if (!file || attached_to(sql))
        return;
    struct sealed_file *sealed = calloc(1, sizeof *sealed);
    if (!sql_check_memory(sql, sealed))
        return;
    sealed->inner = file->pMethods;
    sealed->methods = *file->pMethods;
    sealed->methods.xRead = read_checked;
    sealed->methods.xWrite = write_sealed;
    sealed->checkpoint.gathering = (struct gathering){file, file->pMethods};
    sealed->methods.xTruncate = truncate_if_whole;
    sealed->methods.xShmLock = follow_lock;
    sealed->methods.xFetch = decline_to_map;
    sealed->methods.xFileControl = control;
    sealed->methods.xClose = detach_and_close;
    file->pMethods = &sealed->methods;
    uint8_t header[FILE_HEADER_SIZE];
    read_checked(file, header, sizeof header, 0);
    /* What it has read so far is read again. */
    sqlite3_db_release_memory(sql->db);
}

void sealed_file_gather_log(struct sql *sql)
{
    struct sealed_file *sealed = attached_to(sql);
    sqlite3_file *log = sql_file(sql, SQLITE_FCNTL_JOURNAL_POINTER);
    if (sealed && sealed->has_write_lock && log)
        log_file_attach(&sealed->log, log);
}

void sealed_file_expect_copy(struct sql *copy, struct sql *source)
{
    struct sealed_file *to = attached_to(copy);
    const struct sealed_file *from = attached_to(source);
    if (to && from) {
        to->page_size = from->page_size;
        to->has_room = from->has_room;
    }
}

void sealed_file_make_room(struct sql *sql)
{
    int size = PAGE_SEAL_SIZE;
    if (!sql->error)
        sqlite3_file_control(sql->db, "main", SQLITE_FCNTL_RESERVE_BYTES, &size);
}
