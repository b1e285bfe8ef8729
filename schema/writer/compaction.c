/* A slow producer leaves a few events in each commit. Compaction joins those chunks, so that they
 * take as little room as a fast producer's. */
#include "schema/writer/state.h"

enum {
    COMPACTED_EVENTS = CHUNK_EVENTS / 2, /* a joined chunk with this many is left alone */
    TRACKS_PER_STEP = 32,
};

/* A chunk expires only as a whole, so it must be short beside the time for which it is kept. */
static int64_t longest_extent(struct writer *writer, const struct chunk_track *track)
{
    struct share share = share_of_process(writer, track->process_id);
    if (track->stage == STAGE_OUTLINE) {
        int64_t kept = writer->retention.outline;
        if (share.outline_ts > share.first_ts)
            kept = MIN(kept, writer->time.last_ts - share.outline_ts);
        return MIN(kept / 16, 6 * HOUR);
    }
    if (track->stage == STAGE_HISTORY)
        return history_longest_piece(writer, &share);
    int64_t kept = writer->retention.keep > 0 ? writer->retention.keep : INT64_MAX;
    if (share.detail_ts > share.first_ts)
        kept = MIN(kept, writer->time.last_ts - share.detail_ts);
    return MIN(kept / 8, 10 * MINUTE);
}

static void downsample_counters(struct writer *writer, int64_t process_id,
                                struct event_list *samples)
{
    int64_t until = chunk_bounds_of(samples).last_ts + 1;
    expiry_note_removal(writer, process_id,
                        (struct removal){outline_downsample(writer, samples), until});
}

static bool absorb(struct writer *writer, const struct stored_chunk *chunk,
                   struct event_list *joined)
{
    struct event_list *loaded = &writer->buffers.spare;
    if (!chunks_load(writer, chunk->track.kind, chunk->id, loaded))
        return false;
    if (kind_traits(chunk->track.kind)->is_level)
        counter_marks_change(&writer->sql, chunk->track.process_id, loaded, MARKS_REMOVE);
    for (size_t index = 0; index < loaded->count; index++)
        sql_check_memory(&writer->sql, event_list_copy(joined, loaded, &loaded->events[index]));
    chunks_remove(writer, chunk->id);
    return true;
}

static void leave_alone(struct writer *writer, const struct stored_chunk *chunk)
{
    SQL_RUN(&writer->sql, "UPDATE chunks SET loose = 0 WHERE chunk_id = ?", sql_int(chunk->id));
}

/* Joins the first few of at least two chunks, and returns how many it has dealt with. */
static size_t compact_run(struct writer *writer, const struct stored_chunk *chunks, size_t count,
                          bool are_all)
{
    const struct chunk_track *track = &chunks[0].track;
    int64_t latest_end = chunks[0].first_ts + longest_extent(writer, track);
    if (chunks[1].last_ts > latest_end) {
        leave_alone(writer, &chunks[0]);
        return 1;
    }
    CLEANUP(event_list_free) struct event_list joined = {0};
    size_t taken = 0;
    for (; taken < count && chunks[taken].last_ts <= latest_end && !chunk_is_full(&joined);
         taken++) {
        if (!absorb(writer, &chunks[taken], &joined))
            leave_alone(writer, &chunks[taken]);
    }
    sql_check_memory(&writer->sql, event_list_sort_joined(&joined, track->kind));
    if (kind_traits(track->kind)->is_level && track->stage == STAGE_OUTLINE)
        downsample_counters(writer, track->process_id, &joined);
    bool may_grow = taken == count && (joined.count < COMPACTED_EVENTS || !are_all);
    chunks_insert(writer, track, &joined, may_grow && !chunk_is_full(&joined));
    return taken;
}

/* Without this, the last chunk of every thread that ever ended would be looked at for ever. */
static bool is_past_compaction(struct writer *writer, const struct stored_chunk *chunk)
{
    const struct chunk_track *track = &chunk->track;
    struct share share = share_of_process(writer, track->process_id);
    int64_t now = track->stage == STAGE_OUTLINE   ? share.history_ts
                  : track->stage == STAGE_HISTORY ? share.detail_ts
                                                  : writer->time.last_ts;
    return now > chunk->first_ts + longest_extent(writer, track) + MINUTE ||
           SQL_INT(&writer->sql, 0,
                   "SELECT 1 FROM threads WHERE thread_id = ?1 AND end_ts < ?3 UNION ALL"
                   " SELECT 1 FROM processes WHERE process_id = ?2 AND used_ts < ?3",
                   sql_int(track->thread_id), sql_int(track->process_id), sql_int(now));
}

/* Returns the bytes that it has read, or all that it may if the track has more to compact. */
static size_t compact_track(struct writer *writer, const struct chunk_track *track,
                            size_t most_bytes)
{
    int64_t latest_end = track->kind == EVENT_ALLOCATION && track->stage == STAGE_DETAIL
                             ? memory_covered_until(writer, track->process_id)
                             : INT64_MAX;
    CLEANUP(stored_chunks_free) struct stored_chunks chunks = {0};
    chunks_list(writer,
                SQL_QUERY(&writer->sql,
                          STORED_CHUNKS " WHERE loose AND process_id = ? AND thread_id = ?"
                                        " AND kind = ? AND outline = ? AND last_ts <= ?"
                                        " ORDER BY last_ts, chunk_id",
                          sql_int(track->process_id), sql_int(track->thread_id),
                          sql_int(track->kind), sql_int(track->stage), sql_int(latest_end)),
                most_bytes, &chunks);
    if (chunks.count == 1 && (chunks.is_cut_short || is_past_compaction(writer, &chunks.items[0])))
        leave_alone(writer, &chunks.items[0]);
    size_t bytes = 0;
    for (size_t done = 0; done + 1 < chunks.count && !writer->sql.error;)
        done += compact_run(writer, chunks.items + done, chunks.count - done, !chunks.is_cut_short);
    for (size_t index = 0; index < chunks.count; index++)
        bytes += chunks.items[index].bytes;
    return chunks.is_cut_short ? SIZE_MAX : bytes;
}

static bool find_track_from(struct writer *writer, struct chunk_track *track)
{
    SQL_ROWS row = SQL_QUERY(&writer->sql,
                             "SELECT process_id, thread_id, kind, outline FROM chunks WHERE loose"
                             " AND (process_id, thread_id, kind, outline) >= (?, ?, ?, ?)"
                             " ORDER BY process_id, thread_id, kind, outline",
                             sql_int(track->process_id), sql_int(track->thread_id),
                             sql_int(track->kind), sql_int(track->stage));
    if (!sql_next(&writer->sql, row))
        return false;
    *track = (struct chunk_track){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                  (enum event_kind)sqlite3_column_int(row, 2),
                                  sqlite3_column_int64(row, 3)};
    return true;
}

bool compact_next_tracks(struct writer *writer)
{
    struct chunk_track *track = &writer->maintenance.compaction.next_track;
    size_t bytes = 0;
    for (int tracks = 0; tracks < TRACKS_PER_STEP && bytes < writer->space.step_bytes / 2;
         tracks++) {
        if (!find_track_from(writer, track)) {
            *track = (struct chunk_track){0};
            writer->maintenance.compaction.is_under_way = false;
            break;
        }
        size_t read = compact_track(writer, track, writer->space.step_bytes / 2);
        if (read == SIZE_MAX)
            break;
        /* Each track is on pages of its own. */
        bytes += read + 4 * KIB;
        track->stage++;
    }
    return true;
}
