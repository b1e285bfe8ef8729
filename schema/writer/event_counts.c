/* How many events the session has lost of each stream, also where one row covers a failed commit.
 */
#include "schema/writer/state.h"

struct stream_count {
    struct writer_totals uncommitted;
    uint64_t lost;
    uint64_t stored;
};

void counts_init(struct writer *writer)
{
    writer->counts.by_stream = HASH_MAP_OF(struct stream_count);
}

void counts_resume(struct writer *writer)
{
    /* It takes in the losses whose rows have expired, and so is of the session's whole life. */
    writer->counts.committed.lost = (uint64_t)SQL_INT(
        &writer->sql, 0,
        "SELECT total(events) + (SELECT total(value) FROM meta WHERE key = 'lost_and_expired')"
        " FROM losses WHERE " LOSS_IS_FAULT);
    SQL_FOR_EACH (rows, &writer->sql,
                  "SELECT stream_id, events FROM (SELECT process_id, total(events) AS"
                  " events FROM losses WHERE " LOSS_IS_FAULT " GROUP BY 1) JOIN sources"
                  " USING (process_id) WHERE NOT ended GROUP BY process_id") {
        struct stream_count *count = check_allocated(
            writer, hash_map_put(&writer->counts.by_stream, stream_key(sql_column_blob(rows, 0))));
        if (count)
            count->lost = (uint64_t)sqlite3_column_int64(rows, 1);
    }
}

void counts_carry_over_as_lost(struct writer *fresh, struct writer *old)
{
    counts_settle(old, false);
    hash_map_free(&fresh->counts.by_stream);
    fresh->counts.by_stream = old->counts.by_stream;
    counts_init(old);
    MAP_FOR_EACH (struct stream_count, entry, &fresh->counts.by_stream)
        *entry.value = (struct stream_count){.lost = entry.value->lost + entry.value->stored};
}

void counts_add(struct writer *writer, const struct stream_source *source,
                struct writer_totals before)
{
    struct stream_count *count = hash_map_put(&writer->counts.by_stream, stream_key_of(source));
    if (!count)
        return;
    count->uncommitted.events += writer->counts.uncommitted.events - before.events;
    count->uncommitted.lost += writer->counts.uncommitted.lost - before.lost;
}

void counts_record_loss(struct writer *writer, const struct process_state *process,
                        enum loss_id reason, int64_t events)
{
    uint64_t before = writer->counts.uncommitted.lost;
    writer_record_loss(writer, process, reason, writer->time.last_ts, writer->time.last_ts, events);
    uint64_t lost = writer->counts.uncommitted.lost - before;
    const struct stream_state *stream = (const struct stream_state *)process->streams.next;
    struct stream_count *count = hash_map_put(&writer->counts.by_stream, stream->key);
    if (count)
        count->uncommitted.lost += lost;
    /* counts_add is about to put it down to the batch's own stream. */
    count = hash_map_put(&writer->counts.by_stream, writer->work.stream->key);
    if (count)
        count->uncommitted.lost -= lost;
}

void counts_settle(struct writer *writer, bool was_committed)
{
    MAP_FOR_EACH (struct stream_count, entry, &writer->counts.by_stream) {
        entry.value->lost +=
            entry.value->uncommitted.lost + (was_committed ? 0 : entry.value->uncommitted.events);
        entry.value->stored += was_committed ? entry.value->uncommitted.events : 0;
        entry.value->uncommitted = (struct writer_totals){0};
    }
}

uint64_t writer_lost_of(const struct writer *writer, const struct stream_source *source)
{
    const struct stream_count *count =
        hash_map_get(&writer->counts.by_stream, stream_key_of(source));
    return count ? count->lost : 0;
}
