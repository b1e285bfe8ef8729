#include "schema/codec/args_json.h"

#include "common/json.h"

/* "user.open" counts too, or prefixing "open" could give an event the same key twice. */
bool arg_key_is_marker(struct text key)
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

static void escape(struct buffer *json, struct text text, bool is_key, enum args_style style)
{
    if (is_key && style == ARGS_FOR_TRACE && arg_key_is_marker(text))
        buffer_printf(json, "\"" ARG_USER_PREFIX "%.*s\"", (int)text.size, text.data);
    else
        json_append_string(json, text);
    if (is_key)
        buffer_append_byte(json, ':');
}

void escaped_strings_free(struct escaped_strings *escaped)
{
    buffer_free(&escaped->bytes);
    free(escaped->entries);
}

static bool can_hold(struct escaped_strings *escaped, const struct string_table *strings)
{
    if (!escaped || strings->stamp == 0)
        return false;
    if (LIKELY(escaped->stamp == strings->stamp))
        return true;
    if (!ARRAY_RESERVE(escaped->entries, escaped->capacity, 2 * strings->count))
        return false;
    memset(escaped->entries, 0, 2 * strings->count * sizeof *escaped->entries);
    buffer_clear(&escaped->bytes);
    escaped->stamp = strings->stamp;
    return true;
}

struct writing {
    struct buffer *json;
    const struct string_table *strings;
    enum args_style style;
    struct escaped_strings *escaped;
};

static inline void append_string(const struct writing *writing, size_t index, bool is_key)
{
    struct escaped_strings *escaped = writing->escaped;
    if (!escaped) {
        escape(writing->json, string_table_get(writing->strings, index), is_key, writing->style);
        return;
    }
    struct escaped *entry = &escaped->entries[2 * index + is_key];
    if (UNLIKELY(entry->size == 0)) {
        size_t start = escaped->bytes.size;
        escape(&escaped->bytes, string_table_get(writing->strings, index), is_key, writing->style);
        if (!escaped->bytes.failed && buffer_reserve(&escaped->bytes, ESCAPED_SLACK))
            *entry = (struct escaped){(uint32_t)start, (uint32_t)(escaped->bytes.size - start)};
    }
    writing->json->failed |= escaped->bytes.failed;
    buffer_append(writing->json, escaped->bytes.data + entry->offset, entry->size);
}

static inline void append_value(const struct writing *writing, const struct arg *arg)
{
    struct buffer *json = writing->json;
    bool is_for_trace = writing->style == ARGS_FOR_TRACE;
    if (arg->type == ARG_INT) {
        (is_for_trace ? json_append_safe_integer : json_append_integer)(json, arg->value);
    } else if (arg->type == ARG_DOUBLE) {
        (is_for_trace ? json_append_safe_double : json_append_double)(json,
                                                                      bits_to_double(arg->value));
    } else if (arg->type == ARG_STRING) {
        append_string(writing, (size_t)arg->value, false);
    } else {
        struct text text = string_table_get(writing->strings, (size_t)arg->value);
        buffer_append(json, text.data, text.size);
    }
}

void event_append_args(struct buffer *json, const struct event_list *list,
                       const struct event *event, enum args_style style,
                       struct escaped_strings *escaped)
{
    struct writing writing = {json, &list->strings, style,
                              can_hold(escaped, &list->strings) ? escaped : NULL};
    for (size_t index = 0; index < event->arg_count; index++) {
        const struct arg *arg = &list->args[event->first_arg + index];
        if (json->size > 0 && json->data[json->size - 1] != '{')
            buffer_append_byte(json, ',');
        append_string(&writing, arg->key, true);
        append_value(&writing, arg);
    }
}

void event_append_args_object(struct buffer *json, const struct event_list *list,
                              const struct event *event)
{
    buffer_append_byte(json, '{');
    event_append_args(json, list, event, ARGS_FOR_SQL, NULL);
    buffer_append_byte(json, '}');
}
