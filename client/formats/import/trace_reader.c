/*
 * What surrounds the events. A file is read in three places: outside any trace, among the members
 * of a trace's object, and in its list of events. After text that makes no sense, reading goes on
 * at the next event, or the next member that gives the events their meaning.
 */
#include "client/formats/import/trace_reader.h"

#include "client/formats/import/event_parser.h"
#include "client/formats/import/input.h"

#define LOOKAHEAD (16 * KIB)
#define MAX_EVENT_SIZE (8 * MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum place {
    OUTSIDE,
    IN_MEMBERS,
    IN_EVENTS,
};

enum member {
    MEMBER_EVENTS,
    MEMBER_BASE,
    MEMBER_RANK,
    MEMBER_DEVICES,
    /* An event's argument may have one of these names too. */
    MEMBER_HOST,
    MEMBER_SUMMARY,
    MEMBER_OTHER,
};

static const char *const member_keys[MEMBER_OTHER] = {"traceEvents",     "baseTimeNanoseconds",
                                                      "distributedInfo", "deviceProperties",
                                                      "host_name",       "profd"};

struct reading {
    struct input input;
    struct event_parser parser;
    const struct trace_handler *handler;
    struct import_problems *problems;
    enum place place;
    unsigned seen_members; /* a bit for each of this trace's */
    bool may_be_next_trace;
    bool is_bare_list; /* so its bracket ends the trace */
    bool may_lack_object;
    bool has_begun;
    bool is_trace;
    bool was_stopped;
    bool was_cut;
};

/* -1 at the end. */
static int peek(struct input *input)
{
    for (;;) {
        input->at = json_after_space(input->at);
        input_want(input, LOOKAHEAD);
        if (input->at == input->end)
            return -1;
        if (!json_is_space(*input->at))
            return (unsigned char)*input->at;
    }
}

static void count_repairs(struct reading *reading)
{
    for (unsigned bits = reading->parser.scan.repairs; bits; bits &= bits - 1)
        reading->problems->repairs[__builtin_ctz(bits)]++;
}

/* Whether a scan may have failed for want of text. */
static bool ran_out(const struct reading *reading)
{
    return reading->input.end - reading->parser.scan.at < INPUT_PADDING;
}

static bool read_further(struct input *input)
{
    size_t size = (size_t)(input->end - input->at);
    if (input->has_ended || size >= MAX_EVENT_SIZE)
        return false;
    input_fill(input, 2 * size);
    return true;
}

static enum member member_of(struct text key)
{
    enum member member = 0;
    while (member < MEMBER_OTHER && !text_equal(key, text_of(member_keys[member])))
        member++;
    return member;
}

static bool is_member_at(const char *at)
{
    return *at == '"' && member_of(event_key_at(at)) < MEMBER_HOST;
}

/* One whose first key is unknown has to prove itself. */
static bool is_event_start(struct reading *reading)
{
    const struct input *input = &reading->input;
    struct event_parser *parser = &reading->parser;
    return *input->at == '{' &&
           (event_starts_at(input->at) ||
            (event_parse(parser, input->at, input->end, false) && parser->event.phase));
}

/* Gives the number of events that the text seems to have held, and at least 1. */
static int64_t skip_damage(struct reading *reading)
{
    struct input *input = &reading->input;
    int64_t phases = 0;
    char before = *input->at++;
    for (int next = 0; (next = peek(input)) >= 0; input->at++) {
        if (is_member_at(input->at) || (before != ':' && is_event_start(reading)))
            break;
        phases += next == '"' && starts_with(input->at, "\"ph\"");
        before = (char)next;
    }
    return MAX(phases, 1);
}

/* What reaches the file's end like that was cut there, and is no fault of its own. */
static void skip_to_next_event(struct reading *reading, bool may_be_cut)
{
    struct input *input = &reading->input;
    int64_t events = skip_damage(reading);
    reading->was_cut = may_be_cut && input->at == input->end;
    reading->problems->skips[LOSS_IMPORT_UNREADABLE] += reading->was_cut ? 0 : events;
    reading->place = is_member_at(input->at) ? IN_MEMBERS : IN_EVENTS;
    reading->may_lack_object = true;
    if (reading->place == IN_MEMBERS)
        reading->may_be_next_trace |=
            reading->seen_members >> member_of(event_key_at(input->at)) & 1;
}

