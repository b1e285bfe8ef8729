/*
 * Spans in the columns in which they are stored, so that the daemon has only to check them.
 * `PackedSpans` in profd.proto has the layout. This is what its readers and writers share.
 *
 * A span has no start or duration of its own, but the two stretches of time that no other span's
 * edge divides: its gap, before it begins, and its tail, before it ends. So whatever those are, the
 * spans nest, and all that has to be checked is their sum.
 */
#pragma once

#include "common/varint.h"
#include "proto/wire/frame.h"

/* In `span_name`, for an entry that stands for a run of packed spans. */
#define PACKED_RUN UINT32_MAX

#define PACKED_LONGEST_RUN UINT32_MAX

enum {
    PACKED_LEAST_SPANS = 64, /* fewer are allowed, but gain nothing */
    PACKED_MOST_SPANS = 8 << 10,
    PACKED_MOST_ARGS = 64 << 10,
    PACKED_MOST_STRINGS = 8 << 10,
    PACKED_MOST_FORMS = 255,
    PACKED_LEVELS = 256,
    PACKED_SPANS_IN_BATCH = 256 << 10,
    PACKED_ARGS_IN_BATCH = 1 << 20,
    PACKED_TYPE_BITS = 2,
};

static inline size_t packed_span_count(const Profd__Thread *thread)
{
    return thread->packed ? thread->packed->forms.len : 0;
}

/* The packed ones and the others. */
static inline size_t thread_span_count(const Profd__Thread *thread)
{
    return thread->n_span_start + packed_span_count(thread) -
           (thread->packed ? thread->packed->n_run_spans : 0);
}

static inline uint32_t packed_name(const uint8_t *names, size_t span)
{
    return names[2 * span] | (uint32_t)names[2 * span + 1] << 8;
}

/* ---- Forms: a depth and a list of keys ---- */

struct span_form {
    uint16_t value; /* the last key, as a string times 4 plus its type; with no base, the depth */
    uint8_t base_plus_one;
    uint8_t depth;
    uint8_t arg_count;
    uint8_t text_count;
    uint8_t first_with_key;
};

/* Zeroed memory is empty. */
struct span_forms {
    size_t count;
    struct span_form items[PACKED_MOST_FORMS + 1];
    uint8_t buckets[1024]; /* an index plus 1 */
};

int span_forms_add(struct span_forms *forms, unsigned base_plus_one, unsigned value,
                   uint8_t *bucket);

/* The form's index, or -1 if there is no room, or it would have a key twice or too many. */
static inline int span_forms_intern(struct span_forms *forms, unsigned base_plus_one,
                                    unsigned value)
{
    for (size_t at = (value << 8 | base_plus_one) * 0x9e3779b1U >> 22;; at++) {
        uint8_t *bucket = &forms->buckets[at % COUNT_OF(forms->buckets)];
        if (UNLIKELY(*bucket == 0))
            return span_forms_add(forms, base_plus_one, value, bucket);
        const struct span_form *form = &forms->items[*bucket - 1];
        if (LIKELY(form->value == value && form->base_plus_one == base_plus_one))
            return *bucket - 1;
    }
}

/* False if the table is not sound. */
bool span_forms_read(struct span_forms *forms, struct text table, size_t string_count);

#define SPAN_FORMS_MAX_SIZE ((size_t)5 * PACKED_MOST_FORMS)
uint8_t *span_forms_write(const struct span_forms *forms, uint8_t *output);

/* ---- Arguments' values ---- */

struct packed_values {
    const struct span_forms *forms;
    struct byte_reader texts;
    struct byte_reader numbers;
    uint64_t last[PACKED_MOST_FORMS];                /* by `first_with_key` */
    uint8_t keys[PACKED_MOST_FORMS][MAX_EVENT_ARGS]; /* for each, the form that it ends */
};

void packed_values_start(struct packed_values *values, const struct span_forms *forms,
                         struct text texts, struct text numbers);

/* Where another message's values begin. */
static inline void packed_values_restart(struct packed_values *values)
{
    memset(values->last, 0, values->forms->count * sizeof *values->last);
}

struct packed_arg {
    uint32_t key;
    uint32_t type;
    uint64_t value;
};

/* Call it for each key of each span in turn. */
static inline struct packed_arg packed_values_next(struct packed_values *values, unsigned form,
                                                   unsigned key)
{
    const struct span_form *ending = &values->forms->items[values->keys[form][key]];
    struct packed_arg arg = {(uint32_t)ending->value >> PACKED_TYPE_BITS,
                             ending->value & ((1U << PACKED_TYPE_BITS) - 1)};
    if (arg.type == PROFD__ARG_TYPE__STRING)
        arg.value = varint_read(&values->texts);
    else if (arg.type == PROFD__ARG_TYPE__DOUBLE)
        arg.value = __builtin_bswap64(varint_read(&values->numbers));
    else
        arg.value = values->last[ending->first_with_key] += unzigzag(varint_read(&values->numbers));
    return arg;
}

/* ---- Times ---- */

struct span_edges {
    uint32_t gap;
    uint32_t tail;
};

struct span_lengths {
    uint32_t dur;
    uint32_t child_dur;
};

/* Writes two classes for each span, and returns the end of the bits, with their slack. */
uint8_t *packed_times_write(const struct span_edges *edges, size_t count, uint8_t *classes,
                            uint8_t *bits);

struct packed_times {
    const uint8_t *classes;
    const uint8_t *bits;
    size_t bits_size; /* without the slack */
    size_t position;  /* in bits */
};

/* The caller has seen that there are two classes for each span, and the slack after the bits. */
struct packed_times packed_times_of(ProtobufCBinaryData classes, ProtobufCBinaryData bits);

/* Returns their sum, which is over PACKED_LONGEST_RUN if a class is unknown. */
uint64_t packed_times_read(struct packed_times *times, struct span_edges *edges, size_t count);

/* Whether those that were read took exactly all the bits. */
static inline bool packed_times_are_done(const struct packed_times *times)
{
    return (times->position + 7) / 8 == times->bits_size;
}

/* Whether each span has a form, and a parent unless it is at the top. Adds up their values. */
struct packed_counts {
    size_t args;
    size_t texts;
    unsigned deepest;
};
bool packed_run_is_sound(const struct span_forms *forms, const uint8_t *span_forms, size_t count,
                         struct packed_counts *counts);

/* Of a sound run. Returns the time for which its top spans ran. */
uint32_t packed_run_measure(const struct span_forms *forms, const uint8_t *span_forms,
                            const struct span_edges *edges, size_t count,
                            struct span_lengths *lengths);

/* ---- Whole messages ---- */

/* For a thread whose other columns agree in length. Returns the rule that it breaks, or NULL. */
const char *packed_check(const Profd__Batch *batch, const Profd__Thread *thread, size_t *arg_count);

/* The checked thread with all its spans in the usual columns, or NULL if memory ran out. The
 * arguments that were there already keep their places. */
Profd__Thread *packed_expand(struct message_arena *arena, const Profd__Thread *thread);
