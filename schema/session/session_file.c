#include "schema/session/session_file.h"

#include "schema/rows/histogram.h"
#include "schema/session/migrations.h"
#include "schema/sqlite/page_seal.h"
#include "schema/sqlite/sealed_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first with RETURNING. The extension only reads, and asks for less. */
#define OLDEST_SQLITE 3035000

/* Offsets in SQLite's file header. */
enum {
    HEADER_USER_VERSION = 60,
    HEADER_APPLICATION_ID = 68,
    READER_PATIENCE_MS = 5000,
};

int session_name_check(const char *name, struct failure *failure)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789._-";
    size_t size = strlen(name);
    if (size == 0 || size > SESSION_NAME_MAX_SIZE || strspn(name, allowed) != size ||
        strchr(".-", name[0]) || ends_with(name, SESSION_SUFFIX))
        return FAIL(failure, -EINVAL,
                    "'%.200s' cannot name a session: use up to %d letters, digits, '.', '_' and "
                    "'-', not starting with '.' or '-' and not ending in " SESSION_SUFFIX,
                    name, SESSION_NAME_MAX_SIZE);
    return 0;
}

int session_name_check_new(const char *name, struct failure *failure)
{
    if (!session_is_users(name))
        return FAIL(failure, -EINVAL,
                    "the name '%.200s' is kept for the service, as are '" SESSION_RECENT
                    "' and all "
                    "that start with '" SESSION_TRIGGER_PREFIX "'; choose another",
                    name);
    return session_name_check(name, failure);
}

int session_name_fail_taken(const char *name, struct failure *failure)
{
    return FAIL(failure, -EEXIST,
                "there is already a session named %s; choose another name, or remove that one with "
                "`profctl rm %s`",
                name, name);
}

const char *session_name_of_file(struct buffer *storage, const char *path, const char *otherwise)
{
    const char *base = basename(path);
    buffer_append(storage, base,
                  strlen(base) - (ends_with(base, SESSION_SUFFIX) ? strlen(SESSION_SUFFIX) : 0));
    struct failure ignored;
    return session_name_check_new(buffer_string(storage), &ignored) == 0 ? storage->data
                                                                         : otherwise;
}

const char *session_path(struct buffer *storage, const char *folder, const char *name)
{
    buffer_printf(storage, "%s/%s" SESSION_SUFFIX, folder, name);
    return buffer_string(storage);
}

int session_list(const char *folder, struct buffer *names)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return errno == ENOENT ? 0 : -errno;
    for (int index = 0; index < count; index++) {
        char *name = entries[index]->d_name;
        struct failure ignored;
        if (ends_with(name, SESSION_SUFFIX)) {
            name[strlen(name) - strlen(SESSION_SUFFIX)] = '\0';
            if (session_name_check(name, &ignored) == 0)
                buffer_append(names, name, strlen(name) + 1);
        }
        free(entries[index]);
    }
    free(entries);
    return names->failed ? -ENOMEM : 0;
}

bool session_folder_is_in_use(const char *folder)
{
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s" SESSION_FOLDER_LOCK, folder);
    int file = open(buffer_string(&path), O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno != ENOENT;
    bool is_locked = flock(file, LOCK_SH | LOCK_NB) < 0;
    close(file);
    return is_locked;
}

static uint32_t big_endian_at(const char *bytes)
{
    uint32_t value = 0;
    memcpy(&value, bytes, sizeof value);
    return be32toh(value);
}

/* Closing a descriptor drops every lock that the process has on the file. SQLite knows to put that
 * off, so it does the reading where it can. A connection touches nothing until its first statement.
 */
static int read_header(struct buffer *header, const char *path)
{
    CLEANUP(sql_close) struct sql sql;
    sql_init(&sql, NULL);
    session_file_connect(&sql, path, SQLITE_OPEN_READONLY);
    sqlite3_file *file = sql_file(&sql, SQLITE_FCNTL_FILE_POINTER);
    if (!file)
        return buffer_read_file(header, path, FILE_HEADER_SIZE);
    char bytes[FILE_HEADER_SIZE];
    int code = file->pMethods->xRead(file, bytes, sizeof bytes, 0);
    if (code != SQLITE_OK)
        return code == SQLITE_IOERR_SHORT_READ ? 0 : -EIO;
    buffer_append(header, bytes, sizeof bytes);
    return header->failed ? -ENOMEM : 0;
}

int session_file_identify(const char *path, struct failure *failure)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(failure, -EINVAL, "it is not a regular file; name a session or its file");
    AUTO_BUFFER header = {0};
    int result = read_header(&header, path);
    if (result < 0)
        return FAIL(failure, result, "%s", strerror(-result));
    if (header.size < FILE_HEADER_SIZE || memcmp(header.data, "SQLite format 3", 16) != 0)
        return FAIL(failure, -EINVAL,
                    "it is not a profd session, nor any SQLite file; `profctl list` shows the "
                    "sessions, and `profctl path NAME` their files");
    uint32_t application = big_endian_at(header.data + HEADER_APPLICATION_ID);
    uint32_t version = big_endian_at(header.data + HEADER_USER_VERSION);
    if (application != SESSION_APPLICATION_ID && application != PLAIN_EXPORT_APPLICATION_ID)
        return FAIL(failure, -EINVAL,
                    "it is an SQLite file but not a profd session; `profctl list` shows the "
                    "sessions, and `profctl path NAME` their files");
    if (version > SESSION_FORMAT_VERSION)
        return FAIL(failure, -ENOTSUP,
                    "it has format version %u, and profd " PROFD_RELEASE
                    " reads up to version %d; use a newer profd",
                    version, SESSION_FORMAT_VERSION);
    return (int)application;
}

