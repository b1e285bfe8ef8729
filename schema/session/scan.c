#include "schema/session/scan.h"

#include "schema/session/members.h"

#include <math.h>
#include <stdio.h>

const struct event *scan_next(struct scan *scan)
{
    while (!scan->chunk || scan->next_event == scan->chunk->list.count) {
        loaded_chunk_release(&scan->chunk);
        if (scan->next_chunk == scan->plan->count || scan->reader->sql.error)
            return NULL;
        scan->chunk = plan_load(scan->reader, scan->plan, scan->next_chunk++, false);
        scan->next_event = 0;
    }
    return &scan->chunk->list.events[scan->next_event++];
}

void scan_end(struct scan *scan)
{
    loaded_chunk_release(&scan->chunk);
}

/* ---- Spans in order ---- */

size_t spans_first_from(const struct event_list *spans, int64_t ts)
{
    size_t low = 0;
    size_t high = spans->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (spans->events[middle].ts < ts)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void drop_exhausted(struct span_walk *walk)
{
    for (size_t index = walk->source_count; index-- > 0;) {
        struct walk_source *source = &walk->sources[index];
        if (source->next < source->chunk->list.events + source->chunk->list.count)
            continue;
        loaded_chunk_release(&source->chunk);
        *source = walk->sources[--walk->source_count];
    }
}

static size_t earliest_source(const struct span_walk *walk)
{
    size_t earliest = 0;
    for (size_t index = 1; index < walk->source_count; index++) {
        const struct event *a = walk->sources[index].next;
        const struct event *b = walk->sources[earliest].next;
        int kinds = COMPARE(walk->sources[index].chunk->kind, walk->sources[earliest].chunk->kind);
        if (a->ts < b->ts || (a->ts == b->ts && (kinds != 0 ? kinds < 0 : a->id < b->id)))
            earliest = index;
    }
    return earliest;
}

/* The plan's next chunk, if it is of the thread that is being walked. */
static const struct chunk_ref *next_of_thread(const struct span_walk *walk)
{
    if (walk->next_chunk == walk->plan->count)
        return NULL;
    const struct chunk_ref *next = &walk->plan->chunks[walk->next_chunk];
    const struct chunk_ref *current = &walk->sources[0].chunk->ref;
    bool is_same = next->thread_id == current->thread_id && next->process_id == current->process_id;
    return is_same || walk->mixes_threads ? next : NULL;
}

static bool needs_next_chunk(const struct span_walk *walk)
{
    if (walk->source_count == 0)
        return walk->next_chunk < walk->plan->count;
    const struct chunk_ref *next = next_of_thread(walk);
    return next && next->first_ts <= walk->sources[earliest_source(walk)].next->ts;
}

static int64_t next_rival_ts(const struct span_walk *walk)
{
    const struct chunk_ref *next = next_of_thread(walk);
    int64_t ts = next ? next->first_ts : INT64_MAX;
    for (size_t index = 0; index < walk->source_count; index++) {
        if (index != walk->current)
            ts = MIN(ts, walk->sources[index].next->ts);
    }
    return ts;
}

const struct event *span_walk_choose(struct span_walk *walk)
{
    struct sql *sql = &walk->reader->sql;
    walk->chunk = NULL;
    for (drop_exhausted(walk); !sql->error && needs_next_chunk(walk); drop_exhausted(walk)) {
        if (!ARRAY_RESERVE(walk->sources, walk->source_capacity, walk->source_count + 1)) {
            sql_check_memory(sql, false);
            break;
        }
        struct loaded_chunk *chunk =
            plan_load(walk->reader, walk->plan, walk->next_chunk++, walk->keeps_chunks);
        if (chunk)
            walk->sources[walk->source_count++] = (struct walk_source){chunk, chunk->list.events};
    }
    if (sql->error || walk->source_count == 0)
        return NULL;
    walk->current = earliest_source(walk);
    struct walk_source *source = &walk->sources[walk->current];
    walk->chunk = source->chunk;
    walk->unrivalled_end =
        source->chunk->list.events + spans_first_from(&source->chunk->list, next_rival_ts(walk));
    return source->next++;
}

void span_walk_end(struct span_walk *walk)
{
    for (size_t index = 0; index < walk->source_count; index++)
        loaded_chunk_release(&walk->sources[index].chunk);
    free(walk->sources);
}

/* ---- Counters at the start of a window ---- */

static void offer_opening(struct reader *reader, struct hash_map *openings, int64_t process_id,
                          int64_t name_id, struct counter_opening offered)
{
    struct counter_opening *opening = hash_map_put(openings, MAP_KEY(process_id, name_id));
    if (opening && offered.ts >= opening->ts)
        *opening = offered;
    sql_check_memory(&reader->sql, opening);
}

/* The row starts with a time and a value. */
static void offer_row(struct reader *reader, struct hash_map *openings, int64_t process_id,
                      int64_t name_id, sqlite3_stmt *row)
{
    bool is_nan = sqlite3_column_type(row, 1) == SQLITE_NULL;
    struct counter_opening opening = {sqlite3_column_int64(row, 0),
                                      is_nan ? NAN : sqlite3_column_double(row, 1)};
    if (reader_name(reader, name_id)->is_selected)
        offer_opening(reader, openings, process_id, name_id, opening);
}

static void offer_marks(struct reader *reader, struct hash_map *openings, int64_t process_id)
{
    struct sql *sql = &reader->sql;
    int64_t name_id = 0;
    while ((name_id = SQL_INT(sql, 0,
                              "SELECT min(name_id) FROM main.counter_marks"
                              " WHERE process_id = ? AND name_id > ?",
                              sql_int(process_id), sql_int(name_id))) > 0) {
        SQL_ROWS row =
            SQL_QUERY(sql,
                      "SELECT ts, value FROM main.counter_marks WHERE process_id = ?"
                      " AND name_id = ? AND ts < ? ORDER BY ts DESC",
                      sql_int(process_id), sql_int(name_id), sql_int(reader->selection.from));
        if (sql_next(sql, row))
            offer_row(reader, openings, process_id, name_id, row);
    }
}

static void offer_samples(struct reader *reader, struct hash_map *openings,
                          const struct loaded_chunk *chunk)
{
    for (size_t index = 0; index < chunk->list.count; index++) {
        const struct event *sample = &chunk->list.events[index];
        struct map_key key = MAP_KEY(chunk->ref.process_id, sample->name_id);
        if (sample->ts == reader->selection.from && sample->ts < reader->selection.to)
            hash_map_remove(openings, key);
        else if (sample->ts < reader->selection.from &&
                 reader_passes_filters(reader, EVENT_COUNTER, sample))
            offer_opening(reader, openings, chunk->ref.process_id, sample->name_id,
                          (struct counter_opening){sample->ts, bits_to_double(sample->value)});
    }
}

static void offer_stored_openings(struct reader *reader, struct hash_map *openings)
{
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT ts, value, process_id, name_id FROM main.counter_openings"
                              " LEFT JOIN main.processes USING (process_id)"
                              " WHERE ts < ?1 AND (end_ts IS NULL OR end_ts > ?1)",
                              sql_int(reader->selection.from));
    while (sql_next(&reader->sql, rows)) {
        int64_t process_id = sqlite3_column_int64(rows, 2);
        if (selection_has_process(&reader->selection, process_id))
            offer_row(reader, openings, process_id, sqlite3_column_int64(rows, 3), rows);
    }
}

