#include "schema/rows/span_stats.h"

#include "common/json.h"

struct hash_map span_stats_new(void)
{
    return HASH_MAP_OF(struct name_stats);
}

void span_stats_free(struct hash_map *map)
{
    MAP_FOR_EACH (struct name_stats, entry, map)
        histogram_free(&entry.value->histogram);
    hash_map_free(map);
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
            entry->stats = span_stats_of(map, span->name_id, bucket);
        }
        if (UNLIKELY(!entry->stats ||
                     !name_stats_add(entry->stats, span->dur, MAX(span->dur - span->child_dur, 0))))
            return false;
    }
    return true;
}

void span_stats_store(struct sql *sql, int64_t process_id, struct hash_map *map)
{
    struct stored_histogram stored;
    MAP_FOR_EACH (const struct name_stats, entry, map)
        SQL_RUN(sql, "INSERT INTO name_stats VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)" SPAN_STATS_ADD_UP,
                sql_int((int64_t)entry.key.second), sql_int((int64_t)entry.key.first),
                sql_int(process_id), sql_int(entry.value->count), sql_int(entry.value->total),
                sql_int(entry.value->self), sql_int(entry.value->min), sql_int(entry.value->max),
                sql_blob(histogram_encode(&entry.value->histogram, &stored)));
    span_stats_free(map);
}

int64_t span_stats_first_bucket(const struct hash_map *map)
{
    int64_t first = INT64_MAX;
    MAP_FOR_EACH (const void, entry, map)
        first = MIN(first, (int64_t)entry.key.second);
    return first;
}

enum {
    PACKED_NUMBERS = 7
};

size_t span_stats_pack(struct buffer *sums, const struct hash_map *map)
{
    uint64_t largest = 0;
    MAP_FOR_EACH (const struct name_stats, entry, map)
        largest |= entry.key.second / STATS_BUCKET | entry.key.first |
                   (uint64_t)(entry.value->count | entry.value->total);
    char digits[DECIMAL_MAX_SIZE];
    size_t width = (size_t)(decimal_write(digits, largest) - digits);
    size_t size = map->count * PACKED_NUMBERS * width;
    buffer_clear(sums);
    if (!buffer_reserve(sums, size + DECIMAL_MAX_SIZE))
        return width;
    char *place = memset(sums->data, ' ', size);
    MAP_FOR_EACH (const struct name_stats, entry, map) {
        const int64_t numbers[PACKED_NUMBERS] = {(int64_t)entry.key.second / STATS_BUCKET,
                                                 (int64_t)entry.key.first,
                                                 entry.value->count,
                                                 entry.value->total,
                                                 entry.value->self,
                                                 entry.value->min,
                                                 entry.value->max};
        /* None is above `largest`, and so none is wider. */
        for (size_t index = 0; index < PACKED_NUMBERS; index++, place += width)
            decimal_write(place, MIN((uint64_t)numbers[index], largest));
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
