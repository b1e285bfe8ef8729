#include "schema/rows/chunk_rows.h"

/* ---- Chunks ---- */

struct chunk_bounds chunk_bounds_of(const struct event_list *list)
{
    struct chunk_bounds bounds = CHUNK_NO_BOUNDS;
    for (const struct event *event = list->events; event < list->events + list->count; event++) {
        bounds.first_ts = MIN(bounds.first_ts, event->ts);
        bounds.last_ts = MAX(bounds.last_ts, event->ts + event->dur);
        bounds.first_id = MIN(bounds.first_id, event->id);
        bounds.last_id = MAX(bounds.last_id, event->id);
        bounds.longest = MAX(bounds.longest, event->dur);
        bounds.flags |= event->flags;
    }
    return bounds;
}

bool chunk_output_encode(struct chunk_output *output, enum event_kind kind,
                         const struct event_list *list)
{
    int result = output->sql->error ? 0 : chunk_encode(&output->codec, kind, list, &output->data);
    if (result < 0)
        sql_fail(output->sql, result, "cannot encode events: %s", strerror(-result));
    return !output->sql->error;
}

void chunk_insert_encoded(struct chunk_output *output, const struct chunk_track *track,
                          struct chunk_bounds bounds, size_t count, bool is_loose)
{
    enum event_kind kind = track->kind;
    if (kind != EVENT_SPAN)
        bounds.first_id = bounds.last_id = 0;
    bool has_outline = outline_keeps(kind, bounds.longest, bounds.flags);
    SQL_RUN(output->sql,
            "INSERT INTO chunks (kind, process_id, thread_id, first_ts, last_ts, reach, first_id,"
            " last_id, events, outline, has_outline, loose, name_ids, data)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            sql_int(kind), sql_int(track->process_id), sql_int(track->thread_id),
            sql_int(bounds.first_ts), sql_int(bounds.last_ts),
            sql_int(chunk_extent_class(bounds.last_ts - bounds.first_ts)), sql_int(bounds.first_id),
            sql_int(bounds.last_id), sql_int((int64_t)count), sql_int(track->stage),
            sql_int(has_outline), sql_int(is_loose), sql_blob(buffer_text(&output->name_ids)),
            sql_blob(buffer_text(&output->data)));
}

int64_t chunk_insert(struct chunk_output *output, const struct chunk_track *track,
                     const struct event_list *list, bool is_loose)
{
    enum event_kind kind = track->kind;
    if (!chunk_output_encode(output, kind, list) ||
        !sql_check_memory(output->sql, chunk_encode_names(kind, list, &output->name_ids) == 0))
        return 0;
    struct chunk_bounds bounds = chunk_bounds_of(list);
    chunk_insert_encoded(output, track, bounds, list->count, is_loose);
    if (kind_traits(kind)->is_level)
        counter_marks_change(output->sql, track->process_id, list, MARKS_ADD);
    return bounds.last_ts;
}

void chunk_output_free(struct chunk_output *output)
{
    chunk_codec_free(&output->codec);
    buffer_free(&output->data);
    buffer_free(&output->name_ids);
}

/* ---- Counters' marks ---- */

static void change_mark(struct sql *sql, int64_t process_id, const struct event *sample,
                        enum mark_change change)
{
    struct sql_value value = sql_real(bits_to_double(sample->value));
    if (change == MARKS_ADD)
        SQL_RUN(sql, "INSERT OR REPLACE INTO counter_marks VALUES (?, ?, ?, ?)",
                sql_int(process_id), sql_int(sample->name_id), sql_int(sample->ts), value);
    else
        SQL_RUN(sql, "DELETE FROM counter_marks WHERE process_id = ? AND name_id = ? AND ts = ?",
                sql_int(process_id), sql_int(sample->name_id), sql_int(sample->ts));
    if (change == MARKS_BECOME_OPENINGS)
        SQL_RUN(sql,
                "INSERT INTO counter_openings VALUES (?1, ?2, ?3, ?4)"
                " ON CONFLICT DO UPDATE SET ts = ?3, value = ?4 WHERE ts <= ?3",
                sql_int(sample->name_id), sql_int(process_id), sql_int(sample->ts), value);
}

void counter_marks_change(struct sql *sql, int64_t process_id, const struct event_list *samples,
                          enum mark_change change)
{
    CLEANUP(hash_map_free) struct hash_map is_done = HASH_MAP_OF(bool);
    for (size_t index = samples->count; index-- > 0;) {
        bool *done = hash_map_put(&is_done, MAP_KEY(samples->events[index].name_id, 0));
        if (!sql_check_memory(sql, done))
            return;
        if (!*done)
            change_mark(sql, process_id, &samples->events[index], change);
        *done = true;
    }
}
