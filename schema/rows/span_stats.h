/* Sums and histograms of spans by name and minute, on their way to `name_stats`. */
#pragma once

#include "common/clock.h"
#include "schema/codec/event.h"
#include "schema/rows/histogram.h"

#define STATS_BUCKET MINUTE

/* Before `coarse_ts` in `meta`, a row may have the sums of the rest of such a stretch too. */
#define COARSE_STATS_BUCKET (10 * MINUTE)

/* Ends an INSERT into `name_stats`. */
#define SPAN_STATS_ADD_UP                                                                          \
    " ON CONFLICT DO UPDATE SET count = count + excluded.count, total = total + excluded.total,"   \
    " self = self + excluded.self, min = min(min, excluded.min), max = max(max, excluded.max),"    \
    " histogram = profd_add_histograms(histogram, excluded.histogram)"

static inline int64_t stats_bucket_of(int64_t ts)
{
    return ts - ts % STATS_BUCKET;
}

struct name_stats {
    int64_t count;
    int64_t total;
    int64_t self;
    int64_t min;
    int64_t max;
    struct histogram histogram;
};

/* False if memory ran out. */
static inline bool name_stats_add(struct name_stats *stats, int64_t dur, int64_t self)
{
    stats->min = LIKELY(stats->count++) ? MIN(stats->min, dur) : dur;
    stats->max = MAX(stats->max, dur);
    stats->total = saturating_add(stats->total, dur);
    stats->self = saturating_add(stats->self, self);
    return histogram_add(&stats->histogram, dur);
}

/* NULL if memory ran out. */
static inline struct name_stats *span_stats_of(struct hash_map *map, int64_t name_id,
                                               int64_t bucket)
{
    return hash_map_put(map, MAP_KEY(name_id, bucket));
}

struct hash_map span_stats_new(void);
void span_stats_free(struct hash_map *map);

/* The spans must be in order of start. False if memory ran out. */
bool span_stats_add(struct hash_map *map, const struct event *spans, size_t count);

/* The map must not be empty. */
int64_t span_stats_first_bucket(const struct hash_map *map);

/* Empties the map. */
void span_stats_store(struct sql *sql, int64_t process_id, struct hash_map *map);

/* To and from `waiting_stats.sums`, which has no histograms. Packing returns the width, and the map
 * to unpack into is empty. */
size_t span_stats_pack(struct buffer *sums, const struct hash_map *map);
bool span_stats_unpack(struct hash_map *map, struct text sums, size_t width);
