#include "schema/chunk_rows.h"

#include "common/json.h"

/* ---- Chunks ---- */

struct chunk_bounds chunk_bounds_of(const struct event_list *list)
{
    struct chunk_bounds bounds = {INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN, 0, 0};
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

int64_t chunk_insert(struct chunk_output *output, const struct chunk_lane *lane,
                     const struct event_list *list, bool is_loose)
{
    enum event_kind kind = lane->kind;
    if (!chunk_output_encode(output, kind, list) ||
        !sql_check_memory(output->sql, chunk_encode_names(list, &output->name_ids) == 0))
        return 0;
    struct chunk_bounds bounds = chunk_bounds_of(list);
    if (kind != EVENT_SPAN)
        bounds.first_id = bounds.last_id = 0;
    bool has_outline = kind == EVENT_COUNTER || ((kind_is_slice(kind) || kind == EVENT_ASYNC) &&
                                                 span_is_outline(bounds.longest, bounds.flags));
    SQL_RUN(output->sql,
            "INSERT INTO chunks (kind, process_id, thread_id, first_ts, last_ts, reach, first_id,"
            " last_id, events, outline, has_outline, loose, name_ids, data)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            sql_int(kind), sql_int(lane->process_id), sql_int(lane->thread_id),
            sql_int(bounds.first_ts), sql_int(bounds.last_ts),
            sql_int(chunk_reach(bounds.last_ts - bounds.first_ts)), sql_int(bounds.first_id),
            sql_int(bounds.last_id), sql_int((int64_t)list->count), sql_int(lane->is_outline),
            sql_int(has_outline), sql_int(is_loose), sql_blob(buffer_text(&output->name_ids)),
            sql_blob(buffer_text(&output->data)));
    if (kind == EVENT_COUNTER)
        counter_marks_change(output->sql, lane->process_id, list, MARKS_ADD);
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
        if (!done) {
            sql_check_memory(sql, false);
            return;
        }
        if (!*done)
            change_mark(sql, process_id, &samples->events[index], change);
        *done = true;
    }
}

/* ---- Statistics ---- */

struct name_stats {
    int64_t count;
    int64_t total;
    int64_t self;
    int64_t min;
    int64_t max;
};

struct hash_map span_stats_new(void)
{
    return HASH_MAP_OF(struct name_stats);
}

bool span_stats_add(struct hash_map *map, const struct event *spans, size_t count)
{
    /* Good until the map next grows. */
    struct {
        int64_t name_id;
        struct name_stats *stats;
    } recent[256];
    int64_t bucket = 0;
    size_t capacity = SIZE_MAX;
    for (const struct event *span = spans; span < spans + count; span++) {
        if (UNLIKELY(capacity != map->capacity || span->ts >= bucket + STATS_BUCKET)) {
            bucket = stats_bucket_of(span->ts);
            capacity = map->capacity;
            memset(recent, 0, sizeof recent);
        }
        __typeof__(recent[0]) *entry = &recent[(uint64_t)span->name_id % COUNT_OF(recent)];
        if (UNLIKELY(!entry->stats || entry->name_id != span->name_id)) {
            entry->name_id = span->name_id;
            entry->stats = hash_map_put(map, MAP_KEY(span->name_id, bucket));
        }
        struct name_stats *stats = entry->stats;
        if (UNLIKELY(!stats))
            return false;
        stats->min = stats->count++ ? MIN(stats->min, span->dur) : span->dur;
        stats->max = MAX(stats->max, span->dur);
        stats->total = saturating_add(stats->total, span->dur);
        stats->self = saturating_add(stats->self, MAX(span->dur - span->child_dur, 0));
    }
    return true;
}

void span_stats_store(struct sql *sql, int64_t process_id, struct hash_map *map)
{
    size_t position = 0;
    struct map_key key;
    for (const struct name_stats *stats; (stats = hash_map_next(map, &position, &key));)
        SQL_RUN(sql,
                "INSERT INTO name_stats VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO"
                " UPDATE SET count = count + ?4, total = total + ?5, self = self + ?6,"
                " min = min(min, ?7), max = max(max, ?8)",
                sql_int((int64_t)key.second), sql_int((int64_t)key.first), sql_int(process_id),
                sql_int(stats->count), sql_int(stats->total), sql_int(stats->self),
                sql_int(stats->min), sql_int(stats->max));
    hash_map_free(map);
}

enum {
    PACKED_NUMBERS = 7
};

size_t span_stats_pack(struct buffer *sums, const struct hash_map *map)
{
    uint64_t largest = 0;
    size_t position = 0;
    struct map_key key;
    for (const struct name_stats *stats; (stats = hash_map_next(map, &position, &key));)
        largest |= key.second / STATS_BUCKET | key.first | (uint64_t)(stats->count | stats->total);
    char digits[DECIMAL_MAX_SIZE];
    size_t width = (size_t)(decimal_write(digits, largest) - digits);
    size_t size = map->count * PACKED_NUMBERS * width;
    buffer_clear(sums);
    if (!buffer_reserve(sums, size + DECIMAL_MAX_SIZE))
        return width;
    char *place = memset(sums->data, ' ', size);
    position = 0;
    for (const struct name_stats *stats; (stats = hash_map_next(map, &position, &key));) {
        const int64_t numbers[PACKED_NUMBERS] = {(int64_t)key.second / STATS_BUCKET,
                                                 (int64_t)key.first,
                                                 stats->count,
                                                 stats->total,
                                                 stats->self,
                                                 stats->min,
                                                 stats->max};
        for (size_t index = 0; index < PACKED_NUMBERS; index++, place += width) {
            size_t count = (size_t)(decimal_write(digits, (uint64_t)numbers[index]) - digits);
            memcpy(place, digits, MIN(count, width));
        }
    }
    sums->size = size;
    return width;
}

bool span_stats_unpack(struct hash_map *map, struct text sums, size_t width)
{
    const char *place = sums.data;
    size_t count = width > 0 && width < DECIMAL_MAX_SIZE ? sums.size / width / PACKED_NUMBERS : 0;
    while (count-- > 0) {
        int64_t numbers[PACKED_NUMBERS];
        for (size_t index = 0; index < PACKED_NUMBERS; index++, place += width) {
            char digits[DECIMAL_MAX_SIZE] = "";
            numbers[index] = strtoll(memcpy(digits, place, width), NULL, 10);
        }
        struct name_stats *stats =
            hash_map_put(map, MAP_KEY(numbers[1], (uint64_t)numbers[0] * STATS_BUCKET));
        if (!stats)
            return false;
        *stats = (struct name_stats){numbers[2], numbers[3], numbers[4], numbers[5], numbers[6]};
    }
    return true;
}
