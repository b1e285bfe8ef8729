/* The events that wait to become chunks: a list for each kind, process and thread. */
#include "client/formats/import/state.h"

#include "proto/wire/wire_limits.h"

#define MAX_BUFFERED_BYTES (24 * MIB)

enum {
    LIST_OVERHEAD = 4096,
    MAX_WAITING_STATS = 100000,
};

struct lane_of_events *lanes_find(struct import *import, enum event_kind kind, int64_t process_id,
                                  int64_t thread_id)
{
    struct lane_of_events **lane =
        hash_map_put(&import->lanes, MAP_KEY(process_id * EVENT_KIND_END + kind, thread_id));
    if (lane && !*lane && (*lane = calloc(1, sizeof **lane)))
        (*lane)->where = (struct chunk_lane){process_id, thread_id, kind};
    return import_has_memory(import, lane && *lane) && lane ? *lane : NULL;
}

/* ---- Writing ---- */

static void store_stats(struct import *import)
{
    const struct places *places = &import->places;
    for (size_t index = 0; index < places->process_keys.count; index++)
        span_stats_store(import->sql, places->processes[index]->id,
                         &places->processes[index]->stats);
    import->stat_count = 0;
}

static void write_list(struct import *import, const struct lane_of_events *lane,
                       struct event_list *list)
{
    if (list->count > 0 && lane->thread) {
        struct hash_map *stats = &lane->thread->process->stats;
        import->stat_count -= stats->count;
        import_has_memory(import, span_stats_add(stats, list->events, list->count));
        import->stat_count += stats->count;
    }
    if (list->count > 0)
        chunk_insert(&import->chunks, &lane->where, list, false);
    event_list_clear(list);
    if (import->stat_count > MAX_WAITING_STATS)
        store_stats(import);
}

/* Spans that are open stay, as their children still count. Those that stayed last time get a chunk
 * of their own, where they cannot make a busy one long. */
static void write_spans(struct import *import, struct lane_of_events *lane)
{
    struct event_list *list = &lane->list;
    struct event_list open = {0};
    struct event_list *long_ones = &import->spare_list;
    struct imported_thread *thread = lane->thread;
    size_t kept = 0;
    for (size_t index = 0; index < list->count; index++) {
        const struct event *span = &list->events[index];
        if (open.count < thread->depth && thread->stack[open.count].index == index) {
            thread->stack[open.count].index = (uint32_t)open.count;
            if (!import_has_memory(import, event_list_copy(&open, list, span)))
                thread->depth = open.count = 0;
        } else if (index < lane->carried) {
            import_has_memory(import, event_list_copy(long_ones, list, span));
        } else {
            list->events[kept++] = *span;
        }
    }
    list->count = kept;
    write_list(import, lane, long_ones);
    write_list(import, lane, list);
    lane->carried = open.count;
    for (size_t index = 0; index < open.count; index++) {
        if (!import_has_memory(import, event_list_copy(list, &open, &open.events[index])))
            thread->depth = 0;
    }
    event_list_free(&open);
}

static void write_lane(struct import *import, struct lane_of_events *lane)
{
    lane->bytes = 0;
    if (lane->thread)
        write_spans(import, lane);
    else
        write_list(import, lane, &lane->list);
}

/* A list's memory follows the most that it has held, so each is made anew. */
static void shrink(struct import *import, struct lane_of_events *lane)
{
    struct event_list small = {0};
    for (size_t index = 0; index < lane->list.count; index++) {
        if (!import_has_memory(import,
                               event_list_copy(&small, &lane->list, &lane->list.events[index])))
            lane->thread->depth = 0;
    }
    event_list_free(&lane->list);
    lane->list = small;
    lane->most_bytes = 0;
}

