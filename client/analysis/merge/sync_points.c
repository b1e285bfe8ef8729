#include "client/analysis/merge/sync_points.h"

#include "client/analysis/tables/collectives.h"

enum {
    MOST_GROUPS = 32
};

/* A group that has too many halves its sample, by one more bit of the keys. */
struct group_sample {
    size_t count;
    uint64_t mask;
};

/* What the session's ranks saw of one collective: the latest start and the earliest end. */
struct entry {
    int64_t start;
    int64_t end;
    uint64_t group;
    int64_t process_id; /* of the first */
    int64_t rank;
    int part;
    bool is_repeated; /* its number came again later, as after a restart */
};

struct sampler {
    struct reader *reader;
    size_t most;
    struct hash_map entries;
    struct hash_map groups;
    int64_t process_id;
    uint64_t job;
    int64_t rank;
};

static uint64_t scramble(uint64_t value)
{
    for (int round = 0; round < 2; round++)
        value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    return value ^ value >> 29;
}

static uint64_t job_of(struct sampler *sampler, int64_t process_id)
{
    if (sampler->process_id == process_id)
        return sampler->job;
    struct sql *sql = &sampler->reader->sql;
    SQL_ROWS row = SQL_QUERY(
        sql, "SELECT job, attempt, coalesce(rank, ?) FROM main.processes WHERE process_id = ?",
        sql_int(NO_LABEL), sql_int(process_id));
    bool has_row = sql_next(sql, row);
    sampler->process_id = process_id;
    sampler->job = has_row ? (uint64_t)text_hash(sql_column_text(row, 0)) << 32 ^
                                 (uint64_t)sqlite3_column_int64(row, 1)
                           : 0;
    sampler->rank = has_row ? sqlite3_column_int64(row, 2) : NO_LABEL;
    return sampler->job;
}

static void halve(struct sampler *sampler, uint64_t group, struct group_sample *sample)
{
    sample->mask = sample->mask << 1 | 1;
    struct hash_map kept = HASH_MAP_OF(struct entry);
    MAP_FOR_EACH (const struct entry, entry, &sampler->entries) {
        bool is_dropped = entry.value->group == group && (entry.key.first & sample->mask) != 0;
        struct entry *copy = is_dropped ? NULL : hash_map_put(&kept, entry.key);
        if (copy)
            *copy = *entry.value;
        sql_check_memory(&sampler->reader->sql, copy || is_dropped);
        sample->count -= is_dropped;
    }
    hash_map_free(&sampler->entries);
    sampler->entries = kept;
}

/* A later part is nearer to the wire, and takes the place of an earlier one. */
static void combine(struct entry *entry, const struct entry *seen)
{
    if (seen->part > entry->part) {
        *entry = *seen;
    } else if (seen->start > entry->end || seen->end < entry->start) {
        entry->is_repeated = true;
    } else {
        entry->start = MAX(entry->start, seen->start);
        entry->end = MIN(entry->end, seen->end);
    }
}

static void offer(struct sampler *sampler, struct text group, int64_t number, struct entry seen)
{
    struct sql *sql = &sampler->reader->sql;
    uint64_t job = job_of(sampler, seen.process_id);
    uint64_t name = scramble(text_hash(group));
    struct map_key key = MAP_KEY(scramble(name + (uint64_t)number), job);
    seen.group = name ^ job;
    seen.rank = sampler->rank;
    struct group_sample *sample = sampler->groups.count < MOST_GROUPS
                                      ? hash_map_put(&sampler->groups, MAP_KEY(seen.group, 0))
                                      : hash_map_get(&sampler->groups, MAP_KEY(seen.group, 0));
    if (!sample || (key.first & sample->mask) != 0)
        return;
    size_t count = sampler->entries.count;
    struct entry *entry = hash_map_put(&sampler->entries, key);
    if (!sql_check_memory(sql, entry))
        return;
    if (sampler->entries.count == count) {
        combine(entry, &seen);
    } else {
        *entry = seen;
        if (++sample->count > sampler->most)
            halve(sampler, seen.group, sample);
    }
}

static struct sampler sampler_for(struct reader *reader, size_t most)
{
    return (struct sampler){reader, most, HASH_MAP_OF(struct entry),
                            HASH_MAP_OF(struct group_sample)};
}

static void finish(struct sampler *sampler, struct sync_points *points)
{
    free(points->items);
    *points = (struct sync_points){calloc(sampler->entries.count + 1, sizeof *points->items)};
    sql_check_memory(&sampler->reader->sql, points->items);
    MAP_FOR_EACH (const struct entry, entry, &sampler->entries) {
        const struct entry *seen = entry.value;
        if (points->items && !seen->is_repeated)
            points->items[points->count++] = (struct sync_point){
                entry.key.first, entry.key.second, seen->rank, seen->start, seen->end};
    }
    hash_map_free(&sampler->entries);
    hash_map_free(&sampler->groups);
}

void sync_points_of_collectives(struct sync_points *points, struct reader *reader,
                                const struct selection *selection, size_t most)
{
    struct sampler sampler = sampler_for(reader, most);
    CLEANUP(collective_scan_end) struct collective_scan scan = {reader, .selection = selection};
    for (const struct collective *collective; (collective = collective_scan_next(&scan));) {
        const struct event *event = collective->event;
        if (collective->waits_for_all && collective->sequence != COLLECTIVE_UNKNOWN &&
            collective->group_size != 1 &&
            !(event->flags & (EVENT_OPEN | EVENT_START_UNKNOWN | EVENT_ERROR)))
            offer(&sampler, buffer_text(&collective->group), collective->sequence,
                  (struct entry){event->ts, event->ts + event->dur,
                                 .process_id = collective->chunk->ref.process_id,
                                 .part = (int)collective->part});
    }
    finish(&sampler, points);
}

void sync_points_of_steps(struct sync_points *points, struct reader *reader,
                          const struct selection *selection, size_t most)
{
    struct sampler sampler = sampler_for(reader, most);
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT step, ts, ts + dur, process_id FROM main.steps"
                  " WHERE ts <= ?2 AND ts + dur >= ?1 AND NOT open AND dur >= 0",
                  sql_int(selection->from), sql_int(selection->to))
        offer(&sampler, text_of(""), sqlite3_column_int64(rows, 0),
              (struct entry){sqlite3_column_int64(rows, 1), sqlite3_column_int64(rows, 2),
                             .process_id = sqlite3_column_int64(rows, 3)});
    finish(&sampler, points);
}
