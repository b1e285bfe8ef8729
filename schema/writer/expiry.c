/* A rolling session's oldest detail becomes outline, and its oldest outline goes. */
#include "schema/writer/upkeep.h"

#include "schema/writer/chunks.h"

enum {
    /* The outline expires in about this many parts, by its time and by its size. */
    OUTLINE_PARTS = 64,
    MOST_OPENINGS = 16384,
    BUDGET_PER_OPENING = 4096,
};

/* ---- The books ---- */

static void add_to_expired(struct writer *writer, int64_t events)
{
    struct sql *sql = &writer->sql;
    int64_t earlier = SQL_INT(sql, 0,
                              "DELETE FROM losses WHERE ts = ? AND reason = 'expired'"
                              " RETURNING events",
                              sql_int(writer->start_ts));
    SQL_RUN(sql, "INSERT INTO losses VALUES (?, ?, NULL, ?, 'expired', NULL)",
            sql_int(writer->start_ts), sql_int(writer->reach.outline_ts - writer->start_ts),
            sql_int(saturating_add(earlier, events)));
}

static void store_reach(struct writer *writer, int64_t earlier_outline_ts)
{
    struct sql *sql = &writer->sql;
    SQL_SET_META(sql, "detail_ts", sql_int(writer->reach.detail_ts));
    SQL_SET_META(sql, "outline_ts", sql_int(writer->reach.outline_ts));
    SQL_RUN(sql, "DELETE FROM losses WHERE ts = ? AND reason = 'outline_only'",
            sql_int(earlier_outline_ts));
    SQL_RUN(sql,
            "INSERT INTO losses SELECT ?1, ?2 - ?1, NULL, events, 'outline_only', NULL"
            " FROM (SELECT sum(events) AS events FROM outline_parts) WHERE events IS NOT NULL",
            sql_int(writer->reach.outline_ts), sql_int(writer->reach.detail_ts));
}

int64_t expiry_first_part_end(struct writer *writer)
{
    return SQL_INT(&writer->sql, INT64_MAX, "SELECT min(to_ts) FROM outline_parts");
}

int64_t expiry_outline_bytes(struct writer *writer)
{
    return SQL_INT(&writer->sql, 0, "SELECT sum(bytes) FROM outline_parts");
}

static bool can_extend_last_part(struct writer *writer)
{
    int64_t from = SQL_INT(&writer->sql, writer->reach.outline_ts,
                           "SELECT to_ts FROM outline_parts ORDER BY to_ts DESC LIMIT 1 OFFSET 1");
    int64_t bytes =
        SQL_INT(&writer->sql, INT64_MAX, "SELECT bytes FROM outline_parts ORDER BY to_ts DESC");
    return bytes < writer->space.outline_share / OUTLINE_PARTS &&
           writer->reach.detail_ts - from < writer->retention.outline / OUTLINE_PARTS;
}

void expiry_add_to_outline(struct writer *writer, int64_t events, int64_t bytes)
{
    struct sql *sql = &writer->sql;
    bytes += writer->uses.new_outline_bytes;
    writer->uses.new_outline_bytes = 0;
    if (can_extend_last_part(writer))
        SQL_RUN(sql,
                "UPDATE outline_parts SET to_ts = ?"
                " WHERE to_ts = (SELECT max(to_ts) FROM outline_parts)",
                sql_int(writer->reach.detail_ts));
    SQL_RUN(sql,
            "INSERT INTO outline_parts VALUES (?1, ?2, ?3)"
            " ON CONFLICT DO UPDATE SET events = events + ?2, bytes = bytes + ?3",
            sql_int(writer->reach.detail_ts), sql_int(events), sql_int(bytes));
    store_reach(writer, writer->reach.outline_ts);
}

/* ---- Detail ---- */

struct thinning {
    struct event_list loaded;
    struct event_list kept;
    int64_t events_gone;
    int64_t bytes_kept;
};

static void thinning_free(struct thinning *thinning)
{
    event_list_free(&thinning->loaded);
    event_list_free(&thinning->kept);
}

static void keep_outline_of(struct writer *writer, const struct stored_chunk *chunk,
                            struct thinning *thinning)
{
    struct event_list *loaded = &thinning->loaded;
    enum event_kind kind = chunk->lane.kind;
    if (!chunks_load(writer, kind, chunk->id, loaded))
        return;
    if (kind == EVENT_COUNTER) {
        counter_marks_change(&writer->sql, chunk->lane.process_id, loaded, MARKS_REMOVE);
        counters_thin(writer, loaded);
    }
    for (const struct event *event = loaded->events; event < loaded->events + loaded->count;
         event++) {
        if (kind == EVENT_COUNTER || span_is_outline(event->dur, event->flags))
            sql_check_memory(&writer->sql, event_list_copy(&thinning->kept, loaded, event));
    }
}