/* ---- Events ---- */

/* If it fails, the scan is left where the strict reading stopped. */
static bool guess_event(struct reading *reading)
{
    struct input *input = &reading->input;
    struct event_parser *parser = &reading->parser;
    ptrdiff_t stopped = parser->scan.at - input->at;
    do {
        if (event_parse(parser, input->at, input->end, true) && parser->event.phase)
            return true;
    } while (ran_out(reading) && read_further(input));
    parser->scan.at = input->at + stopped;
    return false;
}

static bool parse_event(struct reading *reading)
{
    struct input *input = &reading->input;
    struct event_parser *parser = &reading->parser;
    bool is_read = false;
    do
        is_read = event_parse(parser, input->at, input->end, false);
    while (UNLIKELY(!is_read) && !parser->is_whole_trace && ran_out(reading) &&
           read_further(input));
    if (LIKELY(is_read) || parser->is_whole_trace)
        return is_read;
    return guess_event(reading);
}

static void hand_over(struct reading *reading)
{
    const struct trace_event *event = &reading->parser.event;
    reading->input.at = reading->parser.scan.at;
    count_repairs(reading);
    reading->problems->skips[LOSS_ARGUMENTS] += reading->parser.lost_args;
    if (UNLIKELY(!event->phase)) {
        /* TensorFlow ends its list with an empty object, to follow the last comma. */
        reading->problems->skips[LOSS_IMPORT_PHASE] +=
            event->name.size > 0 || event->flags || event->arg_count;
        return;
    }
    reading->is_trace |= (event->flags & TRACE_HAS_TS) || event->phase == 'M';
    reading->was_stopped = !reading->handler->on_event(reading->handler->context, event);
}

static void begin_object(struct reading *reading)
{
    reading->input.at++;
    reading->place = IN_MEMBERS;
    reading->may_be_next_trace = reading->is_trace;
    reading->is_bare_list = reading->may_lack_object = false;
}

static void read_event(struct reading *reading)
{
    if (LIKELY(parse_event(reading))) {
        hand_over(reading);
        int next = reading->was_stopped ? -1 : peek(&reading->input);
        reading->problems->repairs[REPAIR_COMMA] += next == '{';
        reading->input.at += next == ',';
        reading->problems->repairs[REPAIR_COMMA] += next == ',' && peek(&reading->input) == ']';
    } else if (reading->parser.is_whole_trace) {
        reading->problems->repairs[REPAIR_CLOSING]++;
        reading->problems->repairs[REPAIR_JOINED]++;
        begin_object(reading);
    } else {
        skip_to_next_event(reading, ran_out(reading));
    }
}

static void read_in_events(struct reading *reading, int next)
{
    if (LIKELY(next == '{')) {
        read_event(reading);
    } else if (next == ',' || next == '[') {
        reading->input.at++;
        reading->problems->repairs[next == ',' ? REPAIR_COMMA : REPAIR_JOINED]++;
    } else if (next == ']') {
        reading->input.at++;
        reading->place = reading->is_bare_list ? OUTSIDE : IN_MEMBERS;
    } else {
        skip_to_next_event(reading, false);
    }
}

/* ---- A trace's other members ---- */

/* It may be of any size, so it is not held. False if the file ends in it. */
static bool skip_value(struct reading *reading)
{
    struct input *input = &reading->input;
    size_t depth = 0;
    bool is_in_string = false;
    for (;; input->at++) {
        input_want(input, LOOKAHEAD);
        if (input->at == input->end)
            return depth == 0 && !is_in_string;
        if (is_in_string && is_member_at(input->at)) {
            reading->problems->repairs[REPAIR_ESCAPES]++;
            return true;
        }
        char byte = *input->at;
        if (is_in_string && byte == '\\' && input->at + 1 < input->end)
            input->at++;
        else if (byte == '"')
            is_in_string = !is_in_string;
        else if (!is_in_string && depth == 0 && (byte == ',' || byte == '}' || byte == ']'))
            return true;
        else if (!is_in_string)
            depth += (size_t)((byte == '[' || byte == '{') - (byte == ']' || byte == '}'));
    }
}

