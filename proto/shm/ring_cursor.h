/* Walking the records of one ring, and placing their ticks in time. Trusts nothing it reads. */
#pragma once

#include "common/text.h"
#include "proto/shm/region.h"
#include "proto/wire/point_kinds.h"

struct ring_cursor {
    const uint64_t *ring;
    uint32_t size;
    uint32_t head;
    uint32_t at;
};

/* Ticks are counted from the last published cut. */
struct tick_scale {
    struct anchor base;
    int64_t now;
    int64_t cut; /* records at or after it wait for a later batch */
    double rate;
    double rate_before_base;
    int64_t earliest_time;
};

static inline unsigned record_kind(const uint64_t *record)
{
    return record[0] & RECORD_KIND_MASK;
}

static inline bool record_is_timed(unsigned kind)
{
    return kind != RECORD_CANCEL_ARGS && kind != RECORD_NUMBER &&
           (kind < RECORD_EARLY_BEGIN || kind >= RECORD_POINT);
}

static inline int64_t record_ticks(const uint64_t *record, const struct tick_scale *scale)
{
    return (int64_t)(record[0] - (scale->base.ticks << RECORD_KIND_BITS)) >> RECORD_KIND_BITS;
}

/* A stamp from seconds ahead of now means that the counter was reset; it must not wait. */
static inline bool ticks_are_plausible(int64_t ticks, const struct tick_scale *scale)
{
    return ticks - scale->now < (int64_t)1 << 33;
}

static inline bool ticks_must_wait(int64_t ticks, const struct tick_scale *scale)
{
    return UNLIKELY(ticks >= scale->cut) && ticks_are_plausible(ticks, scale);
}

static inline int64_t ticks_before_cut_to_time(int64_t ticks, const struct tick_scale *scale)
{
    return scale->base.time + (int64_t)((double)ticks * scale->rate);
}

/* An event stamped before the last cut was still being emitted at the cut, so that time is as
 * true as its own, and what was already published never changes. */
static inline int64_t ticks_to_time(int64_t ticks, const struct tick_scale *scale)
{
    return ticks_before_cut_to_time(CLAMP(ticks, 0, scale->now), scale);
}

/* For things that are reported late by design. */
static inline int64_t past_ticks_to_time(int64_t ticks, const struct tick_scale *scale)
{
    if (ticks >= 0)
        return ticks_to_time(ticks, scale);
    double time = (double)scale->base.time + (double)ticks * scale->rate_before_base;
    return time > (double)scale->earliest_time ? (int64_t)time : scale->earliest_time;
}

static inline uint32_t ring_cursor_pending(const struct ring_cursor *cursor)
{
    return cursor->head - cursor->at + (cursor->head < cursor->at ? cursor->size : 0);
}

/* More than any ring has if the stamp is damaged. */
static inline uint32_t number_words(uint64_t stamp)
{
    uint64_t key_size = stamp >> NUMBER_KEY_SHIFT;
    return key_size <= NUMBER_KEY_WORDS * sizeof stamp ? 2 + words_for(key_size) : INT32_MAX;
}

/* Moves to the next record and gives its size in words: 0 at the head, -1 if it is damaged. */
static inline int ring_cursor_peek(struct ring_cursor *cursor)
{
    if (UNLIKELY(cursor->at > cursor->head &&
                 record_kind(cursor->ring + cursor->at) == RECORD_WRAP))
        cursor->at = 0;
    if (cursor->at == cursor->head)
        return 0;
    uint32_t available = (cursor->at < cursor->head ? cursor->head : cursor->size - 1) - cursor->at;
    unsigned kind = record_kind(cursor->ring + cursor->at);
    uint32_t words = kind == RECORD_BEGIN ? 2 : 1;
    if (kind == RECORD_NUMBER) {
        words = number_words(cursor->ring[cursor->at]);
    } else if (UNLIKELY(kind > RECORD_BEGIN)) {
        const struct record *record = (const void *)(cursor->ring + cursor->at);
        if (available < RECORD_WORDS || kind >= RECORD_KIND_END ||
            record->point_kind >= POINT_KIND_COUNT || record->first_size > MAX_STRING_SIZE ||
            record->second_size > MAX_STRING_SIZE)
            return -1;
        words = RECORD_WORDS + words_for(record->first_size + record->second_size);
    }
    return LIKELY(kind > RECORD_WRAP && words <= available) ? (int)words : -1;
}

static inline struct text record_first_text(const struct record *record)
{
    return (struct text){record->text, record->first_size};
}

static inline struct text record_second_text(const struct record *record)
{
    return (struct text){record->text + record->first_size, record->second_size};
}
