#include "schema/writer/state.h"

#include "schema/sqlite/sealed_file.h"

#define USUAL_LOG_BYTES ((int64_t)(4 * MIB))
#define KEPT_LOG_BYTES ((int64_t)(16 * MIB))

/* What a commit changes beyond its events. */
#define OVERHEAD_BYTES (16 * PAGE_BYTES)

/* Past this much of one transaction, pages go to the log before it is known whether they fit. */
#define MOST_HELD_BYTES ((int64_t)(32 * MIB))

enum {
    READER_PATIENCE_MS = 100,
    BLOCKED_PATIENCE_MS = 5,
};

static int note_log_size(void *context, sqlite3 *db, const char *name, int frames)
{
    (void)db;
    (void)name;
    ((struct writer *)context)->space.log_bytes = frames * FRAME_BYTES;
    return SQLITE_OK;
}

static void limit_file(struct writer *writer)
{
    sql_set_pragma(&writer->sql, "max_page_count",
                   MIN(writer->space.file_limit / PAGE_BYTES, INT32_MAX));
}

void space_set_budget(struct writer *writer, int64_t budget)
{
    struct space *space = &writer->space;
    space->budget = budget;
    budget = budget > 0 ? CLAMP(budget, MIN_SESSION_BUDGET, INT64_MAX / 4) : INT64_MAX / 4;
    /* One batch must fit in the log, so a small budget gives it more than its tenth. */
    space->log_limit = MAX(budget / 10, MIN(budget / 8 * 3, (int64_t)(6 * MIB)));
    int64_t log_index_bytes = space->log_limit / 256 + (int64_t)(32 * KIB);
    space->file_limit = budget + budget / 10 - space->log_limit - log_index_bytes;
    space->reserve = MIN(MAX(space->file_limit / 32, space->log_limit / 4), MOST_HELD_BYTES * 8);
    space->outline_share = space->file_limit / OUTLINE_FRACTION;
    space->step_bytes = (size_t)MIN(space->log_limit / 8, (int64_t)MIB);
    if (writer->sql.error)
        return;
    sqlite3_wal_hook(writer->sql.db, note_log_size, writer);
    limit_file(writer);
    sql_set_pragma(&writer->sql, "journal_size_limit", MIN(space->log_limit, KEPT_LOG_BYTES));
    /* A statement with a trigger keeps a journal of its own, which is not worth a file. */
    sql_script(&writer->sql, "PRAGMA temp_store = MEMORY");
    /* In KiB, as SQLite takes a number of pages that is a multiple of 256 for "never". */
    sql_set_pragma(&writer->sql, "cache_spill", -MOST_HELD_BYTES / (int64_t)KIB);
}

struct file_use space_measure(struct writer *writer)
{
    int64_t size = PAGE_BYTES * SQL_INT(&writer->sql, 0, "PRAGMA page_count");
    int64_t unused = PAGE_BYTES * SQL_INT(&writer->sql, 0, "PRAGMA freelist_count");
    writer->space.room = MAX(writer->space.file_limit - size, 0) + unused;
    return (struct file_use){size, size - unused};
}

void space_shrink(struct writer *writer, int64_t bytes)
{
    sql_set_pragma(&writer->sql, "incremental_vacuum",
                   CLAMP(bytes, PAGE_BYTES, (int64_t)writer->space.step_bytes) / PAGE_BYTES);
    limit_file(writer);
    space_measure(writer);
}

/* ---- The log ---- */

void space_empty_log(struct writer *writer)
{
    struct space *space = &writer->space;
    sqlite3 *db = writer->sql.db;
    sqlite3_busy_timeout(db, space->is_log_held ? BLOCKED_PATIENCE_MS : READER_PATIENCE_MS);
    int code = sqlite3_wal_checkpoint_v2(db, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL);
    sqlite3_busy_timeout(db, WRITER_PATIENCE_MS);
    space->is_log_held = code == SQLITE_BUSY;
    if (code == SQLITE_OK)
        space->log_bytes = 0;
}

/* Without patience this is a passive checkpoint, but one whose writes can be gathered. */
static void move_log_to_file(sqlite3 *db)
{
    sqlite3_busy_timeout(db, 0);
    sqlite3_wal_checkpoint_v2(db, NULL, SQLITE_CHECKPOINT_FULL, NULL, NULL);
    sqlite3_busy_timeout(db, WRITER_PATIENCE_MS);
}

void space_tend_log(struct writer *writer)
{
    struct space *space = &writer->space;
    if (space->log_bytes > MIN(space->log_limit / 4, KEPT_LOG_BYTES))
        space_empty_log(writer);
    else if (space->log_bytes > USUAL_LOG_BYTES)
        move_log_to_file(writer->sql.db);
    else
        space->is_log_held = false;
}

static int64_t status_of(struct writer *writer, int which, bool should_reset)
{
    int current = 0;
    int highest = 0;
    sqlite3_db_status(writer->sql.db, which, &current, &highest, should_reset);
    return current;
}

void space_begin(struct writer *writer)
{
    if (writer->sql.db)
        status_of(writer, SQLITE_DBSTATUS_CACHE_SPILL, true);
    writer->space.expected_bytes = writer->space.largest_batch_bytes = 0;
    /* Without memory, even the rolling back of a step of maintenance can fail. */
    if (!writer->sql.error && !sqlite3_get_autocommit(writer->sql.db))
        writer_undo(writer);
    SQL_RUN(&writer->sql, "BEGIN IMMEDIATE");
    sealed_file_gather_log(&writer->sql);
}

