#include "schema/session/waits.h"

#include "proto/wire/native_text.h"
#include "schema/session/gaps.h"

/* A thread's dumps may lie this far outside the life that its row gives it. */
#define SLACK (2 * SECOND)

enum {
    MOST_ATTEMPTS = 3
};

struct thread {
    struct time_range life;
    int64_t distance; /* of its nearest dump from the window; INT64_MAX until one is met */
    size_t index;     /* of that dump among those that were met */
};

/* On one side of the window, in one process. */
struct search {
    struct reader *reader;
    const struct selection *selection;
    int64_t process_id;
    bool is_after;
    struct hash_map threads;
    struct event_list met;
};

bool waits_may_lack_ends(struct reader *reader, int64_t process_id, struct time_range time)
{
    struct selection window = selection_at(&SELECT_ALL, time.from, time.to);
    size_t count = 0;
    AUTO_FREE struct gap *gaps = gaps_find(reader, &window, &count);
    for (size_t index = 0; gaps && index < count; index++) {
        if ((gaps[index].process_id == 0 || gaps[index].process_id == process_id) &&
            !(loss_reason_named(gaps[index].reason)->traits &
              (LOSS_NO_HOLE | LOSS_OF_GPU | LOSS_OF_SAMPLES)))
            return true;
    }
    return false;
}

/* ---- Each thread's nearest dump ---- */

/* Negative for a time that is not on the search's side. */
static int64_t distance_of(const struct search *search, int64_t ts)
{
    const struct selection *window = search->selection;
    return search->is_after ? saturating_add(ts, -window->to)
                            : saturating_add(window->from - 1, -ts);
}

/* A thread's row may begin with its first dump, long after its wait did. */
static void list_threads(struct search *search)
{
    struct sql *sql = &search->reader->sql;
    SQL_FOR_EACH (row, sql,
                  "SELECT thread_id, start_ts, coalesce(end_ts, ?3) FROM main.threads"
                  " WHERE process_id = ?1 AND coalesce(end_ts, ?3) >= ?2",
                  sql_int(search->process_id), sql_int(search->selection->from),
                  sql_int(INT64_MAX)) {
        struct thread *thread =
            hash_map_put(&search->threads, MAP_KEY(sqlite3_column_int64(row, 0), 0));
        if (sql_check_memory(sql, thread))
            *thread = (struct thread){{saturating_add(sqlite3_column_int64(row, 1), -SLACK),
                                       saturating_add(sqlite3_column_int64(row, 2), SLACK)},
                                      INT64_MAX};
    }
}

/* No dump that is further from the window can be a thread's nearest. */
static int64_t horizon_of(const struct search *search)
{
    int64_t horizon = -1;
    MAP_FOR_EACH (const struct thread, entry, &search->threads) {
        const struct thread *thread = entry.value;
        int64_t furthest =
            distance_of(search, search->is_after ? thread->life.to : thread->life.from);
        horizon = MAX(horizon, MIN(thread->distance, furthest));
    }
    return horizon;
}

static void meet_dumps(struct search *search, const struct event_list *dumps)
{
    for (size_t place = 0; place < dumps->count; place++) {
        const struct event *dump =
            &dumps->events[search->is_after ? place : dumps->count - 1 - place];
        struct thread *thread = hash_map_get(&search->threads, MAP_KEY(dump->thread_id, 0));
        int64_t distance = distance_of(search, dump->ts);
        if (thread && distance >= 0 && distance < thread->distance &&
            sql_check_memory(&search->reader->sql, event_list_copy(&search->met, dumps, dump)))
            *thread = (struct thread){thread->life, distance, search->met.count - 1};
    }
}

