/* Each birth of a thread: an instant on its creator, and a slice for the life that follows. */
#include "client/profctl/export/chrome_writer.h"

#include "schema/reader/birth_stacks.h"

#include <inttypes.h>

struct births {
    struct chrome *chrome;
    int64_t process_id;
    struct track_pool lives;
};

static void births_free(struct births *births)
{
    track_pool_free(&births->lives);
}

static void append_part(struct chrome *chrome, const char *key, const struct event *birth,
                        enum stack_part part)
{
    struct text text = birth_stack_part(chrome->reader, birth->name_id, part);
    if (text.size == 0)
        return;
    buffer_printf(chrome->json, ",\"%s\":", key);
    json_append_string(chrome->json, text);
}

static void begin_event(struct births *births, char phase, int64_t tid, struct text name,
                        int64_t ts)
{
    struct chrome *chrome = births->chrome;
    int64_t pid = tracks_pid(&chrome->tracks, births->process_id);
    tracks_separate(&chrome->tracks);
    buffer_printf(chrome->json,
                  "{\"ph\":\"%c\",\"pid\":%" PRId64 ",\"tid\":%" PRId64
                  ",\"cat\":\"profd.thread\",\"name\":",
                  phase, pid, tid);
    json_append_string(chrome->json, name.size > 0 ? name : text_of("thread"));
    chrome_append_time(chrome, ",\"ts\":", ts - chrome->base);
}

static void write_creation(struct births *births, const struct event *birth, int64_t born_tid)
{
    struct chrome *chrome = births->chrome;
    int64_t tid = tracks_tid(&chrome->tracks, births->process_id, birth->thread_id);
    begin_event(births, 'i', tid, text_of("thread birth"), birth->ts);
    buffer_printf(chrome->json, ",\"s\":\"t\",\"args\":{\"tid\":%" PRId64, born_tid);
    append_part(chrome, "function", birth, STACK_FUNCTION);
    tracks_append_true_thread(&chrome->tracks, birth->thread_id);
    buffer_append_string(chrome->json, "}}");
}

/* The row has the thread's tid, name and end, and whether that end is only the last known time. */
static void write_life(struct births *births, const struct event *birth, sqlite3_stmt *row)
{
    struct chrome *chrome = births->chrome;
    int64_t true_end = MIN(sqlite3_column_int64(row, 2), chrome->reader->known_until);
    true_end = MAX(true_end, birth->ts);
    int64_t end = MIN(true_end, chrome->to);
    struct shared_track *track = track_pool_take(&births->lives, birth->ts, end);
    if (!track) {
        sql_check_memory(&chrome->reader->sql, false);
        return;
    }
    if (track->tid == 0)
        track->tid = tracks_add(&chrome->tracks, births->process_id, "thread lives",
                                (size_t)(track - births->lives.tracks) + 1);
    begin_event(births, 'X', track->tid,
                birth_stack_part(chrome->reader, birth->name_id, STACK_FUNCTION), birth->ts);
    chrome_append_time(chrome, ",\"dur\":", end - birth->ts);
    buffer_printf(chrome->json, ",\"args\":{\"tid\":%d,\"thread\":", sqlite3_column_int(row, 0));
    json_append_string(chrome->json, sql_column_text(row, 1));
    if (birth->thread_id != 0)
        buffer_printf(chrome->json, ",\"creator_tid\":%" PRId64,
                      reader_tid(chrome->reader, birth->thread_id));
    append_part(chrome, "location", birth, STACK_LOCATION);
    chrome_append_markers(chrome, birth->ts, true_end - birth->ts,
                          sqlite3_column_int(row, 3) ? EVENT_OPEN : 0);
    buffer_append_string(chrome->json, "}}");
}

static void write_birth(struct births *births, const struct event *birth)
{
    struct reader *reader = births->chrome->reader;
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

void chrome_write_births(struct chrome *chrome)
{
    CLEANUP(births_free) struct births births = {.chrome = chrome};
    CLEANUP(scan_end)
    struct scan scan = {.reader = chrome->reader, .plan = &chrome->plans[EVENT_BIRTH]};
    for (const struct event *birth; (birth = scan_next(&scan));) {
        if (!reader_selects(chrome->reader, EVENT_BIRTH, birth))
            continue;
        if (scan.chunk->ref.process_id != births.process_id)
            track_pool_free(&births.lives);
        births.process_id = scan.chunk->ref.process_id;
        write_birth(&births, birth);
        if (!chrome_finish_event(chrome))
            return;
    }
}