void lanes_write_all(struct import *import, int64_t ts)
{
    size_t position = 0;
    for (struct lane_of_events **at; (at = hash_map_next(&import->lanes, &position, NULL));) {
        if (!*at || ((*at)->most_bytes == 0 && ts != INT64_MAX))
            continue;
        if ((*at)->thread)
            spans_forget_ended((*at)->thread, ts);
        write_lane(import, *at);
        shrink(import, *at);
    }
    import->buffered_bytes = 0;
    if (ts == INT64_MAX)
        store_stats(import);
}

void lanes_drop(struct import *import)
{
    size_t position = 0;
    for (struct lane_of_events **at; (at = hash_map_next(&import->lanes, &position, NULL));) {
        if (*at && (*at)->thread)
            (*at)->thread->spans = NULL;
        if (*at)
            event_list_free(&(*at)->list);
        free(*at);
    }
    hash_map_free(&import->lanes);
}

void lanes_keep_to_budget(struct import *import, int64_t ts)
{
    if (UNLIKELY(import->buffered_bytes > MAX_BUFFERED_BYTES))
        lanes_write_all(import, ts);
}

/* ---- Appending ---- */

/* An event mostly has the keys of the one before it. */
static inline int key_index(struct event_list *list, const struct trace_arg *arg, size_t like)
{
    if (like < list->arg_count &&
        text_equal(string_table_get(&list->strings, list->args[like].key), arg->key))
        return (int)list->args[like].key;
    return string_table_intern(&list->strings, arg->key);
}

/* profd's own traces show these flags as arguments. */
static bool take_as_flag(struct event *event, const struct trace_arg *arg)
{
    int64_t flag = text_equal(arg->key, text_of("open"))            ? EVENT_OPEN
                   : text_equal(arg->key, text_of("start_unknown")) ? EVENT_START_UNKNOWN
                   : text_equal(arg->key, text_of("error"))         ? EVENT_ERROR
                                                                    : 0;
    event->flags |= flag;
    return flag != 0;
}

void lane_add_args(struct import *import, struct lane_of_events *lane,
                   const struct import_record *record)
{
    struct event_list *list = &lane->list;
    struct event *event = &list->events[list->count - 1];
    size_t like = list->count > 1 ? event[-1].first_arg : SIZE_MAX / 2;
    bool has_flags = import->is_own && (lane->thread || lane->where.kind == EVENT_ASYNC);
    struct record_args args = record_args_of(record);
    for (struct trace_arg arg; record_args_next(&args, &arg); like++) {
        if (UNLIKELY(has_flags) && arg.type == ARG_JSON && take_as_flag(event, &arg))
            continue;
        int key = key_index(list, &arg, like);
        int64_t value = arg_is_text(arg.type) ? string_table_intern(&list->strings, arg.text) : 0;
        int result = -ENOMEM;
        if (key >= 0 && value >= 0)
            result = event_list_set_arg(
                list,
                (struct arg){(uint32_t)key, arg.type, arg_is_text(arg.type) ? value : arg.value},
                MAX_EVENT_ARGS);
        import->tally->skips[SKIP_ARGUMENTS] += result == -E2BIG;
        import_has_memory(import, result != -ENOMEM);
    }
    /* A list that was written keeps its memory, so what counts is the most that it has held. */
    lane->bytes += sizeof *event + record->size + (lane->most_bytes == 0 ? LIST_OVERHEAD : 0);
    import->buffered_bytes += lane->bytes - MIN(lane->bytes, lane->most_bytes);
    lane->most_bytes = MAX(lane->most_bytes, lane->bytes);
}

struct event *lane_append(struct import *import, struct lane_of_events *lane,
                          const struct import_record *record)
{
    if (!lane)
        return NULL;
    if (UNLIKELY(chunk_is_full(&lane->list)) && lane->list.count > 2 * lane->carried)
        write_lane(import, lane);
    struct event *event = event_list_append(&lane->list);
    if (!event) {
        import_has_memory(import, false);
        return NULL;
    }
    event->ts = record->ts + import->shift;
    event->dur = record->dur;
    event->name_id = record->name_id;
    lane_add_args(import, lane, record);
    import->totals.events++;
    return event;
}