static struct json_scan *scan_from_here(struct reading *reading)
{
    struct json_scan *scan = &reading->parser.scan;
    scan->at = reading->input.at;
    scan->end = reading->input.end;
    scan->kept.size = 0;
    return scan;
}

static bool read_member_value(struct reading *reading, struct trace_arg *value)
{
    bool is_read = false;
    do
        is_read = json_read_value(scan_from_here(reading), value);
    while (!is_read && ran_out(reading) && read_further(&reading->input));
    return is_read;
}

static void offer_member(struct reading *reading, enum member member)
{
    const struct trace_handler *handler = reading->handler;
    const struct input *input = &reading->input;
    struct trace_arg value = {0};
    if (!read_member_value(reading, &value)) {
        reading->problems->skips[LOSS_IMPORT_UNREADABLE] += !ran_out(reading) || !input->has_ended;
        return;
    }
    if (value.type != ARG_JSON)
        value.text = (struct text){input->at, (size_t)(reading->parser.scan.at - input->at)};
    reading->was_stopped =
        !handler->on_member(handler->context, text_of(member_keys[member]), value.text);
}

/* Only now is it clear that an object is a trace, and no stray text. */
static void note_member(struct reading *reading, enum member member)
{
    const struct trace_handler *handler = reading->handler;
    if (reading->may_be_next_trace) {
        reading->seen_members = 0;
        reading->was_stopped = handler->on_next_trace && !handler->on_next_trace(handler->context);
    }
    reading->may_be_next_trace = false;
    reading->seen_members |= 1U << member;
}

/* These hold events in forms of their own. */
static bool holds_other_events(struct text key)
{
    return text_equal(key, text_of("systemTraceEvents")) || text_equal(key, text_of("samples"));
}

static bool has_content(const char *value)
{
    return (*value == '"' && value[1] != '"') ||
           (*value == '[' && *json_after_space(value + 1) != ']');
}

static void read_member(struct reading *reading)
{
    struct json_scan *scan = scan_from_here(reading);
    struct text key;
    if (!json_read_key(scan, &key)) {
        skip_to_next_event(reading, ran_out(reading));
        return;
    }
    enum member member = member_of(key);
    bool is_of_events = holds_other_events(key);
    reading->input.at = scan->at;
    if (member != MEMBER_OTHER)
        note_member(reading, member);
    if (peek(&reading->input) == '[' && member == MEMBER_EVENTS) {
        reading->input.at++;
        reading->place = IN_EVENTS;
        reading->is_bare_list = false;
        reading->is_trace = true;
        return;
    }
    if (member != MEMBER_OTHER && member != MEMBER_EVENTS && reading->handler->on_member &&
        !reading->was_stopped)
        offer_member(reading, member);
    reading->problems->skips[LOSS_IMPORT_PHASE] += is_of_events && has_content(reading->input.at);
    reading->was_cut = !skip_value(reading);
}

/* ---- Outside ---- */

static bool is_event_here(struct reading *reading)
{
    bool is_read = parse_event(reading);
    return is_read ? reading->parser.event.phase != 0
                   : !reading->parser.is_whole_trace && reading->parser.event.phase != 0;
}

static void read_outside(struct reading *reading, int next)
{
    struct import_problems *problems = reading->problems;
    bool is_fragment =
        next == '{' ? is_event_start(reading) && is_event_here(reading) : next != '[';
    problems->repairs[REPAIR_JOINED] += reading->has_begun && (next == '{' || next == '[');
    problems->repairs[REPAIR_OPENING] += is_fragment && !reading->has_begun;
    reading->has_begun = true;
    if (next == '{' && !is_fragment) {
        begin_object(reading);
        return;
    }
    reading->input.at += next == '[' || next == ',';
    reading->place = IN_EVENTS;
    reading->is_bare_list = next == '[';
    reading->may_lack_object = is_fragment;
}

