/* Writing values as strict JSON that JavaScript reads without rounding. */
#pragma once

#include "common/buffer.h"

enum {
    DECIMAL_MAX_SIZE = 24
};

/* Writes the digits at `output` and returns their end. */
char *decimal_write(char *output, uint64_t value);

/* The shortest text that reads back as the same number, whatever the locale. */
void decimal_append_double(struct buffer *output, double value);

/* Quoted and escaped, with invalid UTF-8 repaired. */
void json_append_string(struct buffer *output, struct text text);

void json_append_integer(struct buffer *output, int64_t value);

#define JSON_LARGEST_EXACT ((int64_t)1 << 53)

/* Quoted past 2^53, where a double would round it. */
void json_append_safe_integer(struct buffer *output, int64_t value);

/* "NaN", "Infinity" and "-Infinity" are quoted. */
void json_append_double(struct buffer *output, double value);

/* Subnormal numbers are quoted too: Perfetto drops an event that has one. */
void json_append_safe_double(struct buffer *output, double value);
