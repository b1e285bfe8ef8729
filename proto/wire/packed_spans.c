#include "proto/wire/packed_spans.h"

#include "proto/wire/time_coding.h"

/* ---- Forms ---- */

static bool has_key(const struct span_forms *forms, const struct span_form *form, unsigned string)
{
    for (; form->base_plus_one > 0; form = &forms->items[form->base_plus_one - 1]) {
        if (form->value >> PACKED_TYPE_BITS == string)
            return true;
    }
    return false;
}

static uint8_t first_with_key(const struct span_forms *forms, unsigned key)
{
    size_t index = 0;
    while (index < forms->count &&
           (forms->items[index].base_plus_one == 0 || forms->items[index].value != key))
        index++;
    return (uint8_t)index;
}

int span_forms_add(struct span_forms *forms, unsigned base_plus_one, unsigned value,
                   uint8_t *bucket)
{
    struct span_form form = {(uint16_t)value, (uint8_t)base_plus_one, (uint8_t)value};
    if (forms->count == PACKED_MOST_FORMS || (base_plus_one == 0 && value >= PACKED_LEVELS))
        return -1;
    if (base_plus_one > 0) {
        const struct span_form *base = &forms->items[base_plus_one - 1];
        unsigned type = value & ((1U << PACKED_TYPE_BITS) - 1);
        if (base->arg_count == MAX_EVENT_ARGS || type > PROFD__ARG_TYPE__STRING ||
            has_key(forms, base, value >> PACKED_TYPE_BITS))
            return -1;
        form.depth = base->depth;
        form.arg_count = base->arg_count + 1;
        form.text_count = (uint8_t)(base->text_count + (type == PROFD__ARG_TYPE__STRING));
        form.first_with_key = first_with_key(forms, value);
    }
    forms->items[forms->count++] = form;
    *bucket = (uint8_t)forms->count;
    return *bucket - 1;
}

bool span_forms_read(struct span_forms *forms, struct text table, size_t string_count)
{
    *forms = (struct span_forms){0};
    for (struct byte_reader input = byte_reader_of(table); input.at < input.end;) {
        uint64_t base_plus_one = varint_read(&input);
        uint64_t value = varint_read(&input);
        int expected = (int)forms->count;
        if (input.failed || base_plus_one > forms->count || value > UINT16_MAX ||
            (base_plus_one > 0 && value >> PACKED_TYPE_BITS >= string_count) ||
            span_forms_intern(forms, (unsigned)base_plus_one, (unsigned)value) != expected)
            return false;
    }
    return true;
}

uint8_t *span_forms_write(const struct span_forms *forms, uint8_t *output)
{
    for (const struct span_form *form = forms->items; form < forms->items + forms->count; form++)
        output = varint_write(varint_write(output, form->base_plus_one), form->value);
    return output;
}

void packed_values_start(struct packed_values *values, const struct span_forms *forms,
                         struct text texts, struct text numbers)
{
    values->forms = forms;
    values->texts = byte_reader_of(texts);
    values->numbers = byte_reader_of(numbers);
    packed_values_restart(values);
    for (size_t index = 0; index < forms->count; index++) {
        const struct span_form *form = &forms->items[index];
        if (form->arg_count == 0)
            continue;
        memcpy(values->keys[index], values->keys[form->base_plus_one - 1], form->arg_count - 1U);
        values->keys[index][form->arg_count - 1] = (uint8_t)index;
    }
}

/* ---- Times ---- */

/* These compile to the vector instructions that every x86-64 and every 64-bit Arm has. */
enum {
    LANES = 4
};
typedef uint32_t lanes_t __attribute__((vector_size(4 * LANES)));
typedef int32_t signed_lanes_t __attribute__((vector_size(4 * LANES)));
typedef float float_lanes_t __attribute__((vector_size(4 * LANES)));

/* A float's exponent and the first bit of its fraction are a class, but for a constant. */
enum {
    FLOAT_CLASS_SHIFT = 22,
    FLOAT_CLASS_OF_LEAST = 2 * (127 + TIME_LEAST_BITS + 1),
    FLOAT_EXACT_BITS = 24,
    LAST_CLASS = TIME_LEAST_CLASS + 2 * (30 - TIME_LEAST_BITS) + 1,
    BLOCK_SPANS = 8,
};

static inline lanes_t choose(lanes_t condition, lanes_t yes, lanes_t no)
{
    return (yes & condition) | (no & ~condition);
}

