/* What a copy needs from outside its window to show stacks: the dumps of waits that reach into it,
 * the last moments of processes that ended before it, and earlier exceptions. */
#include "schema/session/copy_state.h"

#include "schema/rows/row_conditions.h"
#include "schema/session/waits.h"

#define MOST_EARLIER_EXCEPTIONS "32" /* of each process */

/* Of the processes that the copy has by now. */
static void copy_earlier_exceptions(struct copy *copy)
{
    SQL_ROWS rows = SQL_QUERY(
        &copy->reader->sql,
        "SELECT * FROM main.errors WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, row_number()"
        " OVER (PARTITION BY process_id ORDER BY ts DESC) AS place FROM main.errors WHERE ts < ?"
        " AND " IS_UNCAUGHT ") WHERE place <= " MOST_EARLIER_EXCEPTIONS ")",
        sql_int(copy->selection->from));
    while (!copy->out->error && sql_next(&copy->reader->sql, rows)) {
        if (!copy_has_process(copy, sqlite3_column_int64(rows, ERROR_PROCESS_COLUMN)))
            continue;
        copy_thread(copy, sqlite3_column_int64(rows, ERROR_THREAD_COLUMN));
        copy_error(copy, rows);
    }
}

static void take_dumps_beside(void *context, int64_t process_id, const struct event_list *dumps)
{
    struct copy *copy = context;
    struct time_range later = copy->request->later_dumps;
    for (const struct event *dump = dumps->events; dump < dumps->events + dumps->count; dump++) {
        if (dump->ts >= MAX(later.from, copy->selection->to) && dump->ts < later.to)
            continue;
        sql_check_memory(copy->out, event_list_copy(&copy->list, dumps, dump));
        copy_thread(copy, dump->thread_id);
    }
    copy_write_list(copy, &(struct chunk_track){process_id, 0, EVENT_STACK_DUMP, 0});
}

static void copy_part(struct copy *copy, const struct selection *part, enum event_kind kind)
{
    const struct selection *window = copy->selection;
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make_at_once(copy->reader, part, kind, 0, &plan);
    copy->chunk_count += plan.count;
    copy->selection = part;
    copy_events(copy, &plan);
    copy->selection = window;
}

static void copy_last_moment(struct copy *copy, int64_t process_id)
{
    struct reader *reader = copy->reader;
    int64_t last_ts = SQL_INT(
        &reader->sql, 0, "SELECT last_ts FROM main.processes WHERE process_id = ? AND end_ts < ?",
        sql_int(process_id), sql_int(copy->selection->from));
    if (last_ts == 0 || !selection_has_process(copy->selection, process_id))
        return;
    copy_process(copy, process_id);
    CLEANUP(hash_map_free) struct hash_map only = HASH_MAP_OF(bool);
    selection_add_process(reader, &only, process_id);
    struct selection end = {last_ts - 1, last_ts + 1, .processes = &only};
    copy_part(copy, &end, EVENT_SPAN);
    end.from = last_ts - OLDEST_LAST_SAMPLE;
    copy_part(copy, &end, EVENT_SAMPLES);
    copy_part(copy, &end, EVENT_STACK_DUMP);
    waits_find_beside(reader, &end, take_dumps_beside, copy);
}

void copy_from_outside(struct copy *copy)
{
    const struct copy_request *request = copy->request;
    waits_find_beside(copy->reader, copy->selection, take_dumps_beside, copy);
    struct selection later =
        selection_at(copy->selection, MAX(request->later_dumps.from, copy->selection->to),
                     request->later_dumps.to);
    if (later.from < later.to)
        copy_part(copy, &later, EVENT_STACK_DUMP);
    size_t position = 0;
    for (struct map_key key; request->ended_ones && copy_is_going_well(copy) &&
                             hash_map_next(request->ended_ones, &position, &key);)
        copy_last_moment(copy, (int64_t)key.first);
    if (request->has_earlier_exceptions)
        copy_earlier_exceptions(copy);
}