static void write_outline(struct writer *writer, struct chunk_lane lane, struct thinning *thinning)
{
    struct event_list *kept = &thinning->kept;
    if (kept->count == 0 || !sql_check_memory(&writer->sql, event_list_sort(kept, lane.kind)))
        return;
    if (lane.kind == EVENT_COUNTER)
        counters_thin(writer, kept);
    lane.is_outline = true;
    chunks_insert(writer, &lane, kept, kept->count < SMALL_CHUNK_EVENTS && !chunk_is_full(kept));
    thinning->events_gone -= (int64_t)kept->count;
    thinning->bytes_kept += (int64_t)writer->output.data.size + CHUNK_ROW_BYTES;
    event_list_clear(kept);
}

static int compare_lanes(const struct chunk_lane *a, const struct chunk_lane *b)
{
    if (a->process_id != b->process_id)
        return COMPARE(a->process_id, b->process_id);
    return a->thread_id != b->thread_id ? COMPARE(a->thread_id, b->thread_id)
                                        : COMPARE(a->kind, b->kind);
}

static int compare_by_lane(const void *first, const void *second)
{
    const struct stored_chunk *a = first;
    const struct stored_chunk *b = second;
    int order = compare_lanes(&a->lane, &b->lane);
    return order != 0 ? order : COMPARE(a->id, b->id);
}

static void thin_chunks(struct writer *writer, struct stored_chunks *chunks,
                        struct thinning *thinning)
{
    if (chunks->count > 1)
        qsort(chunks->items, chunks->count, sizeof *chunks->items, compare_by_lane);
    for (size_t index = 0; index < chunks->count; index++) {
        const struct stored_chunk *chunk = &chunks->items[index];
        if (chunk->lane.kind == EVENT_ALLOCATION)
            memory_cover(writer, chunk->lane.process_id, chunk->last_ts);
        if (chunk->has_outline)
            keep_outline_of(writer, chunk, thinning);
        chunks_remove(writer, chunk->id);
        thinning->events_gone += chunk->events;
        if (index + 1 == chunks->count || compare_lanes(&chunk->lane, &chunk[1].lane) != 0 ||
            chunk_is_full(&thinning->kept))
            write_outline(writer, chunk->lane, thinning);
    }
}

/* The plain rows of a stretch stay where they are, and from now on count as outline. */
static int64_t plain_bytes_between(struct writer *writer, int64_t from, int64_t to)
{
    return SQL_INT(&writer->sql, 0,
                   "SELECT (SELECT total(?3 + length(args) + coalesce(length(job), 0)) FROM steps"
                   "  WHERE ts >= ?1 AND ts < ?2)"
                   " + (SELECT total(?4 + length(message) + length(args)) FROM errors"
                   "  WHERE ts >= ?1 AND ts < ?2)"
                   " + (SELECT ?4 * count(*) FROM losses WHERE ts >= ?1 AND ts < ?2)"
                   " + (SELECT ?4 * count(*) + total(length(histogram)) FROM name_stats"
                   "  WHERE bucket_ts > ?1 - ?6 AND bucket_ts <= ?2 - ?6)"
                   " + (SELECT total(?5 + length(command) + length(argv) + length(environment)"
                   "  + (SELECT total(?4 + length(path) + length(build_id)) FROM modules"
                   "   WHERE modules.process_id = processes.process_id))"
                   "  FROM processes WHERE used_ts >= ?1 AND used_ts < ?2)",
                   sql_int(from), sql_int(to), sql_int(STEP_ROW_BYTES), sql_int(SMALL_ROW_BYTES),
                   sql_int(PROCESS_ROW_BYTES), sql_int(STATS_BUCKET));
}

bool expiry_thin_detail(struct writer *writer, int64_t before_ts)
{
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    chunks_list(writer,
                SQL_QUERY(&writer->sql,
                          STORED_CHUNKS " WHERE outline = 0 AND last_ts < ? ORDER BY last_ts",
                          sql_int(before_ts)),
                writer->space.step_bytes, &chunks);
    int64_t from = writer->reach.detail_ts;
    int64_t to = chunks.is_cut_short ? chunks.items[chunks.count - 1].last_ts + 1 : before_ts;
    to = CLAMP(to, from, writer->last_ts);
    if (chunks.count == 0 && to == from)
        return false;
    CLEANUP(thinning_free) struct thinning thinning = {0};
    thin_chunks(writer, &chunks, &thinning);
    writer->reach.detail_ts = to;
    expiry_add_to_outline(writer, thinning.events_gone,
                          thinning.bytes_kept + plain_bytes_between(writer, from, to));
    return true;
}

/* ---- Outline ---- */

