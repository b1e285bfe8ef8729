/* Reads one event's object. */
#pragma once

#include "client/formats/import/json_scan.h"
#include "proto/wire/wire_limits.h"

struct event_parser {
    struct json_scan scan;
    struct trace_event event;
    struct trace_arg args[MAX_EVENT_ARGS];
    int64_t lost_args;
    bool is_whole_trace; /* the object is no event: it has `traceEvents` */

    int picoseconds; /* rounded off its two times */
    bool guesses;
};

/* From the brace at `start`. With `guesses`, a quote or a backslash may lack its escape, where the
 * rest of the line leaves no doubt. */
bool event_parse(struct event_parser *parser, const char *start, const char *end, bool guesses);

/* Whether this is a brace, and then one of an event's own keys. */
bool event_starts_at(const char *at);

/* A plain key with its colon; else empty. */
struct text event_key_at(const char *at);
