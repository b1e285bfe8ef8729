#include "client/formats/import/event_parser.h"

enum key {
    KEY_OTHER,
    KEY_UNUSED,
    KEY_PHASE,
    KEY_NAME,
    KEY_CATEGORY,
    KEY_PID,
    KEY_TID,
    KEY_TS,
    KEY_DUR,
    KEY_ARGS,
    KEY_ID,
    KEY_ID2,
    KEY_SCOPE,
    KEY_BINDING_POINT,
    KEY_BIND_ID,
    KEY_FLOW_IN,
    KEY_FLOW_OUT,
    KEY_EVENTS,
};

#define IS(text, word)                                                                             \
    ((text).size == sizeof(word) - 1 && memcmp((text).data, word, sizeof(word) - 1) == 0)

static inline enum key key_of(struct text key)
{
    switch (key.size) {
    case 1:
        return IS(key, "s") ? KEY_UNUSED : KEY_OTHER;
    case 2:
        return IS(key, "ph")   ? KEY_PHASE
               : IS(key, "ts") ? KEY_TS
               : IS(key, "id") ? KEY_ID
               : IS(key, "bp") ? KEY_BINDING_POINT
                               : KEY_OTHER;
    case 3:
        return IS(key, "pid")   ? KEY_PID
               : IS(key, "tid") ? KEY_TID
               : IS(key, "cat") ? KEY_CATEGORY
               : IS(key, "dur") ? KEY_DUR
               : IS(key, "id2") ? KEY_ID2
               : IS(key, "tts") ? KEY_UNUSED
                                : KEY_OTHER;
    case 4:
        return IS(key, "name")   ? KEY_NAME
               : IS(key, "args") ? KEY_ARGS
               : IS(key, "tdur") ? KEY_UNUSED
                                 : KEY_OTHER;
    default:
        return IS(key, "scope")         ? KEY_SCOPE
               : IS(key, "bind_id")     ? KEY_BIND_ID
               : IS(key, "flow_in")     ? KEY_FLOW_IN
               : IS(key, "flow_out")    ? KEY_FLOW_OUT
               : IS(key, "traceEvents") ? KEY_EVENTS
               : IS(key, "cname")       ? KEY_UNUSED
                                        : KEY_OTHER;
    }
}

/* ---- Guessing where a string ends ---- */

struct text event_key_at(const char *at)
{
    at = json_after_space(at);
    const char *end = *at == '"' ? json_plain_end(at + 1) : at;
    bool is_key = end > at && *end == '"' && *json_after_space(end + 1) == ':';
    return (struct text){at + 1, is_key ? (size_t)(end - at - 1) : 0};
}

bool event_starts_at(const char *at)
{
    return *at == '{' && key_of(event_key_at(at + 1)) > KEY_UNUSED;
}

static bool follows_event(const char *at)
{
    at = json_after_space(at);
    at = json_after_space(at + (*at == ','));
    return *at == '\0' || *at == ']' || event_starts_at(at);
}

/* Whether what comes after a value is what an event has there. */
static bool follows_value(const char *at, bool is_argument)
{
    at = json_after_space(at);
    if (*at == '}')
        return is_argument ? follows_value(at + 1, false) : follows_event(at + 1);
    struct text key = *at == ',' ? event_key_at(at + 1) : (struct text){0};
    return is_argument ? key.size > 0 : key_of(key) != KEY_OTHER;
}

/* A string that is not right as JSON has no escapes at all: its writer knew of none. */
static NOINLINE bool guess_string(struct json_scan *scan, struct text *text, bool is_argument)
{
    const char *start = scan->at + 1;
    unsigned repairs = scan->repairs;
    if (json_read_string(scan, text) && follows_value(scan->at, is_argument))
        return true;
    scan->repairs = repairs | 1U << REPAIR_ESCAPES;
    for (scan->at = start; scan->at < scan->end && *scan->at != '\n'; scan->at++) {
        if (event_starts_at(scan->at))
            break;
        if (*scan->at != '"' || !follows_value(scan->at + 1, is_argument))
            continue;
        return json_keep_raw(scan, (struct text){start, (size_t)(scan->at++ - start)}, text);
    }
    return false;
}

