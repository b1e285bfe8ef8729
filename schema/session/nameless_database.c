#include "schema/session/nameless_database.h"

#include "schema/rows/histogram.h"
#include "schema/sqlite/sealed_file.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define VFS_NAME "profd-nameless"

/* The place in SQLite's file header by which it tells whether its cached pages still hold. */
#define CHANGE_COUNTER 24

static sqlite3_vfs *usual_vfs;

struct nameless_file {
    sqlite3_file base;
    int descriptor;
    bool was_exchanged;
};

static int descriptor_of(const sqlite3_file *file)
{
    return ((const struct nameless_file *)file)->descriptor;
}

static int read_part(sqlite3_file *file, void *data, int size, sqlite3_int64 offset)
{
    ssize_t got = pread(descriptor_of(file), data, (size_t)size, offset);
    if (got < 0)
        return SQLITE_IOERR_READ;
    memset((char *)data + got, 0, (size_t)(size - got));
    struct nameless_file *own = (struct nameless_file *)file;
    if (own->was_exchanged && offset == CHANGE_COUNTER) {
        memset(data, 0xff, (size_t)size);
        own->was_exchanged = false;
    }
    return got == size ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
}

static int write_part(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    for (ssize_t done = 0; done < size;) {
        ssize_t written = pwrite(descriptor_of(file), (const char *)data + done,
                                 (size_t)(size - done), offset + done);
        if (written < 0 && errno != EINTR)
            return errno == ENOSPC || errno == EDQUOT ? SQLITE_FULL : SQLITE_IOERR_WRITE;
        done += MAX(written, 0);
    }
    return SQLITE_OK;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
    return ftruncate(descriptor_of(file), size) == 0 ? SQLITE_OK : SQLITE_IOERR_TRUNCATE;
}

static int get_size(sqlite3_file *file, sqlite3_int64 *size)
{
    struct stat status;
    if (fstat(descriptor_of(file), &status) < 0)
        return SQLITE_IOERR_FSTAT;
    *size = status.st_size;
    return SQLITE_OK;
}

/* 0 is SQLITE_OK, the default sector size, and no special traits. */
static int answer_zero(sqlite3_file *file)
{
    (void)file;
    return 0;
}

static int do_nothing(sqlite3_file *file, int level)
{
    (void)level;
    return answer_zero(file);
}

static int report_no_lock(sqlite3_file *file, int *is_locked)
{
    *is_locked = false;
    return answer_zero(file);
}

static int refuse_control(sqlite3_file *file, int operation, void *argument)
{
    (void)file;
    (void)operation;
    (void)argument;
    return SQLITE_NOTFOUND;
}

static const sqlite3_io_methods methods = {
    .iVersion = 1,
    .xClose = answer_zero,
    .xRead = read_part,
    .xWrite = write_part,
    .xTruncate = truncate_file,
    .xSync = do_nothing,
    .xFileSize = get_size,
    .xLock = do_nothing,
    .xUnlock = do_nothing,
    .xCheckReservedLock = report_no_lock,
    .xFileControl = refuse_control,
    .xSectorSize = answer_zero,
    .xDeviceCharacteristics = answer_zero,
};

/* The other files are SQLite's own temporary ones, for sorting. */
static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags,
                     int *actual_flags)
{
    (void)vfs;
    if (!(flags & SQLITE_OPEN_MAIN_DB))
        return usual_vfs->xOpen(usual_vfs, name, file, flags, actual_flags);
    *(struct nameless_file *)file =
        (struct nameless_file){{&methods}, (int)strtol(strrchr(name, '-') + 1, NULL, 10)};
    if (actual_flags)
        *actual_flags = flags;
    return SQLITE_OK;
}

static void register_vfs(void)
{
    static sqlite3_vfs vfs;
    usual_vfs = sqlite3_vfs_find(NULL);
    if (!usual_vfs)
        return;
    vfs = *usual_vfs;
    vfs.zName = VFS_NAME;
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, false);
}

void nameless_database_connect(struct sql *sql, int file)
{
    if (!usual_vfs)
        register_vfs();
    /* SQLite looks for a journal beside this name, where there can be none. */
    char name[64];
    snprintf(name, sizeof name, "/proc/" VFS_NAME "-%d", file);
    if (sqlite3_open_v2(name, &sql->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, VFS_NAME) !=
        SQLITE_OK)
        sql_note_error(sql);
    sealed_file_attach(sql);
    histogram_functions_register(sql);
    sql_script(sql, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
}

bool nameless_database_exchange(struct sql *sql, int file)
{
    struct nameless_file *own = NULL;
    if (sqlite3_file_control(sql->db, "main", SQLITE_FCNTL_FILE_POINTER, &own) != SQLITE_OK || !own)
        return false;
    own->descriptor = file;
    own->was_exchanged = true;
    sqlite3_db_release_memory(sql->db);
    return true;
}
