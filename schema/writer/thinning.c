/*
 * Replacing chunks of detail with what history keeps of them. An event belongs to the stretch in
 * which it begins. One of a thinned stretch stays if it reaches into a whole one, and so does GPU
 * work that a whole one launched.
 */
#include "schema/writer/state.h"

#include "schema/rows/row_conditions.h"

/* A counter with more samples in a second keeps only the least, the greatest and the last. */
enum {
    MOST_SAMPLES_A_SECOND = 8
};

struct part_of_time {
    int64_t id;
    struct time_range range;
    bool is_whole;
    bool is_unusual;
    bool is_given_up;
    int64_t thinned;
    int64_t bytes;
    struct event_list kept;
};

/* Of one process. */
struct thinning {
    struct writer *writer;
    struct part_of_time *parts;
    size_t count;
    size_t capacity;
    int64_t thinned_until;
    struct event_list lasting; /* what every step keeps */
};

static void read_parts(struct thinning *thinning, int64_t process_id, struct time_range range)
{
    struct sql *sql = &thinning->writer->sql;
    SQL_FOR_EACH (rows, sql,
                  "SELECT stretch_id, ts, ts + dur, kept_for NOTNULL, worth FROM stretches"
                  " WHERE " STRETCH_OVERLAPS("?1", "?2", "?3") " ORDER BY ts",
                  sql_int(process_id), sql_int(range.from), sql_int(range.to)) {
        struct part_of_time part = {sqlite3_column_int64(rows, 0),
                                    {sqlite3_column_int64(rows, 1), sqlite3_column_int64(rows, 2)},
                                    sqlite3_column_int(rows, 3),
                                    sqlite3_column_int64(rows, 4) >= WORTH_OF_UNUSUAL};
        sql_check_memory(sql,
                         ARRAY_PUSH(thinning->parts, thinning->capacity, thinning->count, part));
    }
}

/* NULL if the time has none, as for an event that came very late. */
static struct part_of_time *part_at(const struct thinning *thinning, int64_t ts)
{
    size_t low = 0;
    for (size_t high = thinning->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (thinning->parts[middle].range.to <= ts)
            low = middle + 1;
        else
            high = middle;
    }
    return low < thinning->count && thinning->parts[low].range.from <= ts ? &thinning->parts[low]
                                                                          : NULL;
}

static void count_thinned(struct thinning *thinning, struct part_of_time *part, int64_t events,
                          int64_t last_ts)
{
    part->thinned += events;
    thinning->thinned_until = MAX(thinning->thinned_until, MIN(last_ts + 1, part->range.to));
}

/* ---- Events ---- */

static struct part_of_time *find_whole_part(const struct thinning *thinning, enum event_kind kind,
                                            struct part_of_time *own, const struct event *event)
{
    const struct part_of_time *end = thinning->parts + thinning->count;
    for (struct part_of_time *part = own;
         part == own || (part < end && part->range.from < event->ts + event->dur); part++) {
        if (part->is_whole)
            return part;
    }
    struct part_of_time *launch = kind_traits(kind)->has_launch && (event->flags & GPU_HAS_LAUNCH)
                                      ? part_at(thinning, event->ts - event->gpu.launch_latency)
                                      : NULL;
    return launch && launch->is_whole ? launch : NULL;
}

/* `lasts` says of each counter's sample whether every step keeps it. */
static void sort_out(struct thinning *thinning, const struct stored_chunk *chunk,
                     const struct event_list *list, const bool *lasts)
{
    enum event_kind kind = chunk->track.kind;
    struct part_of_time *own = NULL;
    for (size_t index = 0; index < list->count; index++) {
        const struct event *event = &list->events[index];
        if (!own || event->ts < own->range.from || event->ts >= own->range.to)
            own = part_at(thinning, event->ts);
        struct event_list *kept = &thinning->lasting;
        if (own && !(lasts ? lasts[index]
                           : chunk->has_outline && outline_keeps(kind, event->dur, event->flags))) {
            struct part_of_time *whole = find_whole_part(thinning, kind, own, event);
            kept = whole ? &whole->kept : NULL;
        }
        if (kept)
            sql_check_memory(&thinning->writer->sql, event_list_copy(kept, list, event));
        else
            count_thinned(thinning, own, 1, event->ts + event->dur);
    }
}

static void thin_counters(struct thinning *thinning, const struct stored_chunk *chunk,
                          const struct event_list *samples)
{
    struct writer *writer = thinning->writer;
    counter_marks_change(&writer->sql, chunk->track.process_id, samples, MARKS_REMOVE);
    AUTO_FREE bool *lasts = outline_choose_samples(writer, samples, SECOND, MOST_SAMPLES_A_SECOND);
    if (lasts)
        sort_out(thinning, chunk, samples, lasts);
}

static bool can_go_unread(const struct stored_chunk *chunk, const struct part_of_time *first)
{
    return first && !first->is_whole && chunk->last_ts < first->range.to && !chunk->has_outline &&
           !kind_traits(chunk->track.kind)->has_launch;
}