/* ---- Members ---- */

static inline bool read_value(struct event_parser *parser, struct trace_arg *value,
                              bool is_argument)
{
    if (LIKELY(!parser->guesses) || json_peek(&parser->scan) != '"')
        return json_read_value(&parser->scan, value);
    value->type = ARG_STRING;
    return guess_string(&parser->scan, &value->text, is_argument);
}

static NOINLINE bool read_unusual_text(struct event_parser *parser, struct text *text)
{
    struct json_scan *scan = &parser->scan;
    if (*scan->at == '"')
        return guess_string(scan, text, false);
    *text = json_number_text(scan->at);
    scan->at += text->size;
    /* A table of numbers with gaps writes its whole ones as 1.0. */
    if (text->size > 2 && memcmp(scan->at - 2, ".0", 2) == 0)
        text->size -= 2;
    if (text->size > 0)
        return text->size <= MAX_STRING_SIZE;
    struct trace_arg other = {.text = text_of("NaN")};
    if (!json_read_value(scan, &other))
        return false;
    *text = IS(other.text, "null") ? text_of("") : other.text;
    return true;
}

/* A string, or a number as it is spelled. */
static ALWAYS_INLINE bool read_text(struct event_parser *parser, struct text *text)
{
    struct json_scan *scan = &parser->scan;
    if (json_peek(scan) == '"' && LIKELY(!parser->guesses))
        return json_read_string(scan, text);
    uint64_t unused = 0;
    const char *end = json_add_digits(scan->at, 20, &unused);
    if (UNLIKELY(end == scan->at || !json_ends_value(*end)))
        return read_unusual_text(parser, text);
    *text = (struct text){scan->at, (size_t)(end - scan->at)};
    scan->at = end;
    return true;
}

/* Some tools put a time in quotes. */
static NOINLINE bool read_unusual_time(struct event_parser *parser, int64_t *time, unsigned flag)
{
    struct text text;
    if (!read_text(parser, &text))
        return false;
    char copy[128] = "";
    memcpy(copy, text.data, MIN(text.size, sizeof copy - 1));
    struct text number = json_number_text(copy);
    if (number.size == text.size && json_microseconds(number, time)) {
        parser->event.flags |= flag;
        parser->picoseconds += json_picoseconds_rounded_off(number);
    } else if (text.size > 0) {
        parser->event.flags |= TRACE_HAS_BAD_TIME;
    }
    return true;
}

static inline bool read_time(struct event_parser *parser, int64_t *time, unsigned flag)
{
    json_peek(&parser->scan);
    if (UNLIKELY(!json_read_usual_time(&parser->scan, time)))
        return read_unusual_time(parser, time, flag);
    parser->event.flags |= flag;
    return true;
}

static bool read_arg(struct event_parser *parser, struct text key)
{
    struct trace_arg spare;
    size_t kept_size = parser->scan.kept.size;
    bool has_room = parser->event.arg_count < MAX_EVENT_ARGS;
    struct trace_arg *arg = has_room ? &parser->args[parser->event.arg_count++] : &spare;
    *arg = (struct trace_arg){.key = key};
    parser->lost_args += !has_room;
    bool is_read = read_value(parser, arg, true);
    if (!has_room)
        parser->scan.kept.size = kept_size;
    return is_read;
}

static bool read_args(struct event_parser *parser)
{
    struct json_scan *scan = &parser->scan;
    struct text key;
    if (json_peek(scan) == 'n')
        return read_text(parser, &key);
    if (!json_take(scan, '{'))
        return read_arg(parser, text_of("args"));
    for (bool has_more = json_peek(scan) != '}'; has_more; has_more = json_has_next(scan, '}')) {
        if (!json_read_key(scan, &key) || !read_arg(parser, key))
            return false;
    }
    return json_take(scan, '}');
}

