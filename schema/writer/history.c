/* Moving events into history and out of it, and how much of the room it may have. */
#include "schema/writer/state.h"

/* When room is short, each of these is one part in so many of what is in use. */
enum {
    LEAST_FOR_DETAIL = 4,
    MOST_FOR_WHOLE = 4,
    LEAST_FOR_WHOLE = 8,
    LEAST_FOR_SAMPLES = 3, /* of the whole steps' part */
};

/* Without a budget, a job's whole steps may take as much as its detail ever has, or else this. */
#define LEAST_WITHOUT_BUDGET ((int64_t)(64 * MIB))

int64_t history_length(const struct writer *writer)
{
    int64_t length = MIN(writer->retention.history, writer->retention.outline);
    return length > writer->retention.keep && !writer->maintenance.is_out_of_room ? length : 0;
}

int64_t history_longest_piece(const struct writer *writer, const struct share *share)
{
    int64_t kept = history_length(writer);
    if (share->history_ts > share->first_ts)
        kept = MIN(kept, writer->time.last_ts - share->history_ts);
    return MIN(kept / 16, HOUR);
}

/* ---- Statistics ---- */

/* By then their names are known to be in use for long, or have been summed with the others. */
#define LEAST_AGE_TO_JOIN (5 * MINUTE)

#define LATER_MINUTES                                                                              \
    " FROM name_stats WHERE bucket_ts > ?1 AND bucket_ts < ?2"                                     \
    " ORDER BY bucket_ts, name_id, process_id LIMIT ?3"

static bool join_minutes_before(struct writer *writer, int64_t end)
{
    struct sql *sql = &writer->sql;
    struct sql_value from = sql_int(end - COARSE_STATS_BUCKET);
    struct sql_value most = sql_int(2 * space_row_limit(&writer->space));
    SQL_RUN(sql,
            "INSERT INTO name_stats SELECT ?1, name_id, process_id, count, total, self, min, max,"
            " histogram" LATER_MINUTES SPAN_STATS_ADD_UP,
            from, sql_int(end), most);
    SQL_RUN(sql,
            "DELETE FROM name_stats WHERE (bucket_ts, name_id, process_id) IN"
            " (SELECT bucket_ts, name_id, process_id" LATER_MINUTES ")",
            from, sql_int(end), most);
    return sql_changes(sql) > 0;
}

static bool coarsen_statistics(struct writer *writer)
{
    const struct expiry *expiry = &writer->expiry;
    int64_t coarse_ts = SQL_META(&writer->sql, "coarse_ts", 0);
    if (history_length(writer) == 0)
        return false;
    /* A first minute that has expired for any job would take the others with it. */
    bool is_whole =
        expiry->whole_outline_ts <= MAX(coarse_ts - COARSE_STATS_BUCKET, writer->time.start_ts);
    if (coarse_ts > 0 && is_whole && join_minutes_before(writer, coarse_ts))
        return true;
    int64_t next = MAX(coarse_ts, expiry->whole_outline_ts);
    next += COARSE_STATS_BUCKET - next % COARSE_STATS_BUCKET;
    int64_t age = MAX((expiry->detail_ts - expiry->outline_ts) / 16, LEAST_AGE_TO_JOIN);
    if (next > expiry->detail_ts - age)
        return false;
    SQL_SET_META(&writer->sql, "coarse_ts", sql_int(next));
    return true;
}

/* ---- Thinning further ---- */

struct least_worth {
    int64_t worth;
    int64_t stretch_id;
    struct time_range range;
};

static bool find_least_worth(struct writer *writer, int64_t share_id, int64_t from_worth,
                             struct least_worth *found)
{
    SQL_ROWS row = SQL_QUERY(&writer->sql,
                             "SELECT worth, stretch_id, ts, ts + dur FROM stretches WHERE"
                             " share_id = ? AND worth >= ? AND kept_for NOTNULL ORDER BY worth, ts",
                             sql_int(share_id), sql_int(from_worth));
    if (!sql_next(&writer->sql, row))
        return false;
    *found = (struct least_worth){sqlite3_column_int64(row, 0),
                                  sqlite3_column_int64(row, 1),
                                  {sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)}};
    return true;
}

/* A step goes on all ranks at once. */
static bool thin_from_worth(struct writer *writer, int64_t share_id, int64_t from_worth)
{
    struct least_worth first;
    if (!find_least_worth(writer, share_id, from_worth, &first))
        return false;
    int64_t bytes = 0;
    for (struct least_worth next = first; bytes < (int64_t)writer->space.step_bytes;) {
        bytes += stretch_thin(writer, next.stretch_id) + (int64_t)KIB;
        if (!find_least_worth(writer, share_id, first.worth, &next) || next.worth != first.worth ||
            next.range.from >= first.range.to)
            break;
    }
    if (first.worth < WORTH_OF_UNUSUAL)
        SQL_RUN(&writer->sql, "UPDATE shares SET least_worth = ?, worth_ts = ? WHERE share_id = ?",
                sql_int(MAX(first.worth, WORTH_OF_COMMON + 1)), sql_int(writer->time.last_ts),
                sql_int(share_id));
    expiry_store(writer, 0, 0, 0);
    return true;
}

/* Of steps that are not judged yet. */
struct latest {
    int64_t bytes;
    int64_t share_id; /* that has most of them */
};

