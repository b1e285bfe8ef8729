/*
 * Reading JSON's values from memory that ends in NULs, and forgiving what can be forgiven.
 *
 * Each function that gives a bool leaves `at` where it failed. Near `end`, more text may mend that.
 */
#pragma once

#include "client/formats/import/trace_reader.h"

#include <endian.h>

/* In the year 2042. A base and a time must add up to one that a session can store. */
#define JSON_LATEST_TIME 2300000000000000000U

struct json_scan {
    const char *at;
    const char *end;
    unsigned repairs; /* a bit for each `enum repair` */

    /* Texts that are not in the input as they stand. They last until `kept.size` is set to 0. */
    struct buffer kept;
    struct buffer decoded;
    struct buffer nested;
};

bool json_scan_init(struct json_scan *scan);
void json_scan_free(struct json_scan *scan);

static inline bool json_is_space(char byte)
{
    return (unsigned char)byte <= ' ' &&
           (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r');
}

static inline const char *json_after_space(const char *at)
{
    while (json_is_space(*at))
        at++;
    return at;
}

static inline char json_peek(struct json_scan *scan)
{
    scan->at = json_after_space(scan->at);
    return *scan->at;
}

static inline bool json_take(struct json_scan *scan, char byte)
{
    if (json_peek(scan) != byte)
        return false;
    scan->at++;
    return true;
}

/* The first quote, backslash, control character or byte past ASCII, eight bytes at a time. */
static inline const char *json_plain_end(const char *at)
{
    const uint64_t ones = 0x0101010101010101U;
    for (;; at += sizeof ones) {
        uint64_t word = 0;
        memcpy(&word, at, sizeof word);
        word = le64toh(word);
        uint64_t stops = ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) |
                         (word - ones * ' ') | word;
        if (stops & ones << 7)
            return at + __builtin_ctzll(stops & ones << 7) / 8;
    }
}

bool json_read_string_slowly(struct json_scan *scan, struct text *text);

/* `at` is at the opening quote. */
static inline bool json_read_string(struct json_scan *scan, struct text *text)
{
    const char *start = scan->at + 1;
    const char *end = json_plain_end(start);
    if (UNLIKELY(*end != '"' || end - start > 1024))
        return json_read_string_slowly(scan, text);
    *text = (struct text){start, (size_t)(end - start)};
    scan->at = end + 1;
    return true;
}

/* Takes bytes as they stand, and keeps them as valid UTF-8. */
bool json_keep_raw(struct json_scan *scan, struct text raw, struct text *text);

/* A member's key and its colon. */
static inline bool json_read_key(struct json_scan *scan, struct text *key)
{
    return json_peek(scan) == '"' && json_read_string(scan, key) && json_take(scan, ':');
}

/* After a member or an item: true if another follows. False at `closing`, which is left. */
static inline bool json_has_next(struct json_scan *scan, char closing)
{
    if (!json_take(scan, ','))
        return false;
    if (LIKELY(json_peek(scan) != closing))
        return true;
    scan->repairs |= 1U << REPAIR_COMMA;
    return false;
}

/* Any value. A list, an object, a boolean or null becomes strict and compact JSON text. */
bool json_read_value(struct json_scan *scan, struct trace_arg *value);

static inline bool json_is_digit(char byte)
{
    return (unsigned char)(byte - '0') < 10;
}

/* Adds up to `most` digits to the number, and gives their end. */
static inline const char *json_add_digits(const char *at, size_t most, uint64_t *number)
{
    for (const char *start = at; json_is_digit(*at) && (size_t)(at - start) < most; at++)
        *number = *number * 10 + (uint64_t)(*at - '0');
    return at;
}

/* Whether a number cannot go on here. */
static inline bool json_ends_value(char byte)
{
    return byte == ',' || byte == '}' || json_is_space(byte);
}

/* The way that nearly every time is written. False leaves the scan where it was. */
static inline bool json_read_usual_time(struct json_scan *scan, int64_t *nanoseconds)
{
    static const uint64_t scales[] = {1000, 100, 10, 1};
    uint64_t digits = 0;
    const char *point = json_add_digits(scan->at, 16, &digits);
    const char *first = point + (*point == '.');
    const char *end = first > point ? json_add_digits(first, 3, &digits) : point;
    digits *= scales[end - first];
    if (point == scan->at || !json_ends_value(*end) || digits >= JSON_LATEST_TIME)
        return false;
    *nanoseconds = (int64_t)digits;
    scan->at = end;
    return true;
}

/* A number's spelling, which may be empty. */
struct text json_number_text(const char *at);

/* Exact to the nanosecond. False for what is no number, or out of range. */
bool json_microseconds(struct text number, int64_t *nanoseconds);

/* What that leaves over, from -500 to 500. */
int json_picoseconds_rounded_off(struct text number);
