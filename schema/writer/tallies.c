/* How many events the session has lost of each stream, also where one row covers a failed commit.
 */
#include "schema/writer/parts.h"

#include "schema/rows/loss_reasons.h"

struct tally {
    struct writer_totals uncommitted;
    uint64_t lost;
    uint64_t stored;
};

void tallies_init(struct writer *writer)
{
    writer->tallies = HASH_MAP_OF(struct tally);
}

void tallies_resume(struct writer *writer)
{
    writer->totals.lost = (uint64_t)SQL_INT(&writer->sql, 0, SELECT_LOST_EVENTS, sql_int(true));
    SQL_ROWS rows = SQL_QUERY(&writer->sql,
                              "SELECT stream_id, events FROM (SELECT process_id, total(events) AS"
                              " events FROM losses WHERE " LOSS_IS_FAULT " GROUP BY 1) JOIN sources"
                              " USING (process_id) WHERE NOT ended GROUP BY process_id");
    while (sql_next(&writer->sql, rows)) {
        struct tally *tally = hash_map_put(&writer->tallies, stream_key(sql_column_blob(rows, 0)));
        if (tally)
            tally->lost = (uint64_t)sqlite3_column_int64(rows, 1);
        sql_check_memory(&writer->sql, tally);
    }
}

void tallies_carry_over_as_lost(struct writer *fresh, struct writer *old)
{
    tallies_settle(old, false);
    hash_map_free(&fresh->tallies);
    fresh->tallies = old->tallies;
    tallies_init(old);
    size_t position = 0;
    for (struct tally *tally; (tally = hash_map_next(&fresh->tallies, &position, NULL));)
        *tally = (struct tally){.lost = tally->lost + tally->stored};
}

static struct map_key key_of(const struct stream_source *source)
{
    return stream_key(text_of_bytes(source->hello->id));
}

void tallies_add(struct writer *writer, const struct stream_source *source,
                 struct writer_totals before)
{
    struct tally *tally = hash_map_put(&writer->tallies, key_of(source));
    if (!tally)
        return;
    tally->uncommitted.events += writer->uncommitted.events - before.events;
    tally->uncommitted.lost += writer->uncommitted.lost - before.lost;
}

void tallies_record_loss(struct writer *writer, const struct process_state *process,
                         const char *reason, int64_t events)
{
    uint64_t before = writer->uncommitted.lost;
    writer_record_loss(writer, process, reason, writer->last_ts, writer->last_ts, events);
    uint64_t lost = writer->uncommitted.lost - before;
    const struct stream_state *stream = (const struct stream_state *)process->streams.next;
    struct tally *tally = hash_map_put(&writer->tallies, stream->key);
    if (tally)
        tally->uncommitted.lost += lost;
    /* tallies_add is about to put it down to the batch's own stream. */
    tally = hash_map_put(&writer->tallies, writer->work.stream->key);
    if (tally)
        tally->uncommitted.lost -= lost;
}

void tallies_settle(struct writer *writer, bool was_committed)
{
    size_t position = 0;
    for (struct tally *tally; (tally = hash_map_next(&writer->tallies, &position, NULL));) {
        tally->lost += tally->uncommitted.lost + (was_committed ? 0 : tally->uncommitted.events);
        tally->stored += was_committed ? tally->uncommitted.events : 0;
        tally->uncommitted = (struct writer_totals){0};
    }
}

void tallies_forget(struct writer *writer, const struct stream_source *source)
{
    hash_map_remove(&writer->tallies, key_of(source));
}

uint64_t writer_lost_of(const struct writer *writer, const struct stream_source *source)
{
    const struct tally *tally = hash_map_get(&writer->tallies, key_of(source));
    return tally ? tally->lost : 0;
}