/* No reader may cost an event, so until there is a new file, a held log may outgrow its limit. */
static int64_t room_beyond_limit(const struct space *space, enum commit_kind kind)
{
    if (!space->is_log_held)
        return INT64_MIN;
    int64_t most_of_floor = kind == COMMIT_USUAL ? 0 : (int64_t)MIB;
    return MIN(saturating_add(space->disk.brief, most_of_floor), space->log_limit);
}

static bool fits_in_log(struct writer *writer, enum commit_kind kind)
{
    const struct space *space = &writer->space;
    int64_t room = MAX(space->log_limit - space->log_bytes, room_beyond_limit(space, kind)) -
                   status_of(writer, SQLITE_DBSTATUS_CACHE_SPILL, false) * FRAME_BYTES;
    if (status_of(writer, SQLITE_DBSTATUS_CACHE_USED, false) <= room)
        return true;
    /* That leaves the changed pages alone in the cache. */
    sqlite3_db_release_memory(writer->sql.db);
    return status_of(writer, SQLITE_DBSTATUS_CACHE_USED, false) <= room;
}

static void fail_as_too_large(struct sql *sql)
{
    sql_fail(sql, -EDQUOT, "a burst of events does not fit the session's budget; raise --max-size");
}

void space_commit(struct writer *writer, enum commit_kind kind)
{
    struct sql *sql = &writer->sql;
    /* Nothing has gone to the disk yet, so it is the file's own limit that SQLite has met. */
    if (sql->error == -ENOSPC && writer->space.budget > 0 &&
        status_of(writer, SQLITE_DBSTATUS_CACHE_SPILL, false) == 0) {
        sql->error = 0;
        fail_as_too_large(sql);
    }
    if (!sql->error && !fits_in_log(writer, kind)) {
        if (writer->space.is_log_held && writer->space.disk.brief < writer->space.log_limit)
            sql_fail(sql, -EDEADLK,
                     "a reader is holding a transaction, and the disk has no room to carry on "
                     "beside it; end that reader, or free some space");
        else
            fail_as_too_large(sql);
    }
    if (truncation_is_found(writer))
        sql_fail(sql, -EBADMSG, "its file or log was cut short");
    SQL_RUN(sql, "COMMIT");
}

/* Each new name changes a page of an index, so the same events take more of the log as the file
 * grows. Once they no longer fit, they never would again, unless the oldest detail made way. */
void space_note_commit(struct writer *writer, int64_t log_bytes)
{
    struct space *space = &writer->space;
    space->last_commit_bytes = log_bytes;
    if (!writer->retention.is_rolling || log_bytes < space->log_limit / 2 ||
        log_bytes < 2 * space->expected_bytes)
        return;
    writer->expiry.is_crowded = true;
}

/* ---- Foreseeing what a batch takes ---- */

/* A value may be all noise, which does not compress. */
static size_t argument_bytes(const Profd__Thread *thread)
{
    size_t bits = 0;
    for (size_t index = 0; index < thread->n_arg_value; index++) {
        int64_t value = thread->arg_value[index];
        bits += (size_t)(64 - __builtin_clrsbll(value));
    }
    return 2 * thread->n_arg_value + bits / 8;
}

int64_t space_expected_for(const Profd__Batch *batch)
{
    size_t bytes = batch->n_name_text * 160 + batch->n_threads * 400 + batch->n_modules * 200;
    for (size_t index = 0; index < batch->n_strings; index++)
        bytes += 3 * batch->strings[index].len;
    for (size_t index = 0; index < batch->n_threads; index++) {
        const Profd__Thread *thread = batch->threads[index];
        bytes += 6 * thread->n_span_start + argument_bytes(thread);
        bytes += thread->packed ? profd__packed_spans__get_packed_size(thread->packed) : 0;
        for (size_t point = 0; point < thread->point_kind.len; point++)
            bytes += points_expected_bytes(thread->point_kind.data[point]);
    }
    for (size_t index = 0; batch->gpu && index < batch->gpu->n_strings; index++)
        bytes += 3 * batch->gpu->strings[index].len + 100;
    if (batch->stacks) {
        size_t packed = profd__stacks__get_packed_size(batch->stacks);
        size_t names = stacks_name_bytes(batch->stacks);
        bytes += 3 * MAX(packed, names);
    }
    return (int64_t)(bytes + (batch->gpu ? 24 * batch->gpu->kind.len : 0));
}

void space_expect(struct writer *writer, const Profd__Batch *batch)
{
    struct space *space = &writer->space;
    int64_t bytes = writer->retention.is_rolling ? space_expected_for(batch) : 0;
    space->expected_bytes += bytes;
    space->largest_batch_bytes = MAX(space->largest_batch_bytes, bytes);
}

bool writer_has_room(const struct writer *writer, const Profd__Batch *batch)
{
    const struct space *space = &writer->space;
    if (!writer->retention.is_rolling)
        return true;
    int64_t own = space_expected_for(batch);
    /* A batch that may prove too large has a commit to itself, so that no other job fails with it.
     */
    if (writer->transaction.is_open && MAX(own, space->largest_batch_bytes) > space->log_limit / 8)
        return false;
    int64_t expected = space->expected_bytes + own + OVERHEAD_BYTES;
    int64_t in_log = MAX(expected, space->last_commit_bytes + space->last_commit_bytes / 4);
    int64_t log_room = space->log_limit - space->log_bytes;
    /* Page splits can double a commit, which is reason enough to empty a small log first. */
    in_log = MAX(in_log, MIN(2 * space->last_commit_bytes, space->log_limit));
    /* Committing more often would only fill a log that stays held the sooner. */
    if (writer->rewrite.status.cause == REWRITE_LOG_HELD)
        log_room = space->log_limit / 2;
    return expected <= space->room && in_log <= log_room;
}

void writer_set_spare_disk(struct writer *writer, struct spare_disk disk)
{
    writer->space.disk = disk;
}