#define LATEST_BYTES                                                                               \
    "SELECT share_id, (SELECT total(bytes) FROM stretches WHERE share_id = shares.share_id"        \
    " AND worth = ? AND kept_for NOTNULL) AS bytes FROM shares WHERE unusual_bytes > 0"

static struct latest find_latest(struct writer *writer, const struct share *share)
{
    struct sql *sql = &writer->sql;
    struct latest latest = {0};
    SQL_ROWS rows = share
                        ? SQL_QUERY(sql, LATEST_BYTES " AND share_id = ?", sql_int(WORTH_OF_LATEST),
                                    sql_int(share->id))
                        : SQL_QUERY(sql, LATEST_BYTES " ORDER BY bytes", sql_int(WORTH_OF_LATEST));
    while (sql_next(sql, rows)) {
        latest.share_id = sqlite3_column_int64(rows, 0);
        latest.bytes += sqlite3_column_int64(rows, 1);
    }
    return latest;
}

/* Samples go first, but some stay to compare hours by. */
static bool thin_least_worth(struct writer *writer, int64_t share_id)
{
    struct share share = share_read(writer, share_id);
    int64_t judged = share_whole_bytes(&share) - find_latest(writer, &share).bytes;
    return thin_from_worth(writer, share_id,
                           share.sampled_bytes * LEAST_FOR_SAMPLES < judged ? WORTH_OF_UNUSUAL : 0);
}

bool history_thin_latest(struct writer *writer, const struct share *share)
{
    struct latest latest = find_latest(writer, share);
    return latest.bytes > 0 && thin_from_worth(writer, latest.share_id, WORTH_OF_LATEST);
}

bool history_crowds_detail(struct writer *writer, const struct share *share, int64_t bytes)
{
    int64_t detail = share ? share->detail_bytes
                           : SQL_INT(&writer->sql, 0, "SELECT sum(detail_bytes) FROM shares");
    detail += find_latest(writer, share).bytes;
    return detail < bytes / LEAST_FOR_DETAIL &&
           detail < (bytes - share_fixed_bytes(writer, share, bytes)) / LEAST_FOR_DETAIL;
}

bool history_thin_further(struct writer *writer, const struct share *share, int64_t bytes)
{
    struct sql *sql = &writer->sql;
    int64_t whole = share
                        ? share_whole_bytes(share)
                        : SQL_INT(sql, 0, "SELECT sum(sampled_bytes + unusual_bytes) FROM shares");
    int64_t latest = find_latest(writer, share).bytes;
    if (latest > bytes / LEAST_FOR_DETAIL)
        return history_thin_latest(writer, share);
    bool is_crowding = history_crowds_detail(writer, share, bytes);
    if (is_crowding && coarsen_statistics(writer))
        return true;
    if (whole - latest <= bytes / (is_crowding ? LEAST_FOR_WHOLE : MOST_FOR_WHOLE))
        return false;
    return thin_least_worth(
        writer, share ? share->id
                      : SQL_INT(sql, 0,
                                "SELECT share_id FROM shares"
                                " ORDER BY sampled_bytes + unusual_bytes DESC LIMIT 1"));
}

static bool bound_without_budget(struct writer *writer, const struct stored_chunks *chunks)
{
    for (size_t index = 0; writer->space.budget == 0 && index < chunks->count; index++) {
        int64_t process_id = chunks->items[index].track.process_id;
        if (index > 0 && process_id == chunks->items[index - 1].track.process_id)
            continue;
        struct share share = share_of_process(writer, process_id);
        if (share.detail_bytes > share.most_detail_bytes)
            SQL_RUN(&writer->sql,
                    "UPDATE shares SET most_detail_bytes = detail_bytes WHERE share_id = ?",
                    sql_int(share.id));
        else if (share_whole_bytes(&share) > MAX(share.most_detail_bytes, LEAST_WITHOUT_BUDGET) &&
                 thin_least_worth(writer, share.id))
            return true;
    }
    return false;
}

/* ---- Into history, and out of it ---- */

bool history_take_detail(struct writer *writer, const struct share *share, int64_t before_ts,
                         int64_t *detail_ts)
{
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    int64_t to = chunks_list_oldest(writer, share, STAGE_DETAIL, before_ts, &chunks);
    to = MAX(MIN(to, writer->time.last_ts), *detail_ts);
    if (chunks.count == 0 && to == *detail_ts)
        return false;
    if (judge_time_of(writer, &chunks))
        return true;
    stored_chunks_sort_by_track(&chunks);
    if (bound_without_budget(writer, &chunks))
        return true;
    thinning_replace_chunks(writer, &chunks);
    *detail_ts = to;
    return true;
}

bool history_end(struct writer *writer, const struct share *share, int64_t before_ts,
                 struct ending *ending)
{
    int64_t from = share ? share->history_ts : writer->expiry.history_ts;
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    int64_t to = chunks_list_oldest(writer, share, STAGE_HISTORY, before_ts, &chunks);
    to = stretches_expire(writer, share, to, &ending->removals);
    while (chunks.count > 0 && chunks.items[chunks.count - 1].last_ts >= to)
        chunks.count--;
    ending->bytes_kept = outline_replace_chunks(writer, &chunks, &ending->removals);
    ending->history_ts = CLAMP(to, from, share ? share->detail_ts : writer->expiry.detail_ts);
    return ending->history_ts > from || ending->removals.count > 0;
}
