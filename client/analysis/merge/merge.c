/* Surveys the members, settles their clocks, and indexes what the window needs of each. */
#include "client/analysis/merge/merge_parts.h"

#include "schema/rows/loss_reasons.h"
#include "schema/session/session_file.h"

#include <stdio.h>

/* Two clocks cannot be read at once, so this much between them means nothing. */
#define READING_ERROR (20 * MICROSECOND)

struct recorded {
    size_t member;
    struct time_range range;
};

struct merge *merge_new(struct notices *notices)
{
    struct merge *merge = malloc(sizeof *merge);
    if (merge)
        *merge = (struct merge){.listed = HASH_MAP_OF(bool),
                                .notices = notices,
                                .index.recorded = HASH_MAP_OF(struct recorded)};
    return merge;
}

void merge_free(struct merge *merge)
{
    if (!merge)
        return;
    for (size_t index = 0; index < merge->members.count; index++) {
        struct source *source = &merge->sources[index];
        lease_release(&source->lease);
        free(source->label);
        free(source->host);
        free(source->boot_id);
        member_free(&merge->members.items[index]);
    }
    member_readers_close(&merge->readers);
    free(merge->members.items);
    free(merge->sources);
    free(merge->clocks);
    hash_map_free(&merge->listed);
    free(merge);
}

/* ---- The survey ---- */

static char *copy_or_null(sqlite3_stmt *row, int column)
{
    struct text text = sql_column_text(row, column);
    return text.size > 0 ? strdup(text.data) : NULL;
}

static bool is_a_time(int64_t value)
{
    return value > -CHUNK_MAX_TIME / 2 && value < CHUNK_MAX_TIME / 2;
}

/* The wall clock is taken as it was last set, which is the likeliest to be right. */
static void read_clock(struct source *source, struct sql *sql)
{
    SQL_ROWS row = SQL_QUERY(
        sql, "SELECT coalesce((SELECT value FROM meta WHERE key = 'host'), (SELECT min(host) FROM"
             " processes)), (SELECT value FROM meta WHERE key = 'boot_id'),"
             " (SELECT wall_ts - ts FROM wall_clock ORDER BY ts DESC)");
    if (!sql_next(sql, row))
        return;
    source->host = copy_or_null(row, 0);
    source->boot_id = copy_or_null(row, 1);
    int64_t drift = sqlite3_column_int64(row, 2);
    source->drift = drift > READING_ERROR || drift < -READING_ERROR ? drift : 0;
    source->clock_offset = SQL_META(sql, "clock_offset", 0);
    source->is_imported = SQL_META(sql, "imported", 0);
    if (!is_a_time(source->drift) || !is_a_time(source->clock_offset) ||
        !is_a_time(source->session.last_ts))
        sql_fail(sql, -EBADMSG, "its times are out of range; use another copy");
}

static int survey(struct merge *merge, size_t index)
{
    struct source *source = &merge->sources[index];
    struct reader *reader = member_open(&merge->members, index);
    struct sql *sql = &reader->sql;
    sql_script(sql, "BEGIN");
    if (SQL_INT(sql, 0, "PRAGMA application_id") == PLAIN_EXPORT_APPLICATION_ID)
        sql_fail(sql, -EINVAL, "it is a plain export; give the session that it was made from");
    reader_summarise(reader, &source->session);
    read_clock(source, sql);
    sql_script(sql, "COMMIT");
    if (!sql->error && !session_is_stopped(&source->session)) {
        member_take_lease(merge, index);
        source->is_up_to_date =
            merge->request->flush(merge->request->context, merge->members.items[index].path,
                                  source->label, reader, &source->session);
    }
    return sql->error ? merge_give_up(merge, index, sql->failure.message) : 0;
}

