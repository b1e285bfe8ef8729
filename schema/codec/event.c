#include "schema/codec/event.h"

struct event *event_list_copy(struct event_list *list, const struct event_list *from,
                              const struct event *event)
{
    struct event *copy = event_list_append(list);
    if (!copy)
        return NULL;
    memcpy(copy->fields, event->fields, sizeof copy->fields);
    for (size_t index = 0; index < event->arg_count; index++) {
        struct arg arg = from->args[event->first_arg + index];
        int key = string_table_intern(&list->strings, string_table_get(&from->strings, arg.key));
        arg.key = (uint32_t)key;
        if (arg_is_text(arg.type))
            arg.value = string_table_intern(&list->strings,
                                            string_table_get(&from->strings, (size_t)arg.value));
        if (key < 0 || (arg_is_text(arg.type) && arg.value < 0) ||
            event_list_set_arg(list, arg, SIZE_MAX) < 0)
            return NULL;
    }
    return copy;
}

void event_list_sort_last(struct event_list *list)
{
    struct event *events = list->events;
    size_t last = list->count - 1;
    size_t place = last;
    while (place > 0 &&
           (events[place - 1].ts > events[last].ts ||
            (events[place - 1].ts == events[last].ts && events[place - 1].id > events[last].id)))
        place--;
    if (place == last)
        return;
    struct event moved = events[last];
    memmove(&events[place + 1], &events[place], (last - place) * sizeof moved);
    events[place] = moved;
}

struct sort_key {
    int64_t ts;
    int64_t rank;
    size_t index;
};

static int compare_keys(const void *first, const void *second)
{
    const struct sort_key *a = first;
    const struct sort_key *b = second;
    return a->ts != b->ts ? COMPARE(a->ts, b->ts) : COMPARE(a->rank, b->rank);
}

static bool is_sorted(const struct event_list *list, enum event_kind kind)
{
    for (size_t index = 1; index < list->count; index++) {
        const struct event *event = &list->events[index];
        if (UNLIKELY(event->ts <= event[-1].ts) &&
            (event->ts < event[-1].ts || (kind == EVENT_SPAN && event->id < event[-1].id)))
            return false;
    }
    return true;
}

bool event_list_sort(struct event_list *list, enum event_kind kind)
{
    if (is_sorted(list, kind))
        return true;
    AUTO_FREE struct sort_key *keys = malloc((list->count + 1) * sizeof *keys);
    struct event *sorted = keys ? malloc((list->count + 1) * sizeof *sorted) : NULL;
    if (!sorted)
        return false;
    for (size_t index = 0; index < list->count; index++) {
        const struct event *event = &list->events[index];
        keys[index] =
            (struct sort_key){event->ts, kind == EVENT_SPAN ? event->id : (int64_t)index, index};
    }
    ARRAY_SORT(keys, list->count, compare_keys);
    for (size_t index = 0; index < list->count; index++)
        sorted[index] = list->events[keys[index].index];
    free(list->events);
    list->events = sorted;
    list->capacity = list->count + 1;
    return true;
}

void event_list_clear(struct event_list *list)
{
    list->count = 0;
    list->arg_count = 0;
    string_table_clear(&list->strings);
}

void event_list_free(struct event_list *list)
{
    free(list->events);
    free(list->args);
    string_table_free(&list->strings);
    *list = (struct event_list){0};
}
