/* A process's sums by name, which wait in one row until it is worth writing a row for each. */
#include "schema/writer/state.h"

#define WAITING_TIME (10 * SECOND)

/* Fewer are as quick to write at once, and more would make the waiting row the slower way. */
enum {
    LEAST_WAITING = 8,
    MOST_WAITING = 2048,
};

void statistics_settle(struct writer *writer, struct process_state *process)
{
    span_stats_store(&writer->sql, process->id, &process->stats.sums);
    if (process->stats.waiting_since != 0)
        SQL_RUN(&writer->sql, "DELETE FROM waiting_stats WHERE process_id = ?",
                sql_int(process->id));
    process->stats.waiting_since = 0;
}

/* Expiry knows only of the settled sums, so they must not wait for longer than their detail lasts.
 */
static int64_t waiting_time(const struct writer *writer, const struct process_state *process)
{
    if (!writer->retention.is_rolling)
        return WAITING_TIME;
    return MIN(share_detail_extent(writer, &process->share) / 4, WAITING_TIME);
}

/* Sums that still grow are not worth settling before their minute is over, and expiry leaves that
 * minute alone. But they must not pile up until their rows are too many for a small log. */
static bool has_waited_enough(const struct writer *writer, const struct process_state *process)
{
    const struct statistics *stats = &process->stats;
    int64_t long_ago = writer->time.last_ts - waiting_time(writer, process);
    if (stats->waiting_since == 0 || stats->waiting_since > long_ago)
        return false;
    return stats->changed_ts <= long_ago ||
           (int64_t)stats->sums.count > space_row_limit(&writer->space) ||
           span_stats_first_bucket(&stats->sums) + STATS_BUCKET <= long_ago;
}

void statistics_store(struct writer *writer, struct process_state *process)
{
    size_t count = process->stats.sums.count;
    if (count < LEAST_WAITING || count > MOST_WAITING || has_waited_enough(writer, process)) {
        statistics_settle(writer, process);
        return;
    }
    if (!process->stats.has_new)
        return;
    process->stats.has_new = false;
    process->stats.changed_ts = writer->time.last_ts;
    if (process->stats.waiting_since == 0)
        process->stats.waiting_since = writer->time.last_ts;
    size_t width = span_stats_pack(&writer->buffers.text, &process->stats.sums);
    if (sql_check_memory(&writer->sql, !writer->buffers.text.failed))
        SQL_RUN(&writer->sql, "INSERT OR REPLACE INTO waiting_stats VALUES (?, ?, ?)",
                sql_int(process->id), sql_int((int64_t)width),
                sql_blob(buffer_text(&writer->buffers.text)));
}

void statistics_reload(struct writer *writer, struct process_state *process)
{
    SQL_ROWS row =
        SQL_QUERY(&writer->sql, "SELECT sums, width FROM waiting_stats WHERE process_id = ?",
                  sql_int(process->id));
    if (!sql_next(&writer->sql, row))
        return;
    sql_check_memory(&writer->sql, span_stats_unpack(&process->stats.sums, sql_column_blob(row, 0),
                                                     (size_t)sqlite3_column_int64(row, 1)));
    process->stats.waiting_since = 1;
}
