/* Events of no length. They are taken in time order across threads, as many answer each other. */
#include "common/redact.h"
#include "proto/wire/point_kinds.h"
#include "schema/writer/state.h"

/* A counter that was set while the session was not recording. */
struct held_counter {
    int64_t ts;
    int64_t thread_id;
    double value;
};

void points_init(struct point_state *points)
{
    points->held_counters = HASH_MAP_OF(struct held_counter);
    points->sampled = HASH_MAP_OF(int64_t);
    flows_init(points);
    births_init(points);
}

void points_free(struct point_state *points)
{
    for (size_t kind = 0; kind < EVENT_KIND_END; kind++)
        event_list_free(&points->events[kind]);
    hash_map_free(&points->held_counters);
    hash_map_free(&points->sampled);
    recent_map_free(&points->flow_outs);
    recent_map_free(&points->creations);
}

struct event *points_append(struct writer *writer, enum event_kind kind, const struct point *point)
{
    struct process_state *process = writer->work.stream->process;
    struct event_list *list = &process->points.events[kind];
    if (chunk_is_full(list))
        chunks_write(writer, process, kind, 0, list);
    writer->buffers.waiting_bytes += sizeof(struct event);
    struct event *event = check_allocated(writer, event_list_append(list));
    if (!event)
        return NULL;
    event->ts = point->ts;
    event->thread_id = point->thread_id;
    event->span_id = point->span_id;
    batch_add_args(writer, list, point->args);
    return event;
}

/* ---- Counters ---- */

static void append_counter(struct writer *writer, const struct point *point, int64_t name_id,
                           double value)
{
    struct event *event = points_append(writer, EVENT_COUNTER, point);
    if (event) {
        event->span_id = 0;
        event->name_id = name_id;
        event->value = double_to_bits(value);
    }
}

/* Gives each held counter its value as of the moment when recording resumed. */
static void release_held_counters(struct writer *writer, int64_t now)
{
    struct hash_map *held = &writer->work.stream->process->points.held_counters;
    const struct held_counter *any = hash_map_next(held, &(size_t){0}, NULL);
    int64_t resumed = any ? timeline_next_recorded(&writer->time, any->ts) : WRITER_NEVER;
    if (resumed > now || resumed >= writer->time.stop_ts)
        return;
    MAP_FOR_EACH (struct held_counter, entry, held)
        append_counter(writer, &(struct point){.ts = resumed, .thread_id = entry.value->thread_id},
                       (int64_t)entry.key.first, entry.value->value);
    hash_map_free(held);
}

void points_add_counter(struct writer *writer, const struct point *point, int64_t name_id,
                        double value)
{
    struct hash_map *held = &writer->work.stream->process->points.held_counters;
    if (held->count > 0)
        release_held_counters(writer, point->ts);
    if (point->ts >= writer->time.plain_from ||
        timeline_next_recorded(&writer->time, point->ts) == point->ts) {
        append_counter(writer, point, name_id, value);
        return;
    }
    struct held_counter *counter = check_allocated(writer, hash_map_put(held, MAP_KEY(name_id, 0)));
    if (counter)
        *counter = (struct held_counter){point->ts, point->thread_id, value};
}

/* ---- The rest ---- */

void points_add_error(struct writer *writer, const struct point *point, const char *kind,
                      struct text message)
{
    const struct process_state *process = writer->work.stream->process;
    AUTO_BUFFER text = {0};
    AUTO_BUFFER args = {0};
    redact(&text, message, FORM_TEXT);
    redact(&args, batch_args_as_json(writer, point->args), FORM_JSON);
    sql_check_memory(&writer->sql, !text.failed && !args.failed);
    SQL_RUN(&writer->sql, "INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            sql_int(point->ts), sql_string(kind), sql_text(buffer_text(&text)),
            sql_int(process->pid), sql_int(point->tid), sql_int_or_null(point->span_id),
            sql_text(buffer_text(&args)), sql_int(process->id), sql_int(point->thread_id));
    references_note_error(writer, point->thread_id, point->ts);
}

