/*
 * Carrying on in a new file, when a reader keeps the write-ahead log from starting over, or when
 * the file or its log has been deleted.
 *
 * The session is copied page by page, in turns between commits, and SQLite repeats each commit in
 * the part that is already copied. The copy then takes the session's name. A reader keeps the old
 * file, which goes when it is closed.
 */
#include "schema/writer/state.h"

#include "common/clock.h"
#include "schema/session/session_file.h"
#include "schema/sqlite/sealed_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define RETRY_PERIOD SECOND
#define DAMAGE_RETRY_PERIOD MINUTE

/* A log is not worth a new file before it has this size, if the budget lets it get there. */
#define TOLERATED_LOG_BYTES ((int64_t)(64 * MIB))

/* This much is copied in any turn, so a small session never outgrows its log. */
#define LEAST_TURN_BYTES ((int64_t)(8 * MIB))

static const char *const suffixes[WATCHED_COUNT] = {"", "-wal", "-shm"};

/* ---- Noticing ---- */

/* 0 if it is gone. The number cannot pass to another file while the writer has this one open. */
static uint64_t inode_of(const struct writer *writer, size_t file, uint64_t if_unknown)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", writer->path, suffixes[file]);
    struct stat status;
    if (stat(path, &status) == 0)
        return status.st_ino;
    return errno == ENOENT ? 0 : if_unknown;
}

void rewrite_watch_files(struct writer *writer)
{
    for (size_t file = 0; file < COUNT_OF(suffixes); file++)
        writer->rewrite.inodes[file] = inode_of(writer, file, 0);
    writer->rewrite.least_size = PAGE_BYTES;
}

static bool is_gone(const struct writer *writer, size_t file)
{
    uint64_t own = writer->rewrite.inodes[file];
    return own != 0 && inode_of(writer, file, own) != own;
}

static enum rewrite_cause find_cause(struct writer *writer)
{
    if (is_gone(writer, WATCHED_FILE))
        return REWRITE_FILE_DELETED;
    if (is_gone(writer, WATCHED_LOG) || is_gone(writer, WATCHED_LOG_INDEX))
        return REWRITE_LOG_DELETED;
    const struct space *space = &writer->space;
    if (!space->is_log_held || writer->time.is_finished)
        return REWRITE_NOT_NEEDED;
    int64_t tolerated = MAX(space_measure(writer).size, TOLERATED_LOG_BYTES);
    return space->log_bytes > MIN(space->log_limit / 4, tolerated) ? REWRITE_LOG_HELD
                                                                   : REWRITE_NOT_NEEDED;
}

const char *rewrite_cause_text(enum rewrite_cause cause)
{
    static const char *const texts[] = {
        [REWRITE_NOT_NEEDED] = "",
        [REWRITE_LOG_HELD] = "a reader is holding a transaction",
        [REWRITE_FILE_DELETED] = "its file was deleted or moved",
        [REWRITE_FILE_DAMAGED] =
            "its file or log was cut short or damaged, and what it held is lost",
        [REWRITE_LOG_DELETED] = "its write-ahead log was deleted",
    };
    return texts[cause];
}

/* ---- Copying ---- */

void rewrite_end(struct writer *writer)
{
    struct rewrite *rewrite = &writer->rewrite;
    sqlite3_backup_finish(rewrite->backup);
    rewrite->backup = NULL;
    sql_close(&rewrite->copy);
    if (rewrite->path.size > 0) {
        close(rewrite->file);
        unlink(buffer_string(&rewrite->path));
    }
    buffer_free(&rewrite->path);
}

