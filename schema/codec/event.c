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
    uint64_t value;
    size_t index;
};

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
};

static void sort_by_digit(const struct sort_key *keys, struct sort_key *sorted, size_t count,
                          unsigned shift)
{
    size_t places[DIGITS] = {0};
    for (size_t index = 0; index < count; index++)
        places[(keys[index].value >> shift) % DIGITS]++;
    for (size_t digit = 0, before = 0; digit < DIGITS; digit++) {
        size_t of_digit = places[digit];
        places[digit] = before;
        before += of_digit;
    }
    for (size_t index = 0; index < count; index++)
        sorted[places[(keys[index].value >> shift) % DIGITS]++] = keys[index];
}

/* A radix sort, so keys that tie keep their order. It goes back and forth between two arrays, and
 * leaves the result in the first. */
static void sort_by_field(const struct event_list *list, enum event_field field,
                          struct sort_key *keys[2])
{
    int64_t least = INT64_MAX;
    for (size_t index = 0; index < list->count; index++)
        least = MIN(least, list->events[index].fields[field]);
    uint64_t bits = 0;
    for (struct sort_key *key = keys[0]; key < keys[0] + list->count; key++)
        bits |= key->value = (uint64_t)list->events[key->index].fields[field] - (uint64_t)least;
    for (unsigned shift = 0; shift < 64 && bits >> shift != 0; shift += DIGIT_BITS) {
        struct sort_key *sorted = keys[1];
        sort_by_digit(keys[0], sorted, list->count, shift);
        keys[1] = keys[0];
        keys[0] = sorted;
    }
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
    AUTO_FREE struct sort_key *room = malloc(2 * list->count * sizeof *room);
    struct event *sorted = room ? malloc((list->count + 1) * sizeof *sorted) : NULL;
    if (!sorted)
        return false;
    struct sort_key *keys[2] = {room, room + list->count};
    for (size_t index = 0; index < list->count; index++)
        room[index].index = index;
    if (kind == EVENT_SPAN)
        sort_by_field(list, FIELD_ID, keys);
    sort_by_field(list, FIELD_TS, keys);
    for (size_t index = 0; index < list->count; index++)
        sorted[index] = list->events[keys[0][index].index];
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
