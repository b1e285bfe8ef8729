#include "schema/event.h"

#include "common/json.h"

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

bool event_list_sort(struct event_list *list, enum event_kind kind)
{
    AUTO_FREE struct sort_key *keys = malloc((list->count + 1) * sizeof *keys);
    struct event *sorted = keys ? malloc((list->count + 1) * sizeof *sorted) : NULL;
    if (!sorted)
        return false;
    for (size_t index = 0; index < list->count; index++) {
        const struct event *event = &list->events[index];
        keys[index] =
            (struct sort_key){event->ts, kind == EVENT_SPAN ? event->id : (int64_t)index, index};
    }
    qsort(keys, list->count, sizeof *keys, compare_keys);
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

/* "user.open" counts too, or prefixing "open" could give an event the same key twice. */
static inline bool is_marker(struct text key)
{
    static const char *const markers[] = {"clipped",       "open",     "outside",
                                          "start_unknown", "true_dur", "error",
                                          "true_ts",       "true_tid", "true_thread"};
    const size_t prefix_size = sizeof ARG_USER_PREFIX - 1;
    while (key.size > prefix_size && memcmp(key.data, ARG_USER_PREFIX, prefix_size) == 0)
        key = (struct text){key.data + prefix_size, key.size - prefix_size};
    for (size_t index = 0; index < COUNT_OF(markers); index++) {
        if (key.size > 0 && key.data[0] == markers[index][0] &&
            text_equal(key, text_of(markers[index])))
            return true;
    }
    return false;
}

bool arg_key_is_marker(struct text key)
{
    return is_marker(key);
}

static void append_key(struct buffer *json, struct text key, enum args_style style)
{
    if (json->size > 0 && json->data[json->size - 1] != '{')
        buffer_append_byte(json, ',');
    if (style == ARGS_FOR_TRACE && is_marker(key))
        buffer_printf(json, "\"" ARG_USER_PREFIX "%.*s\"", (int)key.size, key.data);
    else
        json_append_string(json, key);
    buffer_append_byte(json, ':');
}

void event_append_args(struct buffer *json, const struct event_list *list,
                       const struct event *event, enum args_style style)
{
    for (size_t index = 0; index < event->arg_count; index++) {
        const struct arg *arg = &list->args[event->first_arg + index];
        append_key(json, string_table_get(&list->strings, arg->key), style);
        struct text text = {0};
        if (arg_is_text(arg->type))
            text = string_table_get(&list->strings, (size_t)arg->value);
        if (arg->type == ARG_STRING)
            json_append_string(json, text);
        else if (arg->type == ARG_JSON)
            buffer_append(json, text.data, text.size);
        else if (arg->type == ARG_DOUBLE && style == ARGS_FOR_TRACE)
            json_append_safe_double(json, bits_to_double(arg->value));
        else if (arg->type == ARG_DOUBLE)
            json_append_double(json, bits_to_double(arg->value));
        else if (style == ARGS_FOR_TRACE)
            json_append_safe_integer(json, arg->value);
        else
            json_append_integer(json, arg->value);
    }
}

void event_append_args_object(struct buffer *json, const struct event_list *list,
                              const struct event *event)
{
    buffer_append_byte(json, '{');
    event_append_args(json, list, event, ARGS_FOR_SQL);
    buffer_append_byte(json, '}');
}