bool expiry_drop_outline_part(struct writer *writer, int64_t latest_end)
{
    struct sql *sql = &writer->sql;
    int64_t to = expiry_first_part_end(writer);
    if (to == INT64_MAX || to > latest_end)
        return false;
    int64_t events =
        SQL_INT(sql, 0, "DELETE FROM outline_parts WHERE to_ts = ? RETURNING events", sql_int(to));
    int64_t earlier = writer->reach.outline_ts;
    writer->reach.outline_ts = MAX(to, earlier);
    store_reach(writer, earlier);
    add_to_expired(writer, events);
    writer->reach.has_dropped_rows = true;
    return true;
}

static int64_t clear_chunks(struct writer *writer)
{
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    CLEANUP(event_list_free) struct event_list samples = {0};
    chunks_list(writer,
                SQL_QUERY(&writer->sql,
                          STORED_CHUNKS " WHERE outline = 1 AND last_ts < ? ORDER BY last_ts",
                          sql_int(writer->reach.outline_ts)),
                writer->space.step_bytes, &chunks);
    int64_t events = 0;
    for (size_t index = 0; index < chunks.count; index++) {
        const struct stored_chunk *chunk = &chunks.items[index];
        if (chunk->lane.kind == EVENT_COUNTER &&
            chunks_load(writer, EVENT_COUNTER, chunk->id, &samples))
            counter_marks_change(&writer->sql, chunk->lane.process_id, &samples,
                                 MARKS_BECOME_OPENINGS);
        chunks_remove(writer, chunk->id);
        events += chunk->events;
    }
    return events;
}

static int64_t changes_of(struct sql *sql)
{
    return sql->error ? 0 : sqlite3_changes(sql->db);
}

/* The step that a living process is in stays, however long that process has been silent. */
static int64_t clear_steps_and_errors(struct writer *writer)
{
    struct sql *sql = &writer->sql;
    struct sql_value before = sql_int(writer->reach.outline_ts);
    struct sql_value limit = sql_int(upkeep_row_limit(writer));
    SQL_RUN(sql,
            "DELETE FROM steps WHERE rowid IN (SELECT steps.rowid FROM steps CROSS JOIN processes"
            " USING (process_id) WHERE ts < ?1 AND ts + dur < ?1"
            " AND NOT (open AND used_ts IS NULL) LIMIT ?2)",
            before, limit);
    int64_t steps = changes_of(sql);
    SQL_RUN(sql,
            "DELETE FROM errors WHERE rowid IN (SELECT rowid FROM errors WHERE ts < ? LIMIT ?)",
            before, limit);
    return steps + changes_of(sql);
}

/* What they counted stays counted, unless the events themselves were kept. */
static int64_t clear_losses(struct writer *writer)
{
    int64_t count = 0;
    int64_t events = 0;
    SQL_ROWS rows = SQL_QUERY(
        &writer->sql,
        "DELETE FROM losses WHERE rowid IN (SELECT rowid FROM losses"
        " WHERE ts < ?1 AND ts + dur < ?1 AND reason != 'expired' LIMIT ?2)"
        " RETURNING iif(reason IN ('arguments', 'name_overflow', 'unordered'), 0, events)",
        sql_int(writer->reach.outline_ts), sql_int(upkeep_row_limit(writer)));
    for (; sql_next(&writer->sql, rows); count++)
        events = saturating_add(events, sqlite3_column_int64(rows, 0));
    if (events > 0)
        add_to_expired(writer, events);
    return count;
}

static int64_t clear_other_rows(struct writer *writer)
{
    struct sql *sql = &writer->sql;
    struct sql_value before = sql_int(writer->reach.outline_ts);
    struct sql_value limit = sql_int(upkeep_row_limit(writer));
    SQL_RUN(sql,
            "DELETE FROM name_stats WHERE (bucket_ts, name_id, process_id) IN (SELECT bucket_ts,"
            " name_id, process_id FROM name_stats WHERE bucket_ts <= ? - ? LIMIT 8 * ?)",
            before, sql_int(STATS_BUCKET), limit);
    int64_t rows = changes_of(sql);
    rows += clear_losses(writer);
    SQL_RUN(sql, "DELETE FROM wall_clock WHERE ts < (SELECT max(ts) FROM wall_clock WHERE ts <= ?)",
            before);
    /* A program may make up counters without end, and each would keep its last value for ever. */
    int64_t most_openings = MIN(writer->space.file_limit / BUDGET_PER_OPENING, MOST_OPENINGS);
    SQL_RUN(sql,
            "DELETE FROM counter_openings WHERE (name_id, process_id) IN (SELECT name_id,"
            " process_id FROM counter_openings ORDER BY ts DESC LIMIT ? OFFSET ?)",
            limit, sql_int(most_openings));
    return rows + changes_of(sql);
}

bool expiry_clear_dropped(struct writer *writer)
{
    if (!writer->reach.has_dropped_rows)
        return false;
    int64_t events = clear_chunks(writer);
    if (events == 0)
        events = clear_steps_and_errors(writer);
    if (events > 0)
        add_to_expired(writer, events);
    else
        writer->reach.has_dropped_rows = clear_other_rows(writer) > 0;
    return true;
}
