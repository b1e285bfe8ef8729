/* An event's arguments as JSON. */
#pragma once

#include "schema/codec/event.h"

/* In a trace, a key that could be taken for one of its markers gets this prefix. */
#define ARG_USER_PREFIX "user."
bool arg_key_is_marker(struct text key);

enum args_style {
    ARGS_FOR_SQL,
    ARGS_FOR_TRACE, /* large integers quoted, and keys kept clear of a trace's own markers */
};

/* A chunk's strings recur, so each is escaped once. Zeroed memory is ready for use, in one style.
 */
struct escaped_strings {
    uint64_t stamp; /* of the strings that these are of */
    struct buffer bytes;
    struct escaped {
        uint32_t offset;
        uint32_t size; /* 0 until it is needed */
    } * entries;       /* for each string: as a key, and as a value */
    size_t capacity;
};

void escaped_strings_free(struct escaped_strings *escaped);

/* So many bytes may be read past the end of an escaped string. */
#define ESCAPED_SLACK 32

/* A key has its colon. Empty unless event_append_args has needed the string for this list. */
static inline struct text escaped_strings_find(const struct escaped_strings *escaped,
                                               const struct event_list *list, size_t index,
                                               bool is_key)
{
    if (escaped->stamp != list->strings.stamp || escaped->stamp == 0)
        return (struct text){"", 0};
    struct escaped entry = escaped->entries[2 * index + is_key];
    return (struct text){escaped->bytes.data + entry.offset, entry.size};
}

/* Appends `"key":value` pairs, with a comma before each unless the output ends in a brace.
 * `escaped` may be NULL, and serves only lists that a reader has loaded. */
void event_append_args(struct buffer *json, const struct event_list *list,
                       const struct event *event, enum args_style style,
                       struct escaped_strings *escaped);

/* Appends a whole object in the style for SQL. */
void event_append_args_object(struct buffer *json, const struct event_list *list,
                              const struct event *event);