static void read_nearest_first(struct search *search, const struct plan *chunks)
{
    int64_t horizon = horizon_of(search);
    for (size_t place = 0; place < chunks->count && !search->reader->sql.error; place++) {
        size_t index = search->is_after ? place : chunks->count - 1 - place;
        const struct chunk_ref *ref = &chunks->chunks[index];
        int64_t first = distance_of(search, ref->first_ts);
        int64_t last = distance_of(search, ref->last_ts);
        if (MAX(first, last) < 0 || MAX(MIN(first, last), 0) > horizon)
            continue;
        CLEANUP(loaded_chunk_release)
        struct loaded_chunk *chunk = plan_load(search->reader, chunks, index, false);
        if (chunk)
            meet_dumps(search, &chunk->list);
        horizon = horizon_of(search);
    }
}

static bool tells_of_window(const struct search *search, const struct event *dump)
{
    struct text native = event_native_stack(&search->met, dump);
    int64_t waited = native_text_duration(native, NATIVE_WAITED);
    if (search->is_after)
        return native_text_duration(native, NATIVE_LEFT) >= 0 ||
               dump->ts - MAX(waited, 0) < search->selection->to;
    return waited >= 0 &&
           !waits_may_lack_ends(search->reader, search->process_id,
                                (struct time_range){dump->ts, search->selection->from});
}

static void search_side(struct search search, const struct plan *chunks, struct event_list *found)
{
    search.threads = HASH_MAP_OF(struct thread);
    list_threads(&search);
    read_nearest_first(&search, chunks);
    MAP_FOR_EACH (const struct thread, entry, &search.threads) {
        const struct event *dump =
            entry.value->distance == INT64_MAX ? NULL : &search.met.events[entry.value->index];
        if (dump && tells_of_window(&search, dump))
            sql_check_memory(&search.reader->sql, event_list_copy(found, &search.met, dump));
    }
    hash_map_free(&search.threads);
    event_list_free(&search.met);
}

/* ---- Each process's ---- */

/* False if a chunk expired meanwhile, which may have moved its dumps to the outline. */
static bool search_process(struct search search, const struct plan *chunks, dumps_taker *take,
                           void *context)
{
    struct reader *reader = search.reader;
    int64_t expired_before = reader->expired_while_read;
    reader->expired_while_read = 0;
    CLEANUP(event_list_free) struct event_list found = {0};
    search_side(search, chunks, &found);
    search.is_after = true;
    search_side(search, chunks, &found);
    bool is_whole = reader->expired_while_read == 0;
    reader->expired_while_read = expired_before;
    if (is_whole && found.count > 0 &&
        sql_check_memory(&reader->sql, event_list_sort(&found, EVENT_STACK_DUMP)))
        take(context, search.process_id, &found);
    return is_whole;
}

static bool lives_in_window(const struct search *search)
{
    return SQL_INT(&search->reader->sql, 0,
                   "SELECT start_ts < ?3 AND (end_ts IS NULL OR end_ts >= ?2) FROM main.processes"
                   " WHERE process_id = ?1",
                   sql_int(search->process_id), sql_int(search->selection->from),
                   sql_int(search->selection->to));
}

void waits_find_beside(struct reader *reader, const struct selection *selection, dumps_taker *take,
                       void *context)
{
    struct selection always = selection_at(selection, SELECT_ALL.from, SELECT_ALL.to);
    CLEANUP(plan_free) struct plan all = {0};
    CLEANUP(plan_free) struct plan again = {0};
    plan_make_at_once(reader, &always, EVENT_STACK_DUMP, 0, &all);
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        struct search search = {reader, selection, all.chunks[first].process_id};
        while (end < all.count && all.chunks[end].process_id == search.process_id)
            end++;
        struct plan own = {all.kind, all.window, all.chunks + first, end - first,
                           .open_data = all.open_data};
        bool is_done = !lives_in_window(&search) || search_process(search, &own, take, context);
        for (int attempt = 1; !is_done && attempt < MOST_ATTEMPTS; attempt++) {
            plan_make_at_once(reader, &always, EVENT_STACK_DUMP, search.process_id, &again);
            is_done = search_process(search, &again, take, context);
        }
    }
}