static void read_in_members(struct reading *reading, int next)
{
    if (next == '"') {
        /* The last of MXNet's fragments may have nothing but the closing text. */
        reading->is_trace |=
            starts_with(reading->input.at, "\"displayTimeUnit\"") && reading->may_lack_object;
        read_member(reading);
    } else if (next == '}' || next == ',') {
        reading->input.at++;
        reading->place = next == '}' ? OUTSIDE : IN_MEMBERS;
        reading->problems->repairs[REPAIR_COMMA] += next == ',' && peek(&reading->input) == '}';
    } else if (next == '{' || next == '[') {
        reading->place = OUTSIDE;
    } else {
        skip_to_next_event(reading, false);
    }
}

static void read_all(struct reading *reading)
{
    struct input *input = &reading->input;
    for (int next = 0; !reading->was_stopped && (next = peek(input)) >= 0;) {
        if (UNLIKELY(next == 0xef && starts_with(input->at, BYTE_ORDER_MARK))) {
            input->at += strlen(BYTE_ORDER_MARK);
            reading->problems->repairs[REPAIR_BYTE_ORDER_MARK]++;
        } else if (LIKELY(reading->place == IN_EVENTS)) {
            read_in_events(reading, next);
        } else if (reading->place == IN_MEMBERS) {
            read_in_members(reading, next);
        } else {
            read_outside(reading, next);
        }
    }
    reading->problems->repairs[REPAIR_CLOSING] +=
        reading->place == IN_EVENTS || (reading->place == IN_MEMBERS && !reading->may_lack_object);
    reading->problems->skips[LOSS_IMPORT_CUT] += reading->was_cut || input->is_cut;
}

/* NULL unless the first bytes tell. Some of these hold readable events, which must not be taken for
 * a damaged trace's. */
static const char *other_format(const struct input *input)
{
    static const char *const formats[][2] = {
        {"SQLite format 3", "an SQLite file, and a session needs no import"},
        {"\xff\xfe", "UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`"},
        {"\xfe\xff", "UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`"},
        {"PK\x03\x04", "a zip archive; unpack it first"},
        {"BZh", "packed with bzip2; pipe it through `bzcat` to `profctl import -`"},
        {"\xfd"
         "7zXZ",
         "packed with xz; pipe it through `xzcat` to `profctl import -`"},
    };
    const size_t tar_magic_offset = 257;
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        if (starts_with(input->at, formats[index][0]))
            return formats[index][1];
    }
    if ((size_t)(input->end - input->at) > tar_magic_offset &&
        starts_with(input->at + tar_magic_offset, "ustar"))
        return "a tar archive; unpack it first";
    return input->at == input->end ? (input->is_cut ? "damaged" : "empty") : NULL;
}

static void reading_free(struct reading *reading)
{
    input_close(&reading->input);
    json_scan_free(&reading->parser.scan);
}

int trace_read(const char *path, const struct trace_handler *handler,
               struct import_problems *problems, struct failure *failure)
{
    CLEANUP(reading_free) struct reading reading = {.handler = handler, .problems = problems};
    reading.input.notices = handler->notices;
    int result = input_open(&reading.input, path, failure);
    if (result < 0)
        return result;
    if (!json_scan_init(&reading.parser.scan))
        return FAIL(failure, -ENOMEM, "out of memory");
    input_want(&reading.input, LOOKAHEAD);
    const char *format = other_format(&reading.input);
    if (!format)
        read_all(&reading);
    if (reading.input.error)
        return FAIL(failure, reading.input.error, "%s", strerror(-reading.input.error));
    if (reading.was_stopped)
        return FAIL(failure, -ECANCELED, "the reading was stopped");
    if (reading.input.needs_long_window)
        return FAIL(failure, -EFBIG,
                    "its zstd window is over 128 MiB; pipe it through `zstd -dc --long=31` to "
                    "`profctl import -`");
    if (format)
        return FAIL(failure, -EINVAL, "it is no Chrome trace: it is %s", format);
    if (!reading.is_trace)
        return FAIL(failure, -EINVAL,
                    "it is no Chrome trace: it has no `traceEvents`, and no event with a `ph`");
    return 0;
}
