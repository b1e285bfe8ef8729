/* Putting lists of events in the file, with the plain rows that summarise them. */
#include "schema/writer/state.h"

#include "common/clock.h"

#define STATS_BUCKET MINUTE

struct name_stats {
    int64_t count;
    int64_t total;
    int64_t self;
    int64_t min;
    int64_t max;
};

void chunks_init(struct process_state *process)
{
    process->stats = HASH_MAP_OF(struct name_stats);
}

static void add_stats(struct writer *writer, struct process_state *process,
                      const struct event_list *spans)
{
    /* Good until the map next grows. */
    struct {
        int64_t name_id;
        struct name_stats *stats;
    } recent[256];
    int64_t bucket = 0;
    size_t capacity = SIZE_MAX;
    for (const struct event *span = spans->events; span < spans->events + spans->count; span++) {
        if (UNLIKELY(capacity != process->stats.capacity || span->ts >= bucket + STATS_BUCKET)) {
            bucket = span->ts - span->ts % STATS_BUCKET;
            capacity = process->stats.capacity;
            memset(recent, 0, sizeof recent);
        }
        __typeof__(recent[0]) *entry = &recent[(uint64_t)span->name_id % COUNT_OF(recent)];
        if (UNLIKELY(!entry->stats || entry->name_id != span->name_id)) {
            entry->name_id = span->name_id;
            entry->stats = hash_map_put(&process->stats, MAP_KEY(span->name_id, bucket));
        }
        struct name_stats *stats = entry->stats;
        if (UNLIKELY(!stats)) {
            sql_check_memory(&writer->sql, false);
            return;
        }
        stats->min = stats->count++ ? MIN(stats->min, span->dur) : span->dur;
        stats->max = MAX(stats->max, span->dur);
        stats->total = saturating_add(stats->total, span->dur);
        stats->self = saturating_add(stats->self, MAX(span->dur - span->child_dur, 0));
    }
}

void chunks_store_stats(struct writer *writer, struct process_state *process)
{
    size_t position = 0;
    struct map_key key;
    for (const struct name_stats *stats; (stats = hash_map_next(&process->stats, &position, &key));)
        SQL_RUN(&writer->sql,
                "INSERT INTO name_stats VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO"
                " UPDATE SET count = count + ?4, total = total + ?5, self = self + ?6,"
                " min = min(min, ?7), max = max(max, ?8)",
                sql_int((int64_t)key.second), sql_int(process->id), sql_int((int64_t)key.first),
                sql_int(stats->count), sql_int(stats->total), sql_int(stats->self),
                sql_int(stats->min), sql_int(stats->max));
    hash_map_free(&process->stats);
}

static void add_counter_marks(struct writer *writer, const struct process_state *process,
                              const struct event_list *samples)
{
    CLEANUP(hash_map_free) struct hash_map is_marked = HASH_MAP_OF(bool);
    for (size_t index = samples->count; index-- > 0;) {
        const struct event *sample = &samples->events[index];
        bool *marked = hash_map_put(&is_marked, MAP_KEY(sample->name_id, 0));
        if (marked && *marked)
            continue;
        if (marked)
            *marked = true;
        SQL_RUN(&writer->sql, "INSERT OR REPLACE INTO counter_marks VALUES (?, ?, ?, ?)",
                sql_int(process->id), sql_int(sample->name_id), sql_int(sample->ts),
                sql_real(bits_to_double(sample->value)));
    }
}

static bool encode(struct writer *writer, enum event_kind kind, const struct event_list *list)
{
    int result = chunk_encode(&writer->codec, kind, list, &writer->blob);
    if (result < 0)
        sql_fail(&writer->sql, result, "cannot encode events: %s", strerror(-result));
    return result == 0;
}

struct bounds {
    int64_t first_ts;
    int64_t last_ts;
    int64_t first_id;
    int64_t last_id;
};

static struct bounds bounds_of(const struct event_list *list)
{
    struct bounds bounds = {INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN};
    for (const struct event *event = list->events; event < list->events + list->count; event++) {
        bounds.first_ts = MIN(bounds.first_ts, event->ts);
        bounds.last_ts = MAX(bounds.last_ts, event->ts + event->dur);
        bounds.first_id = MIN(bounds.first_id, event->id);
        bounds.last_id = MAX(bounds.last_id, event->id);
    }
    return bounds;
}

void chunks_write(struct writer *writer, struct process_state *process, enum event_kind kind,
                  int64_t thread_id, struct event_list *list)
{
    AUTO_BUFFER name_ids = {0};
    if (list->count > 0 && !writer->sql.error && encode(writer, kind, list) &&
        sql_check_memory(&writer->sql, chunk_encode_names(list, &name_ids) == 0)) {
        struct bounds bounds = bounds_of(list);
        if (kind != EVENT_SPAN)
            bounds.first_id = bounds.last_id = 0;
        SQL_RUN(&writer->sql,
                "INSERT INTO chunks (kind, process_id, thread_id, first_ts, last_ts, reach,"
                " first_id, last_id, events, name_ids, data)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                sql_int(kind), sql_int(process->id), sql_int(thread_id), sql_int(bounds.first_ts),
                sql_int(bounds.last_ts), sql_int(chunk_reach(bounds.last_ts - bounds.first_ts)),
                sql_int(bounds.first_id), sql_int(bounds.last_id), sql_int((int64_t)list->count),
                sql_blob(buffer_text(&name_ids)), sql_blob(buffer_text(&writer->blob)));
        if (kind == EVENT_SPAN)
            add_stats(writer, process, list);
        else if (kind == EVENT_COUNTER)
            add_counter_marks(writer, process, list);
    }
    size_t size = list->count * sizeof(struct event) + list->arg_count * sizeof(struct arg) +
                  list->strings.bytes.size;
    writer->buffered_bytes -= MIN(size, writer->buffered_bytes);
    event_list_clear(list);
}

void chunks_write_open(struct writer *writer, const struct process_state *process,
                       enum event_kind kind, int64_t thread_id, const struct event_list *list)
{
    if (list->count == 0)
        SQL_RUN(&writer->sql,
                "DELETE FROM open_chunks WHERE process_id = ? AND thread_id = ? AND kind = ?",
                sql_int(process->id), sql_int(thread_id), sql_int(kind));
    else if (encode(writer, kind, list))
        SQL_RUN(&writer->sql, "INSERT OR REPLACE INTO open_chunks VALUES (?, ?, ?, ?, ?)",
                sql_int(process->id), sql_int(thread_id), sql_int(kind),
                sql_int(bounds_of(list).first_ts), sql_blob(buffer_text(&writer->blob)));
}