static bool read_id2(struct event_parser *parser)
{
    struct json_scan *scan = &parser->scan;
    struct text key;
    if (!json_take(scan, '{'))
        return read_text(parser, &parser->event.id);
    for (bool has_more = json_peek(scan) != '}'; has_more; has_more = json_has_next(scan, '}')) {
        struct text *id = &parser->event.id;
        if (!json_read_key(scan, &key) ||
            !(json_peek(scan) == '"' ? json_read_string(scan, id) : read_text(parser, id)))
            return false;
        parser->event.flags |= IS(key, "local") ? TRACE_HAS_LOCAL_ID : 0;
    }
    return json_take(scan, '}');
}

static bool read_flag(struct event_parser *parser, const char *wanted, unsigned flag)
{
    struct text text;
    if (!read_text(parser, &text))
        return false;
    if (text_equal(text, text_of(wanted)) || IS(text, "1"))
        parser->event.flags |= flag;
    return true;
}

static inline bool read_member(struct event_parser *parser, enum key key)
{
    struct trace_event *event = &parser->event;
    struct trace_arg other = {0};
    switch (key) {
    case KEY_PHASE:
        if (!read_text(parser, &other.text))
            return false;
        event->phase = (char)(other.text.size == 1 ? other.text.data[0] : '?');
        return true;
    case KEY_NAME:
        return read_text(parser, &event->name);
    case KEY_CATEGORY:
        return read_text(parser, &event->category);
    case KEY_PID:
        return read_text(parser, &event->pid);
    case KEY_TID:
        return read_text(parser, &event->tid);
    case KEY_TS:
        return read_time(parser, &event->ts, TRACE_HAS_TS);
    case KEY_DUR:
        return read_time(parser, &event->dur, TRACE_HAS_DUR);
    case KEY_ARGS:
        return read_args(parser);
    case KEY_ID:
        return read_text(parser, &event->id);
    case KEY_ID2:
        return read_id2(parser);
    case KEY_SCOPE:
        return read_text(parser, &event->scope);
    case KEY_BINDING_POINT:
        return read_flag(parser, "e", TRACE_BINDS_TO_ENCLOSING);
    case KEY_BIND_ID:
        return read_text(parser, &event->bind_id);
    case KEY_FLOW_IN:
        return read_flag(parser, "true", TRACE_FLOWS_IN);
    case KEY_FLOW_OUT:
        return read_flag(parser, "true", TRACE_FLOWS_OUT);
    case KEY_EVENTS:
        parser->is_whole_trace = true;
        return false;
    default:
        return read_value(parser, &other, false);
    }
}

/* A start and a length that are rounded apart could carry a span past its parent's end. */
static void round_end(struct event_parser *parser)
{
    struct trace_event *event = &parser->event;
    if (event->flags & TRACE_HAS_DUR)
        event->dur += (parser->picoseconds >= 500) - (parser->picoseconds < -500);
}

bool event_parse(struct event_parser *parser, const char *start, const char *end, bool guesses)
{
    static const struct trace_event blank = {.name.data = "",
                                             .category.data = "",
                                             .pid.data = "",
                                             .tid.data = "",
                                             .id.data = "",
                                             .scope.data = "",
                                             .bind_id.data = ""};
    struct json_scan *scan = &parser->scan;
    scan->at = start + 1;
    scan->end = end;
    scan->repairs = 0;
    scan->kept.size = 0;
    parser->event = blank;
    parser->event.args = parser->args;
    parser->lost_args = 0;
    parser->picoseconds = 0;
    parser->is_whole_trace = false;
    parser->guesses = guesses;
    unsigned seen = 0;
    for (bool has_more = json_peek(scan) != '}'; has_more; has_more = json_has_next(scan, '}')) {
        struct text text;
        if (!json_read_key(scan, &text))
            return false;
        enum key key = key_of(text);
        /* A key that comes twice may be a part of a name. */
        if (UNLIKELY(guesses && key > KEY_UNUSED && (seen >> key & 1)) || !read_member(parser, key))
            return false;
        seen |= 1U << key;
    }
    if (UNLIKELY(parser->picoseconds))
        round_end(parser);
    return json_take(scan, '}');
}