/* Gives each time's class, its low bits and their number. */
static inline void split_times(lanes_t times, lanes_t *classes, lanes_t *low, lanes_t *widths)
{
    /* Halved so as to be signed, and cut so as not to be rounded up. */
    lanes_t is_inexact = (lanes_t)(times >> FLOAT_EXACT_BITS != 0);
    signed_lanes_t half = (signed_lanes_t)(times >> 1 & ~(is_inexact & 0xff));
    lanes_t top = (lanes_t) __builtin_convertvector(half, float_lanes_t) >> FLOAT_CLASS_SHIFT;
    lanes_t least = (lanes_t) __builtin_convertvector((float_lanes_t)(top << FLOAT_CLASS_SHIFT),
                                                      signed_lanes_t);
    lanes_t above_least_class = top + 2 - FLOAT_CLASS_OF_LEAST;
    lanes_t is_small = (lanes_t)(times / TIME_LEAST_CLASS == 0);
    *classes = choose(is_small, times, TIME_LEAST_CLASS + above_least_class);
    *low = (times - 2 * least) & ~is_small;
    *widths = (above_least_class / 2 + TIME_LEAST_BITS) & ~is_small;
}

/* The times of BLOCK_SPANS spans. A fixed length is what gets the loops over them vectorised. */
union time_block {
    lanes_t lanes[2 * BLOCK_SPANS / LANES];
    uint32_t each[2 * BLOCK_SPANS];
};

/* Replaces the times with their classes. */
static inline void write_low_bits(struct time_writer *writer, union time_block *times)
{
    union time_block low;
    union time_block widths;
    for (size_t at = 0; at < COUNT_OF(times->lanes); at++)
        split_times(times->lanes[at], &times->lanes[at], &low.lanes[at], &widths.lanes[at]);
    for (size_t at = 0; at < COUNT_OF(times->each); at += 2) {
        unsigned width = widths.each[at] + widths.each[at + 1];
        if (UNLIKELY(width > TIME_PIECE_BITS)) {
            time_write_bits(writer, low.each[at], widths.each[at]);
            time_write_bits(writer, low.each[at + 1], widths.each[at + 1]);
        } else {
            time_write_bits(writer, low.each[at] | (uint64_t)low.each[at + 1] << widths.each[at],
                            width);
        }
    }
}

/* In a flood, when speed matters most, nearly all times are short enough to be their own class. */
uint8_t *packed_times_write(const struct span_edges *edges, size_t count, uint8_t *classes,
                            uint8_t *bits)
{
    struct time_writer writer = {.bits = bits};
    for (size_t done = 0; done < count; done += BLOCK_SPANS) {
        union time_block times = {0};
        bool is_whole = count - done >= BLOCK_SPANS;
        if (is_whole)
            memcpy(&times, edges + done, sizeof times);
        else
            memcpy(&times, edges + done, (count - done) * sizeof *edges);
        uint32_t all = 0;
        for (size_t at = 0; at < COUNT_OF(times.each); at++)
            all |= times.each[at];
        if (all >= TIME_LEAST_CLASS)
            write_low_bits(&writer, &times);
        uint8_t narrow[COUNT_OF(times.each)];
        for (size_t at = 0; at < COUNT_OF(narrow); at++)
            narrow[at] = (uint8_t)times.each[at];
        if (is_whole)
            memcpy(classes + 2 * done, narrow, sizeof narrow);
        else
            memcpy(classes + 2 * done, narrow, 2 * (count - done));
    }
    return mempcpy(time_writer_end(&writer), (uint8_t[TIME_SLACK]){0}, TIME_SLACK);
}

struct packed_times packed_times_of(ProtobufCBinaryData classes, ProtobufCBinaryData bits)
{
    return (struct packed_times){classes.data, bits.data, bits.len - TIME_SLACK, 0};
}

/* An unknown class is too long for any run. */
/* clang-format off */
#define HAS_LOW_BITS(class) ((class) >= TIME_LEAST_CLASS && (class) <= LAST_CLASS)
#define WIDTH(class) (uint32_t)(HAS_LOW_BITS(class) ? ((class) - TIME_LEAST_CLASS) / 2 + TIME_LEAST_BITS : 0)
#define LEAST(class) ((class) > LAST_CLASS ? (uint64_t)1 << 32 : \
                      (uint64_t)(HAS_LOW_BITS(class) ? 2 + (class) % 2 : (class)) << WIDTH(class))
#define CLASS(class) {LEAST(class), (1U << WIDTH(class)) - 1, WIDTH(class)}
/* clang-format on */
#define CLASSES_4(first) CLASS(first), CLASS((first) + 1), CLASS((first) + 2), CLASS((first) + 3)
#define CLASSES_16(first)                                                                          \
    CLASSES_4(first), CLASSES_4((first) + 4), CLASSES_4((first) + 8), CLASSES_4((first) + 12)