static void begin_copy(struct writer *writer)
{
    struct rewrite *rewrite = &writer->rewrite;
    struct sql *copy = &rewrite->copy;
    AUTO_BUFFER path = {0};
    buffer_printf(&path, "%s" SESSION_REWRITE_SUFFIX, writer->path);
    if (!sql_check_memory(copy, !path.failed))
        return;
    unlink(buffer_string(&path));
    rewrite->file = open(buffer_string(&path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    if (rewrite->file < 0) {
        sql_fail(copy, -errno, "%m");
        return;
    }
    rewrite->path = path;
    path = (struct buffer){0};
    session_file_connect(copy, buffer_string(&rewrite->path), SQLITE_OPEN_READWRITE);
    /* The lock keeps readers out from when the copy has the name until the old log is gone. */
    sql_script(copy, "PRAGMA journal_mode = OFF; PRAGMA synchronous = NORMAL;"
                     "PRAGMA locking_mode = EXCLUSIVE");
    sealed_file_expect_copy(copy, &writer->sql);
    if (!copy->error &&
        !(rewrite->backup = sqlite3_backup_init(copy->db, "main", writer->sql.db, "main")))
        sql_note_error(copy);
}

/* True once the copy is whole and on the disk. */
static bool copy_until(struct rewrite *rewrite, int64_t deadline)
{
    int code = SQLITE_OK;
    do {
        code = sqlite3_backup_step(rewrite->backup, (int)(LEAST_TURN_BYTES / PAGE_BYTES));
        /* Otherwise the last step would wait for all of it to reach the disk. */
        sync_file_range(rewrite->file, 0, 0, SYNC_FILE_RANGE_WRITE);
    } while (code == SQLITE_OK && monotonic_now() < deadline);
    if (code != SQLITE_OK && code != SQLITE_DONE)
        sql_fail(&rewrite->copy, code == SQLITE_CORRUPT ? -EBADMSG : -EIO, "%s",
                 sqlite3_errstr(code));
    return code == SQLITE_DONE;
}

/* ---- Changing over ---- */

/* After a crash between these steps, the old log only repeats pages that the copy has. */
static void give_name(struct writer *writer)
{
    struct rewrite *rewrite = &writer->rewrite;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.displaced", writer->path);
    /* Whatever someone has put in the session's place is not the writer's to destroy. */
    if (is_gone(writer, WATCHED_FILE))
        rename(writer->path, name);
    if (rename(buffer_string(&rewrite->path), writer->path) < 0)
        sql_fail(&rewrite->copy, -errno, "%m");
    for (size_t file = WATCHED_LOG; file < COUNT_OF(suffixes) && !rewrite->copy.error; file++) {
        snprintf(name, sizeof name, "%s%s", writer->path, suffixes[file]);
        unlink(name);
    }
}

/* For whoever still has the old file open, or has moved it elsewhere. */
static void leave_note(struct sql *old, int64_t last_ts)
{
    SQL_RUN(old, "INSERT INTO losses (ts, dur, reason) VALUES (?, 0, 'replaced')",
            sql_int(last_ts));
    sqlite3_wal_checkpoint_v2(old->db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
}

static void change_over(struct writer *writer)
{
    struct rewrite *rewrite = &writer->rewrite;
    give_name(writer);
    if (rewrite->copy.error)
        return;
    rewrite_end(writer);
    CLEANUP(sql_close) struct sql other;
    if (session_file_open(&other, writer->path, true) < 0) {
        sql_fail(&rewrite->copy, other.error, "%s", other.failure.message);
        return;
    }
    struct sql old = writer->sql;
    writer->sql = other;
    other = old;
    leave_note(&other, writer->time.last_ts);
    sqlite3_busy_timeout(writer->sql.db, WRITER_PATIENCE_MS);
    writer->space.log_bytes = 0;
    writer->space.is_log_held = false;
    space_set_budget(writer, writer->space.budget);
    space_measure(writer);
    rewrite_watch_files(writer);
    writer->maintenance.resumes = 0;
    rewrite->status.failure.message[0] = '\0';
    rewrite->status.count++;
    rewrite->status.last_time = monotonic_now();
    rewrite->status.last_cause = rewrite->status.cause;
    rewrite->status.cause = REWRITE_NOT_NEEDED;
}

/* A reader keeps the old file afterwards, so the two must fit above the floor for good. */
static int64_t room_for_copy(const struct writer *writer)
{
    const struct spare_disk *disk = &writer->space.disk;
    return writer->rewrite.status.cause == REWRITE_LOG_HELD ? disk->lasting : disk->brief;
}

bool rewrite_if_needed(struct writer *writer, int64_t patience)
{
    struct rewrite *rewrite = &writer->rewrite;
    struct rewrite_status *status = &rewrite->status;
    if (writer->transaction.is_open || writer->sql.error)
        return false;
    status->cause = truncation_is_found(writer) ? REWRITE_NOT_NEEDED : find_cause(writer);
    status->lacks_room = status->cause != REWRITE_NOT_NEEDED && !rewrite->backup &&
                         space_measure(writer).size > room_for_copy(writer);
    if (status->cause == REWRITE_NOT_NEEDED || status->lacks_room) {
        failure_describe(&status->failure, "%s", status->lacks_room ? "the disk has no room" : "");
        rewrite_end(writer);
        return false;
    }
    if (monotonic_now() < rewrite->next_attempt)
        return false;
    if (!rewrite->backup) {
        sql_init(&rewrite->copy, NULL);
        begin_copy(writer);
    }
    if (!rewrite->copy.error && copy_until(rewrite, saturating_add(monotonic_now(), patience)))
        change_over(writer);
    if (rewrite->copy.error) {
        status->failure = rewrite->copy.failure;
        status->is_damaged = rewrite->copy.error == -EBADMSG;
        rewrite_end(writer);
        rewrite->next_attempt =
            monotonic_now() + (status->is_damaged ? DAMAGE_RETRY_PERIOD : RETRY_PERIOD);
    }
    return rewrite->backup != NULL;
}

int rewrite_before_leaving(struct writer *writer, struct failure *failure)
{
    if (!is_gone(writer, WATCHED_FILE) && !is_gone(writer, WATCHED_LOG) &&
        !is_gone(writer, WATCHED_LOG_INDEX)) {
        rewrite_end(writer);
        return 0;
    }
    rewrite_if_needed(writer, INT64_MAX);
    const struct rewrite_status *status = &writer->rewrite.status;
    if (status->cause == REWRITE_NOT_NEEDED)
        return 0;
    return FAIL(failure, -EIO, "%s, and it cannot be written again: %s",
                rewrite_cause_text(status->cause), status->failure.message);
}