/* A chunk lies wholly before the window and has left a mark, or else it is in the plan. */
void counters_find_openings(struct reader *reader, const struct plan *counters,
                            struct hash_map *openings)
{
    const struct selection *selection = &reader->selection;
    offer_stored_openings(reader, openings);
    SQL_ROWS rows = SQL_QUERY(&reader->sql,
                              "SELECT 0 UNION ALL SELECT process_id FROM main.processes"
                              " WHERE start_ts <= ?1 AND (end_ts IS NULL OR end_ts > ?1)",
                              sql_int(selection->from));
    while (sql_next(&reader->sql, rows)) {
        int64_t process_id = sqlite3_column_int64(rows, 0);
        if (selection_has_process(selection, process_id))
            offer_marks(reader, openings, process_id);
    }
    for (size_t index = 0; index < counters->count; index++) {
        struct loaded_chunk *chunk = counters->chunks[index].first_ts <= selection->from
                                         ? plan_load(reader, counters, index, false)
                                         : NULL;
        if (chunk)
            offer_samples(reader, openings, chunk);
        loaded_chunk_release(&chunk);
    }
}

/* ---- What is missing ---- */

struct gap *gaps_find(struct reader *reader, size_t *count)
{
    const struct selection *selection = &reader->selection;
    SQL_ROWS rows = SQL_QUERY(
        &reader->sql,
        "SELECT max(ts, ?1), min(ts + dur, ?2), process_id, coalesce(events, -1), reason,"
        " ts < ?1 OR ts + dur > ?2, 0 FROM main.losses WHERE ts < ?2 AND (ts >= ?1 OR " LOSS_END
        " > ?1) UNION ALL SELECT max(last_ts, ?1), ?2, process_id, -1, 'not_delivered', 0, 1"
        " FROM main.processes WHERE last_ts < ?2 AND process_id IN"
        " (SELECT process_id FROM main.sources WHERE NOT ended)"
        " UNION ALL SELECT max(until_ts, ?1), ?2, process_id, -1, gap, 0, 1 FROM main.gpu_status"
        " WHERE gap IS NOT NULL AND until_ts < ?2 ORDER BY 1, 2 DESC",
        sql_int(selection->from), sql_int(selection->to));
    struct gap *gaps = NULL;
    size_t capacity = 0;
    *count = 0;
    while (selection->from < selection->to && sql_next(&reader->sql, rows)) {
        struct gap gap = {sqlite3_column_int64(rows, 0),
                          sqlite3_column_int64(rows, 1),
                          sqlite3_column_int64(rows, 2),
                          sqlite3_column_int64(rows, 3),
                          "",
                          sqlite3_column_int(rows, 6),
                          sqlite3_column_int(rows, 5)};
        if (!selection_concerns(selection, gap.process_id))
            continue;
        gap.to = MAX(gap.to, gap.from);
        snprintf(gap.reason, sizeof gap.reason, "%s", sql_column_text(rows, 4).data);
        if (ARRAY_RESERVE(gaps, capacity, *count + 1))
            gaps[(*count)++] = gap;
        else
            sql_check_memory(&reader->sql, false);
    }
    return gaps;
}