/* For a kind that needs nothing but to be stored. */
static void store_point(struct writer *writer, const struct point *point, enum event_kind kind)
{
    struct event *event = point->is_kept ? points_append(writer, kind, point) : NULL;
    if (!event)
        return;
    event->id = (int64_t)point->id;
    event->value = point->value;
    if (point_traits[point->kind].name != POINT_HAS_NO_NAME)
        event->name_id = batch_name_id(writer, point->name);
}

static void take_counter(struct writer *writer, const struct point *point)
{
    points_add_counter(writer, point, batch_name_id(writer, point->name),
                       bits_to_double(point->value));
}

static void take_error(struct writer *writer, const struct point *point)
{
    if (point->is_kept)
        points_add_error(writer, point, "error", writer->work.strings[point->value].text);
}

/* ---- Every kind ---- */

enum point_role {
    POINT_IS_EVENT,
    POINT_IS_EDGE, /* of an interval, and whether that is kept is decided at its end */
    POINT_IS_PART, /* of a later point, with which it is stored and counted */
};

/* `take` also gets points that are not kept, as later ones may depend on them. */
static const struct point_handler {
    void (*take)(struct writer *writer, const struct point *point);
    enum event_kind stored_as; /* if there is no `take` */
    enum point_role role;
    bool writes_row; /* it leads to one in a plain table */
} handlers[] = {
    [PROFD__POINT_KIND__INSTANT] = {.stored_as = EVENT_INSTANT},
    [PROFD__POINT_KIND__COUNTER] = {take_counter},
    [PROFD__POINT_KIND__ASYNC_BEGIN] = {async_begin, .role = POINT_IS_EDGE},
    [PROFD__POINT_KIND__ASYNC_END] = {async_end, .role = POINT_IS_EDGE},
    [PROFD__POINT_KIND__FLOW_OUT] = {flows_out},
    [PROFD__POINT_KIND__FLOW_IN] = {flows_in},
    [PROFD__POINT_KIND__ALLOC] = {memory_take},
    [PROFD__POINT_KIND__FREE] = {memory_take},
    [PROFD__POINT_KIND__STEP] = {steps_take_begin, .role = POINT_IS_EDGE, .writes_row = true},
    [PROFD__POINT_KIND__STEP_END] = {steps_take_end, .role = POINT_IS_EDGE, .writes_row = true},
    [PROFD__POINT_KIND__ERROR] = {take_error, .writes_row = true},
    [PROFD__POINT_KIND__THREAD_CREATE] = {births_note_creation, .role = POINT_IS_PART,
                                          .writes_row = true},
    [PROFD__POINT_KIND__THREAD_START] = {births_add, .writes_row = true},
};

_Static_assert(COUNT_OF(handlers) == POINT_KIND_COUNT, "each kind of point needs a handler");

size_t points_expected_bytes(unsigned kind)
{
    return handlers[kind].writes_row ? 160 : 12;
}

static void add_point(struct writer *writer, struct point *point)
{
    const struct point_handler *handler = &handlers[point->kind];
    point->is_kept =
        handler->role == POINT_IS_EDGE ||
        (handler->role == POINT_IS_EVENT && timeline_keeps(&writer->time, point->ts, 0));
    writer->counts.uncommitted.events += point->is_kept;
    if (handler->take)
        handler->take(writer, point);
    else
        store_point(writer, point, handler->stored_as);
}

static int compare_points(const void *first, const void *second)
{
    const struct point *a = first;
    const struct point *b = second;
    return a->ts != b->ts ? COMPARE(a->ts, b->ts) : COMPARE(a->order, b->order);
}

void points_add_all(struct writer *writer)
{
    struct batch_work *work = &writer->work;
    size_t sorted = 1;
    while (sorted < work->points.count &&
           work->points.items[sorted - 1].ts <= work->points.items[sorted].ts)
        sorted++;
    if (sorted < work->points.count)
        ARRAY_SORT(work->points.items, work->points.count, compare_points);
    for (size_t index = 0;
         index < work->points.count && work->points.items[index].ts < writer->time.stop_ts; index++)
        add_point(writer, &work->points.items[index]);
    release_held_counters(writer, work->stream->until);
}