/* Live members end together, at the moment up to which all of them are stored. */
static size_t summarise(struct merge *merge)
{
    struct session_summary *whole = &merge->session->summary;
    *whole = (struct session_summary){"", "stopped", INT64_MAX, INT64_MAX, 0};
    int64_t live_until = INT64_MAX;
    int64_t furthest_ahead = INT64_MIN;
    size_t count = 0;
    for (size_t index = 0; index < merge->members.count; index++) {
        const struct source *source = &merge->sources[index];
        int64_t shift = merge->members.items[index].shift;
        if (source->is_skipped)
            continue;
        count++;
        whole->start_ts = MIN(whole->start_ts, source->session.start_ts + shift);
        whole->first_ts = MIN(whole->first_ts, source->session.first_ts + shift);
        int64_t correction = merge->clocks ? merge->clocks[source->clock].correction : 0;
        if (source->is_up_to_date) {
            live_until = MIN(live_until, source->session.last_ts + shift - correction);
            furthest_ahead = MAX(furthest_ahead, correction);
        } else {
            whole->last_ts = MAX(whole->last_ts, source->session.last_ts + shift);
        }
        if (!session_is_stopped(&source->session))
            snprintf(whole->state, sizeof whole->state, "recording");
    }
    whole->last_ts = MAX(whole->last_ts, live_until < INT64_MAX ? live_until + furthest_ahead : 0);
    whole->last_ts = MAX(whole->last_ts, whole->first_ts);
    snprintf(whole->name, sizeof whole->name, "%zu %s", count,
             plural((int64_t)count, "session", "sessions"));
    return count;
}

/* ---- The index ---- */

/* Overlapping sessions of one host each have their own copy of its events. */
static void note_doubled_processes(struct merge *merge, size_t index, struct sql *sql)
{
    const struct source *source = &merge->sources[index];
    int64_t shift = merge->members.items[index].shift;
    SQL_FOR_EACH (
        rows, sql,
        "SELECT identity, start_ts, last_ts, pid FROM main.processes WHERE identity NOT NULL") {
        struct time_range own = {
            MAX(MAX(sqlite3_column_int64(rows, 1), source->session.first_ts) + shift,
                merge->index.range.from),
            MIN(MIN(sqlite3_column_int64(rows, 2), source->session.last_ts) + shift,
                merge->index.range.to)};
        struct map_key key =
            MAP_KEY(text_hash(sql_column_text(rows, 0)), sqlite3_column_int64(rows, 3));
        struct recorded *earlier =
            own.from < own.to ? hash_map_put(&merge->index.recorded, key) : NULL;
        if (!earlier)
            continue;
        bool is_doubled = earlier->range.from < own.to && own.from < earlier->range.to;
        if (is_doubled && !merge->index.has_doubled_process)
            NOTICE(merge->notices,
                   "%s and %s both recorded pid %lld at the same time, so its events count twice; "
                   "give one session of each process",
                   merge->sources[earlier->member].label, source->label,
                   sqlite3_column_int64(rows, 3));
        merge->index.has_doubled_process |= is_doubled;
        *earlier = (struct recorded){index, own};
    }
}

static void add_loss(struct merge *merge, int64_t from, int64_t to, enum loss_id reason,
                     int64_t host_id)
{
    if (from < to)
        SQL_RUN(&merge->session->reader.sql, "INSERT INTO losses VALUES (?, ?, NULL, NULL, ?, ?)",
                sql_int(from), sql_int(to - from), sql_string(loss_reasons[reason].name),
                sql_int_or_null(host_id));
}

/* A process that ran on outside its own session must not look idle beside the others. */
static void add_unrecorded_time(struct merge *merge, size_t index, struct sql *sql)
{
    const struct session_summary *own = &merge->sources[index].session;
    int64_t shift = merge->members.items[index].shift;
    int64_t host_id = members_host_of(&merge->members, &merge->members.items[index]);
    int64_t earliest = SQL_INT(sql, own->start_ts, "SELECT min(start_ts) FROM main.processes");
    add_loss(merge, MAX(saturating_add(earliest, shift), merge->session->summary.start_ts),
             own->start_ts + shift, LOSS_NOT_RECORDED, host_id);
    if (!session_is_stopped(own))
        return;
    int64_t latest = SQL_INT(sql, own->last_ts, "SELECT max(ifnull(end_ts, ?)) FROM main.processes",
                             sql_int(INT64_MAX));
    add_loss(merge, own->last_ts + shift,
             MIN(saturating_add(latest, shift), merge->session->summary.last_ts), LOSS_NOT_RECORDED,
             host_id);
}

static int index_member(struct merge *merge, size_t index)
{
    struct reader *reader = member_open(&merge->members, index);
    sql_script(&reader->sql, "BEGIN");
    index_add(merge, index, reader);
    if (reader->sql.error)
        return merge_give_up(merge, index, reader->sql.failure.message);
    if (merge->index.depth != INDEX_STEPS) {
        note_doubled_processes(merge, index, &reader->sql);
        add_unrecorded_time(merge, index, &reader->sql);
    }
    sql_script(&reader->sql, "COMMIT");
    reader_shed_memory(reader);
    return 0;
}