void session_file_connect(struct sql *sql, const char *path, int flags)
{
    if (sqlite3_libversion_number() < OLDEST_SQLITE) {
        sql_fail(sql, -ENOSYS,
                 "profd needs SQLite 3.35 or later, and has loaded %s; install a newer one, "
                 "or take this one out of LD_LIBRARY_PATH",
                 sqlite3_libversion());
        return;
    }
    /* Some builds of SQLite would read a name that starts with "file:" as a URI. */
    AUTO_BUFFER plain = {0};
    buffer_printf(&plain, "%s%s", path[0] == '/' ? "" : "./", path);
    /* SQLite reports errno even where no call failed, as for a path that it finds too long. */
    errno = 0;
    if (sql_check_memory(sql, !plain.failed) &&
        sqlite3_open_v2(buffer_string(&plain), &sql->db, flags | SQLITE_OPEN_NOMUTEX, NULL) !=
            SQLITE_OK)
        sql_note_error(sql);
    if (!sql->error)
        sqlite3_db_config(sql->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sealed_file_attach(sql);
    histogram_functions_register(sql);
}

/* A commit then survives the daemon's death, and a power cut loses only the latest commits. */
static void prepare_for_recording(struct sql *sql)
{
    sql_script(sql, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                    "PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = OFF");
}

/* An empty database has version 0. */
static void migrate(struct sql *sql)
{
    int64_t version = SQL_INT(sql, 0, "PRAGMA user_version");
    if (version < 0 || version >= SESSION_FORMAT_VERSION)
        return;
    sql_script(sql, "BEGIN");
    for (const char *const *script = schema_migrations + version; *script; script++)
        sql_script(sql, *script);
    sql_script(sql, "COMMIT");
}

static int open_once(struct sql *sql, const char *path, bool for_writing)
{
    sql_init(sql, NULL);
    int result = session_file_identify(path, &sql->failure);
    sql->error = MIN(result, 0);
    if (sql->error)
        return sql->error;
    session_file_connect(sql, path, for_writing ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
    if (!sql->error)
        sqlite3_busy_timeout(sql->db, READER_PATIENCE_MS);
    SQL_RUN(sql, "SELECT count(*) FROM meta");
    return sql->error;
}

bool session_file_has_moved(struct sql *sql)
{
    int has_moved = 0;
    if (sql->db)
        sqlite3_file_control(sql->db, "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    return has_moved;
}

int session_file_open(struct sql *sql, const char *path, bool for_writing)
{
    open_once(sql, path, for_writing);
    /* The daemon has put a new file in its place meanwhile, and the log may be that one's. */
    if (session_file_has_moved(sql)) {
        sql_close(sql);
        open_once(sql, path, for_writing);
    }
    if (for_writing) {
        migrate(sql);
        prepare_for_recording(sql);
    }
    return sql->error;
}

int session_file_open_own(struct sql *sql, const char *path)
{
    session_file_open(sql, path, false);
    if (SQL_INT(sql, 0, "SELECT application_id FROM pragma_application_id") !=
        SESSION_APPLICATION_ID)
        sql_fail(sql, -EINVAL, "it is a plain export, and not a session");
    return sql->error;
}

void session_file_fill(struct sql *sql)
{
    sealed_file_make_room(sql);
    sql_script(sql, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
    migrate(sql);
    sql_script(sql, "PRAGMA synchronous = NORMAL");
}

static void remove_side_files(const char *path)
{
    static const char *const suffixes[] = {"-wal", "-shm", "-journal", SESSION_REWRITE_SUFFIX};
    for (size_t index = 0; index < COUNT_OF(suffixes); index++) {
        AUTO_BUFFER side = {0};
        buffer_printf(&side, "%s%s", path, suffixes[index]);
        unlink(buffer_string(&side));
    }
}

int session_file_create(struct sql *sql, const char *path)
{
    sql_init(sql, NULL);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    if (file < 0) {
        sql_fail(sql, -errno, "%m");
        return sql->error;
    }
    close(file);
    remove_side_files(path);
    session_file_connect(sql, path, SQLITE_OPEN_READWRITE);
    sealed_file_make_room(sql);
    /* Before WAL mode: auto_vacuum is ignored after it, and the header must hold our ids. An empty
     * session is not worth a dozen waits for the disk; its first checkpoint syncs it. */
    sql_script(sql, "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL");
    migrate(sql);
    prepare_for_recording(sql);
    if (sql->error)
        session_file_remove(path);
    return sql->error;
}

int session_file_remove(const char *path)
{
    if (unlink(path) < 0)
        return -errno;
    remove_side_files(path);
    return 0;
}

int64_t session_file_size(const char *path)
{
    AUTO_BUFFER log = {0};
    buffer_printf(&log, "%s-wal", path);
    struct stat status;
    if (stat(path, &status) < 0)
        return -1;
    int64_t size = status.st_size;
    return size + (stat(buffer_string(&log), &status) == 0 ? status.st_size : 0);
}
