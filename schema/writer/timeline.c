#include "schema/writer/state.h"

#include "common/clock.h"

static struct pause *pause_at(const struct session_time *time, int64_t ts)
{
    for (size_t index = time->pause_count; index-- > 0;) {
        if (ts >= time->pauses[index].start)
            return ts < time->pauses[index].end ? &time->pauses[index] : NULL;
    }
    return NULL;
}

bool timeline_keeps_slowly(struct session_time *time, int64_t ts, int64_t dur)
{
    if (!overlaps_window(ts, dur, time->start_ts, time->stop_ts))
        return false;
    struct pause *pause = pause_at(time, ts);
    if (!pause || ts + dur > pause->end)
        return true;
    pause->events++;
    pause->has_changed = true;
    return false;
}

int64_t timeline_next_recorded(const struct session_time *time, int64_t ts)
{
    ts = MAX(ts, time->start_ts);
    const struct pause *pause = pause_at(time, ts);
    return pause ? pause->end : ts;
}

struct time_range timeline_recorded_part(const struct session_time *time, int64_t from, int64_t to)
{
    struct time_range part = {MAX(from, time->start_ts), MIN(to, time->stop_ts)};
    for (size_t index = 0; index < time->pause_count && part.from < time->plain_from; index++) {
        const struct pause *pause = &time->pauses[index];
        if (pause->start > part.from)
            return (struct time_range){part.from, MIN(part.to, pause->start)};
        part.from = MAX(part.from, pause->end);
    }
    return part;
}

bool timeline_is_paused(const struct session_time *time)
{
    return time->plain_from == WRITER_NEVER;
}

static void add_pause(struct writer *writer, struct pause pause)
{
    struct session_time *time = &writer->time;
    if (sql_check_memory(&writer->sql,
                         ARRAY_PUSH(time->pauses, time->pause_capacity, time->pause_count, pause)))
        time->plain_from = pause.end;
}

void timeline_load(struct writer *writer, bool is_paused)
{
    struct sql *sql = &writer->sql;
    writer->time.start_ts = writer->time.plain_from = SQL_META(sql, "start_ts", 0);
    writer->time.stop_ts = SQL_META(sql, "stop_ts", WRITER_NEVER);
    writer->time.last_ts = SQL_META(sql, "last_ts", writer->time.start_ts);
    SQL_FOR_EACH (rows, sql,
                  "SELECT ts, ts + dur, events FROM losses WHERE reason = 'paused' ORDER BY ts")
        add_pause(writer,
                  (struct pause){sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1),
                                 sqlite3_column_int64(rows, 2), false});
    if (is_paused && writer->time.pause_count > 0)
        writer->time.pauses[writer->time.pause_count - 1].end = writer->time.plain_from =
            WRITER_NEVER;
}

void timeline_store(struct writer *writer)
{
    for (size_t index = 0; index < writer->time.pause_count; index++) {
        const struct pause *pause = &writer->time.pauses[index];
        if (!pause->has_changed && pause->end != WRITER_NEVER)
            continue;
        int64_t end = CLAMP(pause->end, pause->start, writer->time.last_ts);
        SQL_RUN(&writer->sql, "DELETE FROM losses WHERE ts = ? AND reason = 'paused'",
                sql_int(pause->start));
        SQL_RUN(&writer->sql, "INSERT INTO losses VALUES (?, ?, NULL, ?, 'paused', NULL)",
                sql_int(pause->start), sql_int(end - pause->start), sql_int(pause->events));
    }
}

int64_t writer_advance(struct writer *writer, int64_t time)
{
    writer_begin(writer);
    int64_t ts = MIN(time + writer->time.clock_offset, writer->time.stop_ts);
    writer->time.last_ts = MAX(writer->time.last_ts, ts);
    return ts;
}

void writer_set_paused(struct writer *writer, bool is_paused, int64_t time)
{
    int64_t ts = writer_advance(writer, time);
    if (is_paused == timeline_is_paused(&writer->time) || ts >= writer->time.stop_ts)
        return;
    if (is_paused) {
        add_pause(writer, (struct pause){.start = ts, .end = WRITER_NEVER});
        return;
    }
    struct pause *pause = &writer->time.pauses[writer->time.pause_count - 1];
    pause->end = writer->time.plain_from = ts;
    pause->has_changed = true;
}

void writer_stop_at(struct writer *writer, int64_t time)
{
    writer_begin(writer);
    if (time != WRITER_NEVER)
        writer->time.stop_ts =
            CLAMP(time + writer->time.clock_offset, writer->time.start_ts, writer->time.stop_ts);
}

void writer_sample_wall_clock(struct writer *writer, int64_t time, int64_t wall_time)
{
    int64_t ts = time + writer->time.clock_offset;
    int64_t drift = wall_time - ts;
    if (writer->time.is_finished || (writer->time.wall_drift != INT64_MIN &&
                                     llabs(drift - writer->time.wall_drift) < MILLISECOND))
        return;
    writer_begin(writer);
    writer->time.wall_drift = drift;
    SQL_RUN(&writer->sql, "INSERT OR REPLACE INTO wall_clock VALUES (?, ?)", sql_int(ts),
            sql_int(wall_time));
}
