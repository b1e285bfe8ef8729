/* Pieces of Chrome JSON, for a place that is known to have room. Each function gives the end of
 * what it put there, and may write a few bytes more. */
#pragma once

#include "common/clock.h"
#include "common/json.h"

static inline char *put(char *place, const char *text, size_t size)
{
    return (char *)memcpy(place, text, size) + size;
}

#define PUT_LITERAL(place, text) put(place, text, sizeof(text) - 1)

/* Three digits and a spare byte for each number below 1,000, so that each is copied as one word. */
extern char digit_triples[1001][4];

static inline char *put_triple(char *place, uint64_t number)
{
    return (char *)memcpy(place, digit_triples[number], sizeof digit_triples[number]) + 3;
}

/* With three decimals, from integers so that no nanosecond is lost. */
static inline char *put_microseconds(char *place, int64_t nanoseconds)
{
    uint64_t size = nanoseconds < 0 ? -(uint64_t)nanoseconds : (uint64_t)nanoseconds;
    if (UNLIKELY(nanoseconds < 0))
        *place++ = '-';
    uint64_t whole = size / 1000;
    if (LIKELY(whole < 1000)) {
        size_t zeros = (size_t)(whole < 100) + (whole < 10);
        place =
            (char *)memcpy(place, (const char *)digit_triples + 4 * whole + zeros, 4) + 3 - zeros;
    } else {
        place = decimal_write(place, whole);
    }
    *place++ = '.';
    return put_triple(place, size % 1000);
}

/* `,"ts":` and the whole milliseconds of the last slice, which the next is likely to share. Zeroed
 * memory is ready for use. */
struct last_start {
    int64_t millisecond;
    char text[32];
    size_t size;
};

void last_start_move(struct last_start *last, int64_t millisecond);

static inline char *put_start(struct last_start *last, char *place, int64_t nanoseconds)
{
    if (UNLIKELY(nanoseconds < MILLISECOND))
        return put_microseconds(PUT_LITERAL(place, ",\"ts\":"), nanoseconds);
    uint64_t rest = (uint64_t)(nanoseconds - last->millisecond * MILLISECOND);
    if (UNLIKELY(rest >= MILLISECOND)) {
        last_start_move(last, nanoseconds / MILLISECOND);
        rest = (uint64_t)(nanoseconds % MILLISECOND);
    }
    memcpy(place, last->text, sizeof last->text);
    place = put_triple(place + last->size, (uint32_t)rest / 1000);
    *place++ = '.';
    return put_triple(place, (uint32_t)rest % 1000);
}