static void put_in_front(struct reader *reader, struct gap **gaps, size_t *count, struct gap gap)
{
    const struct selection *selection = &reader->selection;
    struct gap *more = realloc(*gaps, (*count + 1) * sizeof **gaps);
    if (!more) {
        sql_check_memory(&reader->sql, false);
        return;
    }
    memmove(more + 1, more, (*count)++ * sizeof *more);
    gap.from = CLAMP(gap.from, selection->from, selection->to);
    gap.to = CLAMP(gap.to, gap.from, selection->to);
    gap.is_pending = true;
    *more = gap;
    *gaps = more;
}

void gaps_add_unread(struct reader *reader, struct gap **gaps, size_t *count)
{
    const struct members *members = reader->members;
    if (members && members->skipped.events > 0)
        put_in_front(reader, gaps, count,
                     (struct gap){members->skipped.from, members->skipped.to, 0,
                                  members->skipped.events, "unreadable"});
    struct reach now = reader_reach_now(reader);
    /* Steps and errors are read as they are needed, and go with the outline. */
    bool has_lost_rows = reader_has_lost_rows(reader);
    if (reader->expired_while_read != 0 || has_lost_rows)
        put_in_front(reader, gaps, count,
                     (struct gap){reader->selection.from,
                                  members ? members->expired_until : now.whole_detail_ts, 0,
                                  has_lost_rows ? -1 : reader->expired_while_read,
                                  "expired_while_read"});
}
