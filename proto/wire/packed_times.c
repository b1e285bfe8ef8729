/* The times of packed spans, in the coding of time_coding.h, several at once. */
#include "proto/wire/packed_spans.h"
#include "proto/wire/time_coding.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* ---- Writing ---- */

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

/* ---- Reading ---- */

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

#ifdef __x86_64__

/* Gives the next eight times, whose low bits must each be within four bytes. */
__attribute__((target("avx2"))) static inline __m256i read_eight(struct packed_times *times)
{
    const __m256i one = _mm256_set1_epi32(1);
    __m256i classes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)times->classes));
    __m256i has_bits = _mm256_cmpgt_epi32(classes, _mm256_set1_epi32(TIME_LEAST_CLASS - 1));
    __m256i widths =
        has_bits & _mm256_sub_epi32(_mm256_srli_epi32(classes, 1),
                                    _mm256_set1_epi32(TIME_LEAST_CLASS / 2 - TIME_LEAST_BITS));
    __m256i high = _mm256_blendv_epi8(classes, (classes & one) | _mm256_set1_epi32(2), has_bits);

    __m256i ends = _mm256_add_epi32(widths, _mm256_slli_si256(widths, 4));
    ends = _mm256_add_epi32(ends, _mm256_slli_si256(ends, 8));
    /* Each half of the vector takes its four from 16 bytes of its own. */
    size_t first = times->position;
    size_t second = first + (uint32_t)_mm256_extract_epi32(ends, 3);
    __m256i bytes = _mm256_set_m128i(_mm_loadu_si128((const void *)(times->bits + second / 8)),
                                     _mm_loadu_si128((const void *)(times->bits + first / 8)));
    __m256i offsets =
        _mm256_set_m128i(_mm_set1_epi32((int)(second % 8)), _mm_set1_epi32((int)(first % 8)));
    __m256i starts = _mm256_add_epi32(_mm256_sub_epi32(ends, widths), offsets);
    __m256i places = _mm256_mullo_epi32(_mm256_srli_epi32(starts, 3), _mm256_set1_epi8(1));
    __m256i words =
        _mm256_shuffle_epi8(bytes, _mm256_add_epi32(places, _mm256_set1_epi32(0x03020100)));
    __m256i low = _mm256_srlv_epi32(words, starts & _mm256_set1_epi32(7)) &
                  _mm256_sub_epi32(_mm256_sllv_epi32(one, widths), one);
    times->position = second + (uint32_t)_mm256_extract_epi32(ends, 7);
    times->classes += 8;
    return _mm256_sllv_epi32(high, widths) | low;
}

/* Returns how many spans it has read: none that has a very long time or is near the column's end.
 */
__attribute__((target("avx2"))) static size_t read_blocks_with_avx2(struct packed_times *times,
                                                                    struct span_edges *edges,
                                                                    size_t count, uint64_t *sum)
{
    enum {
        WIDEST = 25,
        WIDEST_CLASS = TIME_LEAST_CLASS + 2 * (WIDEST - TIME_LEAST_BITS) + 1,
        MOST_BYTES = 2 * BLOCK_SPANS * WIDEST / 8,
    };
    struct packed_times reader = *times;
    __m256i sums = _mm256_setzero_si256();
    size_t done = 0;
    for (; done + BLOCK_SPANS <= count; done += BLOCK_SPANS) {
        if (read_short_times(&reader, edges + done, sum))
            continue;
        __m128i excess = _mm_subs_epu8(_mm_loadu_si128((const void *)reader.classes),
                                       _mm_set1_epi8((char)WIDEST_CLASS));
        if (!_mm_testz_si128(excess, excess) || reader.position / 8 + MOST_BYTES > reader.bits_size)
            break;
        __m256i first = read_eight(&reader);
        __m256i second = read_eight(&reader);
        _mm256_storeu_si256((void *)(edges + done), first);
        _mm256_storeu_si256((void *)(edges + done + BLOCK_SPANS / 2), second);
        __m256i both = _mm256_add_epi32(first, second);
        sums += _mm256_srli_epi64(both, 32) + (both & _mm256_set1_epi64x(UINT32_MAX));
    }
    *sum += (uint64_t)(sums[0] + sums[1] + sums[2] + sums[3]);
    *times = reader;
    return done;
}

#endif

uint64_t packed_times_read(struct packed_times *times, struct span_edges *edges, size_t count)
{
    uint64_t sum = 0;
    for (size_t done = 0, spans = 0; done < count; done += spans) {
#ifdef __x86_64__
        if (__builtin_cpu_supports("avx2"))
            done += read_blocks_with_avx2(times, edges + done, count - done, &sum);
#endif
        spans = MIN(count - done, BLOCK_SPANS);
        if (spans < BLOCK_SPANS || !read_short_times(times, edges + done, &sum))
            sum += read_times(times, edges + done, spans);
    }
    return sum;
}
