/* Each birth of a thread: an instant on its creator, and a slice for the life that follows. */
#include "client/formats/export/timeline/timeline.h"

#include "schema/session/birth_stacks.h"

struct births {
    struct timeline *timeline;
    int64_t process_id;
    struct track_pool lives;
};

static void add_part(struct timeline *timeline, const char *key, const struct event *birth,
                     enum stack_part part)
{
    struct text text = birth_stack_part(timeline->reader, birth->name_id, part);
    if (text.size > 0)
        timeline_add_text(timeline, key, text);
}

static void write_creation(struct births *births, const struct event *birth, int64_t born_tid)
{
    struct timeline *timeline = births->timeline;
    struct track track = tracks_find(&timeline->tracks, births->process_id, birth->thread_id);
    struct name name = timeline_name("profd.thread", text_of("thread birth"));
    timeline->encoding.begin_instant(timeline->encoder, track, &name, birth->ts);
    timeline_add_integer(timeline, "tid", born_tid);
    add_part(timeline, "function", birth, STACK_FUNCTION);
    timeline_add_true_thread(timeline, birth->thread_id);
    timeline_end_event(timeline);
}

/* The row has the thread's tid, name and end, and whether that end is only the last known time. */
static void write_life(struct births *births, const struct event *birth, sqlite3_stmt *row)
{
    struct timeline *timeline = births->timeline;
    int64_t true_end = MIN(sqlite3_column_int64(row, 2), timeline->reader->known_until);
    true_end = MAX(true_end, birth->ts);
    int64_t end = MIN(true_end, timeline->to);
    struct shared_track *track = track_pool_take(&births->lives, birth->ts, end);
    if (!sql_check_memory(&timeline->reader->sql, track))
        return;
    if (track->tid == 0)
        track->tid = tracks_add(&timeline->tracks, births->process_id, "thread lives",
                                (size_t)(track - births->lives.tracks) + 1);
    struct text function = birth_stack_part(timeline->reader, birth->name_id, STACK_FUNCTION);
    struct name name =
        timeline_name("profd.thread", function.size > 0 ? function : text_of("thread"));
    struct track place = {tracks_pid(&timeline->tracks, births->process_id), (int32_t)track->tid};
    timeline->encoding.begin_slice(timeline->encoder, place, &name, birth->ts, end);
    timeline_add_integer(timeline, "tid", sqlite3_column_int(row, 0));
    timeline_add_text(timeline, "thread", sql_column_text(row, 1));
    if (birth->thread_id != 0)
        timeline_add_integer(timeline, "creator_tid",
                             reader_tid(timeline->reader, birth->thread_id));
    add_part(timeline, "location", birth, STACK_LOCATION);
    timeline_add_markers(timeline, birth->ts, true_end - birth->ts,
                         sqlite3_column_int(row, 3) ? EVENT_OPEN : 0);
    timeline_end_event(timeline);
}

static void write_birth(struct births *births, const struct event *birth)
{
    struct reader *reader = births->timeline->reader;
    /* Reading symbols can take long, so it comes before the transaction. */
    birth_stack_part(reader, birth->name_id, STACK_FUNCTION);
    SQL_ROWS row = SQL_QUERY(&reader->sql,
                             "SELECT tid, thread.name, coalesce(thread.end_ts, last_ts),"
                             " thread.end_ts IS NULL FROM main.threads AS thread"
                             " JOIN main.processes USING (process_id) WHERE thread_id = ?",
                             sql_int(birth->other_thread_id));
    if (!sql_next(&reader->sql, row)) {
        reader->expired_while_read += reader->expired_while_read >= 0;
        return;
    }
    if (birth->thread_id != 0)
        write_creation(births, birth, sqlite3_column_int64(row, 0));
    write_life(births, birth, row);
}

void timeline_write_births(struct timeline *timeline)
{
    struct births births = {.timeline = timeline};
    SCAN_OF(timeline, EVENT_BIRTH);
    for (const struct event *birth; (birth = timeline_next(timeline, &scan));) {
        if (scan.chunk->ref.process_id != births.process_id)
            track_pool_free(&births.lives);
        births.process_id = scan.chunk->ref.process_id;
        write_birth(&births, birth);
        if (!timeline_finish_event(timeline))
            break;
    }
    track_pool_free(&births.lives);
}