#define CLASSES_64(first)                                                                          \
    CLASSES_16(first), CLASSES_16((first) + 16), CLASSES_16((first) + 32), CLASSES_16((first) + 48)

static const struct time_class {
    uint64_t least;
    uint32_t mask;
    uint32_t width;
} time_classes[256] = {CLASSES_64(0), CLASSES_64(64), CLASSES_64(128), CLASSES_64(192)};

/* At least the next 57. */
static inline uint64_t bits_at(const struct packed_times *times, size_t position)
{
    uint64_t word = 0;
    memcpy(&word, times->bits + MIN(position / 8, times->bits_size), sizeof word);
    return le64toh(word) >> position % 8;
}

static inline uint64_t read_times(struct packed_times *times, struct span_edges *edges,
                                  size_t count)
{
    struct packed_times reader = *times;
    uint64_t sum = 0;
    for (struct span_edges *end = edges + count; edges < end; edges++, reader.classes += 2) {
        const struct time_class *first = &time_classes[reader.classes[0]];
        const struct time_class *second = &time_classes[reader.classes[1]];
        uint64_t bits = bits_at(&reader, reader.position);
        uint64_t gap = first->least + (bits & first->mask);
        bits = UNLIKELY(first->width > 24) ? bits_at(&reader, reader.position + first->width)
                                           : bits >> first->width;
        uint64_t tail = second->least + (bits & second->mask);
        reader.position += first->width + second->width;
        *edges = (struct span_edges){(uint32_t)gap, (uint32_t)tail};
        sum += gap + tail;
    }
    *times = reader;
    return sum;
}

/* False unless each is its own class. */
static inline bool read_short_times(struct packed_times *times, struct span_edges *edges,
                                    uint64_t *sum)
{
    uint64_t words[2 * BLOCK_SPANS / sizeof(uint64_t)];
    memcpy(words, times->classes, sizeof words);
    if ((words[0] | words[1]) & 0x8080808080808080U)
        return false;
    union time_block block;
    uint32_t own_sum = 0;
    for (size_t at = 0; at < COUNT_OF(block.each); at++)
        own_sum += block.each[at] = times->classes[at];
    memcpy(edges, &block, sizeof block);
    times->classes += sizeof words;
    *sum += own_sum;
    return true;
}

uint64_t packed_times_read(struct packed_times *times, struct span_edges *edges, size_t count)
{
    struct packed_times reader = *times;
    uint64_t sum = 0;
    for (; count >= BLOCK_SPANS; count -= BLOCK_SPANS, edges += BLOCK_SPANS) {
        if (!read_short_times(&reader, edges, &sum))
            sum += read_times(&reader, edges, BLOCK_SPANS);
    }
    sum += read_times(&reader, edges, count);
    *times = reader;
    return sum;
}

/* ---- Runs ---- */

bool packed_run_is_sound(const struct span_forms *forms, const uint8_t *span_forms, size_t count,
                         struct packed_counts *counts)
{
    struct packed_counts total = *counts;
    unsigned height = 0;
    bool is_sound = true;
    for (size_t index = 0; index < count; index++) {
        const struct span_form *form = &forms->items[span_forms[index]];
        is_sound &= (span_forms[index] < forms->count) & (form->depth <= height);
        height = form->depth + 1U;
        total.deepest = MAX(total.deepest, form->depth);
        total.args += form->arg_count;
        total.texts += form->text_count;
    }
    *counts = total;
    return is_sound;
}

/* Backwards, a span comes straight after all its children. */
uint32_t packed_run_measure(const struct span_forms *forms, const uint8_t *span_forms,
                            const struct span_edges *edges, size_t count,
                            struct span_lengths *lengths)
{
    /* For each depth, the later siblings' durations above the same with their gaps. */
    uint64_t later[PACKED_LEVELS + 1];
    memset(later, 0, (MIN(count, PACKED_LEVELS) + 1) * sizeof *later);
    for (size_t index = count; index-- > 0;) {
        uint64_t *siblings = &later[forms->items[span_forms[index]].depth];
        uint64_t children = siblings[1];
        uint32_t dur = (uint32_t)children + edges[index].tail;
        siblings[1] = 0;
        siblings[0] += ((uint64_t)dur << 32) + dur + edges[index].gap;
        lengths[index] = (struct span_lengths){dur, (uint32_t)(children >> 32)};
    }
    return (uint32_t)(later[0] >> 32);
}
