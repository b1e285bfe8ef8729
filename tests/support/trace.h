/* Reading exported traces with parsers that are not profd's. */
#pragma once

#include "tests/support/sandbox.h"

#include <jansson.h>

/* The files must pass tests/tools/check_trace.py. */
void trace_check(const char *const *paths);

/* Parses strictly. The result lasts until the test ends. */
json_t *json_parse(const char *text);
json_t *trace_parse(const char *path);

/* Checks and parses. */
json_t *trace_load(const char *path);

/* Exports the session "s" with these further arguments, and loads the file. */
#define trace_export(...)                                                                          \
    (profctl("export", "s", "-o", "trace.json", __VA_ARGS__), trace_load("trace.json"))
#define trace_export_all() trace_export("--format", "chrome")

/* Follows a path such as "args.size" or "profd.missing.0.reason". NULL if it is not there. */
json_t *json_at(json_t *value, const char *path);

/* The value there as compact JSON, or "absent". */
const char *json_text_at(json_t *value, const char *path);

#define assert_json(value, path, expected)                                                         \
    cr_assert_str_eq(json_text_at(value, path), expected, "%s is %.2000s, not %s", path,           \
                     json_text_at(value, path), expected)

/* A `name` of NULL matches any. */
size_t trace_count(json_t *trace, const char *phase, const char *name);
json_t *trace_find(json_t *trace, const char *phase, const char *name, size_t skipped);

/* A time in microseconds there, as nanoseconds. */
int64_t trace_nanoseconds(json_t *event, const char *path);

/* Runs SQL in Perfetto's trace processor, which must find nothing wrong with the trace. Returns one
 * JSON array for each row, joined by spaces. Skips the test if Perfetto is not installed. */
const char *perfetto_query(const char *path, const char *sql);