static void thin_chunk(struct thinning *thinning, const struct stored_chunk *chunk)
{
    struct writer *writer = thinning->writer;
    struct event_list *loaded = &writer->buffers.spare;
    enum event_kind kind = chunk->track.kind;
    struct part_of_time *first = part_at(thinning, chunk->first_ts);
    if (kind == EVENT_ALLOCATION)
        memory_cover(writer, chunk->track.process_id, chunk->last_ts);
    if (!can_go_unread(chunk, first) && chunks_load(writer, kind, chunk->id, loaded)) {
        if (kind_traits(kind)->is_level)
            thin_counters(thinning, chunk, loaded);
        else
            sort_out(thinning, chunk, loaded, NULL);
    } else if (first) {
        count_thinned(thinning, first, chunk->events, chunk->last_ts);
    } else {
        expiry_note_removal(writer, chunk->track.process_id,
                            (struct removal){chunk->events, chunk->last_ts + 1});
    }
    chunks_remove(writer, chunk->id);
}

/* ---- Writing ---- */

/* Returns the bytes that it takes. */
static int64_t write_list(struct writer *writer, struct chunk_track track, int64_t stage,
                          struct event_list *list)
{
    if (list->count == 0 ||
        !sql_check_memory(&writer->sql, event_list_sort_joined(list, track.kind)))
        return 0;
    track.stage = stage;
    chunks_insert(writer, &track, list,
                  stage == STAGE_HISTORY && list->count < CHUNK_EVENTS / 2 && !chunk_is_full(list));
    event_list_clear(list);
    return (int64_t)(writer->buffers.output.data.size + writer->buffers.output.name_ids.size) +
           CHUNK_ROW_BYTES;
}

/* A kept event's name stays for as long as the outline does. No sample is worth a flood of one-off
 * names that would take the outline's room. */
static bool has_too_many_new_names(struct writer *writer, const struct part_of_time *part)
{
    int64_t most = writer->space.outline_share / 16 / references_name_bytes(0);
    if (part->is_unusual || (int64_t)part->kept.count <= most)
        return false;
    int64_t least_id = INT64_MAX;
    int64_t greatest_id = 0;
    for (size_t index = 0; index < part->kept.count; index++) {
        least_id = MIN(least_id, part->kept.events[index].name_id);
        greatest_id = MAX(greatest_id, part->kept.events[index].name_id);
    }
    return SQL_INT(&writer->sql, 0,
                   "SELECT count(*) FROM name_uses WHERE name_id BETWEEN ? AND ?"
                   " AND NOT outline AND first_ts >= ?",
                   sql_int(least_id), sql_int(greatest_id),
                   sql_int(part->range.from - SECOND)) > most;
}

static void write_lists(struct thinning *thinning, struct chunk_track track, bool ends_track)
{
    if (ends_track || chunk_is_full(&thinning->lasting))
        write_list(thinning->writer, track, STAGE_HISTORY, &thinning->lasting);
    for (size_t index = 0; index < thinning->count; index++) {
        struct part_of_time *part = &thinning->parts[index];
        if (part->kept.count == 0 || !(ends_track || chunk_is_full(&part->kept)))
            continue;
        part->is_given_up = part->is_given_up || has_too_many_new_names(thinning->writer, part);
        if (part->is_given_up)
            count_thinned(thinning, part, (int64_t)part->kept.count,
                          MAX(chunk_bounds_of(&part->kept).last_ts, part->range.from));
        else
            part->bytes +=
                write_list(thinning->writer, track, STAGE_HISTORY + part->id, &part->kept);
        event_list_free(&part->kept);
    }
}

static void store_counts(struct thinning *thinning, int64_t process_id)
{
    int64_t events = 0;
    int64_t from = INT64_MAX;
    for (size_t index = 0; index < thinning->count; index++) {
        struct part_of_time *part = &thinning->parts[index];
        if (part->thinned > 0 || part->bytes > 0)
            SQL_RUN(&thinning->writer->sql,
                    "UPDATE stretches SET events = events + ?, bytes = bytes + ?"
                    " WHERE stretch_id = ?",
                    sql_int(part->thinned), sql_int(part->bytes), sql_int(part->id));
        events += part->thinned;
        from = part->thinned > 0 ? MIN(from, part->range.from) : from;
        event_list_free(&part->kept);
    }
    stretch_note_thinned(thinning->writer, process_id,
                         (struct time_range){from, thinning->thinned_until}, events);
}

static void thin_process(struct writer *writer, const struct stored_chunk *chunks, size_t count)
{
    struct thinning thinning = {writer};
    struct time_range range = NO_TIME;
    for (const struct stored_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        int64_t margin = kind_traits(chunk->track.kind)->has_launch ? 10 * SECOND : 0;
        range.from = MIN(range.from, chunk->first_ts - margin);
        range.to = MAX(range.to, chunk->last_ts + 1);
    }
    read_parts(&thinning, chunks->track.process_id, range);
    for (size_t index = 0; index < count; index++) {
        const struct stored_chunk *chunk = &chunks[index];
        thin_chunk(&thinning, chunk);
        write_lists(&thinning, chunk->track,
                    index + 1 == count ||
                        chunk_tracks_compare(&chunk->track, &chunk[1].track) != 0);
    }
    store_counts(&thinning, chunks->track.process_id);
    for (size_t index = 0; index < thinning.count; index++) {
        if (thinning.parts[index].is_given_up)
            stretch_thin(writer, thinning.parts[index].id);
    }
    event_list_free(&thinning.lasting);
    free(thinning.parts);
}

void thinning_replace_chunks(struct writer *writer, struct stored_chunks *chunks)
{
    const struct stored_chunk *items = chunks->items;
    for (size_t first = 0, end = 0; first < chunks->count; first = end) {
        while (end < chunks->count && items[end].track.process_id == items[first].track.process_id)
            end++;
        thin_process(writer, items + first, end - first);
    }
}