static int index_members(struct merge *merge)
{
    size_t count = merge->members.count;
    AUTO_FREE bool *wanted = calloc(count, sizeof *wanted);
    if (!wanted)
        return merge_lacks_memory(merge);
    index_choose_range(merge, wanted);
    int result = 0;
    for (size_t index = 0; index < count && result == 0 && !merge->session->reader.sql.error;
         index++) {
        merge->members.items[index].offsets = merge->index.next;
        if (wanted[index])
            result = index_member(merge, index);
        notices_progress(merge->notices, "merging", index, count);
    }
    return result;
}

static void describe_member(struct merge *merge, size_t index)
{
    const struct source *source = &merge->sources[index];
    const struct member *member = &merge->members.items[index];
    const struct host_clock *clock = &merge->clocks[source->clock];
    struct sql *sql = &merge->session->reader.sql;
    if (source->is_skipped) {
        SQL_RUN(sql, "INSERT INTO sessions (session, path, skipped) VALUES (?, ?, 1)",
                sql_string(source->label), sql_string(member->path));
        return;
    }
    SQL_RUN(sql, "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
            sql_string(source->label), sql_string(member->path), sql_string(source->host),
            sql_int(source->session.start_ts + member->shift),
            sql_int(source->session.last_ts + member->shift), sql_int(member->shift),
            sql_int(clock->correction),
            clock->matches > 0 ? sql_int(clock->uncertainty) : sql_null(),
            sql_string(clock->aligned_by));
}

static int report_none_readable(struct merge *merge)
{
    return FAIL_WITH_NOTICE(merge->notices, -EIO, "none of the sessions can be read");
}

static int describe_whole(struct merge *merge)
{
    struct sql *sql = &merge->session->reader.sql;
    const struct session_summary *whole = &merge->session->summary;
    size_t count = merge->members.count;
    size_t skipped = 0;
    bool is_all_imported = true;
    for (size_t index = 0; index < count; index++) {
        const struct source *source = &merge->sources[index];
        skipped += source->is_skipped;
        is_all_imported &= source->is_skipped || source->is_imported;
        describe_member(merge, index);
    }
    if (skipped > 0)
        add_loss(merge, whole->start_ts, whole->last_ts, LOSS_UNREADABLE, 0);
    SQL_SET_META(sql, "name", sql_string(whole->name));
    SQL_SET_META(sql, "state", sql_string(whole->state));
    SQL_SET_META(sql, "release", sql_string(PROFD_RELEASE));
    SQL_SET_META(sql, "start_ts", sql_int(whole->start_ts));
    SQL_SET_META(sql, "last_ts", sql_int(whole->last_ts));
    if (is_all_imported)
        SQL_SET_META(sql, "imported", sql_int(1));
    if (whole->first_ts > whole->start_ts)
        SQL_SET_META(sql, "outline_ts", sql_int(whole->first_ts));
    return skipped < count ? 0 : report_none_readable(merge);
}

static int settle_clocks(struct merge *merge)
{
    if (summarise(merge) == 0)
        return report_none_readable(merge);
    int result = clocks_find(merge);
    summarise(merge);
    if (result == 0 && merge->request->aligns_clocks)
        result = clocks_align(merge);
    if (result == 0 && summarise(merge) == 0)
        return report_none_readable(merge);
    if (result == 0 && merge->session->summary.start_ts < 0)
        return FAIL_WITH_NOTICE(
            merge->notices, -EIO,
            "the offsets move a session to before 1970; move the others forward");
    return result;
}

int merge_open(struct merge *merge, const struct merge_request *request, struct session *session)
{
    struct reader *reader = &session->reader;
    merge->request = request;
    merge->session = session;
    merge->members.skip = request->on_damage;
    merge->members.open = member_open;
    reader_init(reader, NULL);
    index_begin(merge);
    int result = 0;
    for (size_t index = 0; index < merge->members.count && result == 0; index++) {
        result = survey(merge, index);
        notices_progress(merge->notices, "opening", index, merge->members.count);
    }
    if (result == 0)
        result = settle_clocks(merge);
    if (result == 0)
        result = index_members(merge);
    if (result == 0)
        result = describe_whole(merge);
    index_finish(merge);
    hash_map_free(&merge->index.recorded);
    reader->members = &merge->members;
    if (result == 0 && reader->sql.error)
        return FAIL_WITH_NOTICE(
            merge->notices, -EIO,
            "cannot index the sessions: %s; give TMPDIR a folder with room, or ask "
            "for a shorter window",
            reader->sql.failure.message);
    if (result == 0)
        reader_summarise(reader, &session->summary);
    return result;
}
