/* Durations, times and sizes as people type and read them. */
#pragma once

#include "common/base.h"

/* A whole decimal number and nothing else. */
int parse_integer(const char *text, int64_t *value);

/* "30s", "1.5ms", "1h30m"; the units are ns, us, ms, s, m, h and d. "0" needs none. */
int parse_duration(const char *text, int64_t *nanoseconds);

/* "4096", "512K", "10G", "1.5GiB"; all units are powers of 1,024. */
int parse_size(const char *text, int64_t *bytes);

/* "20", "0.5", "20Hz", as thousandths of a hertz. Only zero gives 0. */
int parse_rate(const char *text, int64_t *millihertz);

enum time_base {
    TIME_AFTER_START, /* +12.5s */
    TIME_BEFORE_END,  /* -5m */
    TIME_WALL_CLOCK,  /* 14:03:20, or a date and time */
    TIME_STORED,      /* @1798170000.123456789, on the scale of the `ts` columns */
};

struct typed_time {
    enum time_base base;
    int64_t nanoseconds;
};

/* A bare clock time becomes its latest occurrence at or before `wall_now`, in local time. */
int parse_time(const char *text, int64_t wall_now, struct typed_time *time);

/* Small enough to return by value, and to pass straight to printf as `.text`. */
struct short_text {
    char text[48];
};

struct short_text format_duration(int64_t nanoseconds);
struct short_text format_size(int64_t bytes);
struct short_text format_count(int64_t count);

/* RFC 3339 in local time, to the millisecond. */
struct short_text format_time(int64_t wall_nanoseconds);
