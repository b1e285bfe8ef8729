/* Which times a session records: from its start to its stop, less its pauses. */
#include "schema/writer/parts.h"

#include "common/clock.h"

static struct pause *pause_at(const struct writer *writer, int64_t ts)
{
    for (size_t index = writer->pause_count; index-- > 0;) {
        if (ts >= writer->pauses[index].start)
            return ts < writer->pauses[index].end ? &writer->pauses[index] : NULL;
    }
    return NULL;
}

bool timeline_keeps_slowly(struct writer *writer, int64_t ts, int64_t dur)
{
    if (!overlaps_window(ts, dur, writer->start_ts, writer->stop_ts))
        return false;
    struct pause *pause = pause_at(writer, ts);
    if (!pause || ts + dur > pause->end)
        return true;
    pause->events++;
    pause->has_changed = true;
    return false;
}

int64_t timeline_next_recorded(const struct writer *writer, int64_t ts)
{
    ts = MAX(ts, writer->start_ts);
    const struct pause *pause = pause_at(writer, ts);
    return pause ? pause->end : ts;
}

bool timeline_is_paused(const struct writer *writer)
{
    return writer->plain_from == WRITER_NEVER;
}

void timeline_add_pause(struct writer *writer, struct pause pause)
{
    if (!sql_check_memory(&writer->sql, ARRAY_RESERVE(writer->pauses, writer->pause_capacity,
                                                      writer->pause_count + 1)))
        return;
    writer->pauses[writer->pause_count++] = pause;
    writer->plain_from = pause.end;
}

void timeline_store(struct writer *writer)
{
    for (size_t index = 0; index < writer->pause_count; index++) {
        const struct pause *pause = &writer->pauses[index];
        if (!pause->has_changed && pause->end != WRITER_NEVER)
            continue;
        int64_t end = CLAMP(pause->end, pause->start, writer->last_ts);
        SQL_RUN(&writer->sql, "DELETE FROM losses WHERE ts = ? AND reason = 'paused'",
                sql_int(pause->start));
        SQL_RUN(&writer->sql, "INSERT INTO losses VALUES (?, ?, NULL, ?, 'paused', NULL)",
                sql_int(pause->start), sql_int(end - pause->start), sql_int(pause->events));
    }
}

int64_t writer_advance(struct writer *writer, int64_t time)
{
    writer_begin(writer);
    int64_t ts = MIN(time + writer->clock_offset, writer->stop_ts);
    writer->last_ts = MAX(writer->last_ts, ts);
    return ts;
}

void writer_set_paused(struct writer *writer, bool is_paused, int64_t time)
{
    int64_t ts = writer_advance(writer, time);
    if (is_paused == timeline_is_paused(writer) || ts >= writer->stop_ts)
        return;
    if (is_paused) {
        timeline_add_pause(writer, (struct pause){.start = ts, .end = WRITER_NEVER});
        return;
    }
    struct pause *pause = &writer->pauses[writer->pause_count - 1];
    pause->end = writer->plain_from = ts;
    pause->has_changed = true;
}

void writer_stop_at(struct writer *writer, int64_t time)
{
    writer_begin(writer);
    if (time != WRITER_NEVER)
        writer->stop_ts = CLAMP(time + writer->clock_offset, writer->start_ts, writer->stop_ts);
}

void writer_sample_wall_clock(struct writer *writer, int64_t time, int64_t wall_time)
{
    int64_t ts = time + writer->clock_offset;
    int64_t drift = wall_time - ts;
    if (writer->is_finished ||
        (writer->wall_drift != INT64_MIN && llabs(drift - writer->wall_drift) < MILLISECOND))
        return;
    writer_begin(writer);
    writer->wall_drift = drift;
    SQL_RUN(&writer->sql, "INSERT OR REPLACE INTO wall_clock VALUES (?, ?)", sql_int(ts),
            sql_int(wall_time));
}
