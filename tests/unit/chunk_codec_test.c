#include "schema/codec/args_json.h"
#include "schema/codec/chunk_codec.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <zstd.h>

static struct chunk_codec codec;
static struct event_list original;
static struct event_list decoded;
static struct buffer chunk;

static int64_t random_bits(unsigned *seed, int bits)
{
    uint64_t value =
        (uint64_t)rand_r(seed) << 42 ^ (uint64_t)rand_r(seed) << 21 ^ (uint64_t)rand_r(seed);
    return (int64_t)(value >> (64 - bits));
}

/* Nothing here nests or is in order, as in a trace from another tool. */
static void fill_randomly(unsigned seed, size_t count)
{
    event_list_clear(&original);
    static const char *const texts[] = {"a", "", "[1,2]", "longer text"};
    for (size_t index = 0; index < COUNT_OF(texts); index++)
        string_table_intern(&original.strings, text_of(texts[index]));
    for (size_t index = 0; index < count; index++) {
        struct event *event = event_list_append(&original);
        for (size_t field = 0; field < FIELD_COUNT; field++) {
            bool is_time = field == FIELD_TS || field == FIELD_DUR || field == FIELD_VALUE;
            event->fields[field] = random_bits(&seed, rand_r(&seed) % 2 ? 2 : 64 - 2 * is_time);
        }
        for (int args = rand_r(&seed) % 4; args > 0; args--) {
            uint32_t type = (uint32_t)rand_r(&seed) % 4;
            struct arg arg = {(uint32_t)rand_r(&seed) % 4, type,
                              random_bits(&seed, arg_is_text(type) ? 2 : 64)};
            event_list_set_arg(&original, arg, 64);
        }
    }
}

static const char *args_of(const struct event_list *list, size_t index, struct buffer *json)
{
    event_append_args_object(json, list, &list->events[index]);
    return buffer_string(json);
}

Test(chunk_codec, any_events_come_back_the_same)
{
    for (unsigned seed = 0; seed < 60; seed++) {
        enum event_kind kind = 1 + seed % (EVENT_KIND_END - 1);
        codec.has_rounded_times = seed / (EVENT_KIND_END - 1) % 2;
        fill_randomly(seed, (size_t)seed * 7);
        for (size_t index = 0; kind == EVENT_GPU_WORK && index < original.count; index++)
            original.events[index].gpu.launch_latency /= 8;
        cr_assert_eq(chunk_encode(&codec, kind, &original, &chunk), 0);
        cr_assert_eq(chunk_decode(&codec, kind, buffer_text(&chunk), &decoded), 0, "seed %u", seed);
        cr_assert_eq(decoded.count, original.count);
        for (size_t index = 0; index < original.count; index++) {
            AUTO_BUFFER before = {0};
            AUTO_BUFFER after = {0};
            if (memcmp(decoded.events[index].fields, original.events[index].fields,
                       sizeof(int64_t[FIELD_COUNT])) != 0 ||
                strcmp(args_of(&original, index, &before), args_of(&decoded, index, &after)) != 0)
                cr_assert_fail("seed %u, event %zu", seed, index);
        }
    }
}

Test(chunk_codec, regular_nesting_costs_almost_nothing)
{
    for (int64_t index = 0; index < 4000; index++) {
        bool is_inner = index % 2;
        *event_list_append(&original) = (struct event){.ts = 1798170000000000000 + index * 500,
                                                       .dur = is_inner ? 100 : 900,
                                                       .id = index + 2,
                                                       .span_id = is_inner ? index + 1 : 1,
                                                       .name_id = 1 + is_inner,
                                                       .child_dur = is_inner ? 0 : 100,
                                                       .depth = 1 + is_inner};
    }
    cr_assert_eq(chunk_encode(&codec, EVENT_SPAN, &original, &chunk), 0);
    cr_assert_lt(chunk.size, 200);
}

Test(chunk_codec, times_of_every_length_come_back_the_same)
{
    unsigned seed = 1;
    for (int index = 0; index < 62 * 8; index++) {
        int64_t least = (int64_t)1 << index % 62;
        int64_t dur = index < 62    ? least
                      : index < 124 ? 2 * least - 1
                                    : random_bits(&seed, 1 + index % 62);
        *event_list_append(&original) =
            (struct event){.ts = random_bits(&seed, 1 + index % 61), .dur = dur, .id = index + 1};
    }
    cr_assert_eq(chunk_encode(&codec, EVENT_SPAN, &original, &chunk), 0);
    cr_assert_eq(chunk_decode(&codec, EVENT_SPAN, buffer_text(&chunk), &decoded), 0);
    cr_assert_eq(decoded.count, original.count);
    cr_assert_arr_eq(decoded.events, original.events, original.count * sizeof *original.events);
}

/* Each duration has 17 bits of chance: one for its length, and 16 below its first on average. */
Test(chunk_codec, noisy_times_take_little_more_than_their_noise)
{
    unsigned seed = 1;
    int64_t ts = 0;
    for (int64_t id = 1; id <= 4096; id++) {
        int bits = rand_r(&seed) < RAND_MAX / 2 ? 11 : 21;
        int64_t dur = (int64_t)1 << bits | random_bits(&seed, bits);
        *event_list_append(&original) = (struct event){.ts = ts, .dur = dur, .id = id};
        ts += dur;
    }
    cr_assert_eq(chunk_encode(&codec, EVENT_SPAN, &original, &chunk), 0);
    cr_assert_lt(chunk.size, 4096 * 18 / 8, "%zu", chunk.size);
}

static int decode_plain(const uint8_t *plain, size_t size)
{
    char frame[8192];
    return chunk_decode(&codec, EVENT_SPAN,
                        (struct text){frame, ZSTD_compress(frame, sizeof frame, plain, size, 1)},
                        &decoded);
}

/* Files hold these bytes, so their meaning can never change. */
Test(chunk_codec, the_coding_of_times_is_as_documented)
{
    uint8_t plain[] = {2, FIELD_TS, 3, 3, 128, 5, 1, FIELD_DUR, 3, 4, 133, 129, 0xe8, 0x3f};
    cr_assert_eq(decode_plain(plain, sizeof plain), 0);
    cr_assert(decoded.events[0].ts == 129 && decoded.events[0].dur == 1000);
    cr_assert(decoded.events[1].ts == 1134 && decoded.events[1].dur == 255);
    static const uint8_t wrong[][2] = {{4, 127}, {10, 140}, {10, 255}, {2, 0}};
    for (size_t index = 0; index < COUNT_OF(wrong); index++) {
        uint8_t right = plain[wrong[index][0]];
        plain[wrong[index][0]] = wrong[index][1];
        cr_assert_eq(decode_plain(plain, sizeof plain), -EBADMSG, "change %zu", index);
        plain[wrong[index][0]] = right;
    }
}

Test(chunk_codec, a_cut_chunk_is_refused)
{
    fill_randomly(1, 20);
    chunk_encode(&codec, EVENT_SPAN, &original, &chunk);
    for (size_t size = 0; size < chunk.size; size++)
        cr_assert_eq(chunk_decode(&codec, EVENT_SPAN, (struct text){chunk.data, size}, &decoded),
                     -EBADMSG);
}

/* Damage under a good checksum must give an error or events that are safe to use. */
Test(chunk_codec, any_changed_byte_is_survived)
{
    fill_randomly(2, 12);
    chunk_encode(&codec, EVENT_SPAN, &original, &chunk);
    uint8_t plain[4096];
    size_t size = ZSTD_decompress(plain, sizeof plain, chunk.data, chunk.size);
    size_t refused = 0;
    for (size_t bit = 0; bit < size * 8; bit++) {
        plain[bit / 8] ^= (uint8_t)(1 << bit % 8);
        refused += decode_plain(plain, size) == -EBADMSG;
        for (size_t index = 0; index < decoded.count; index++) {
            AUTO_BUFFER json = {0};
            args_of(&decoded, index, &json);
        }
        plain[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    cr_assert_gt(refused, size / 2);
}

Test(chunk_codec, a_row_lists_exactly_its_names)
{
    static const int64_t ids[] = {300, 2, 44, 300, 2 + 256, 2};
    for (size_t index = 0; index < COUNT_OF(ids); index++)
        event_list_append(&original)->name_id = ids[index];
    chunk_encode_names(EVENT_SPAN, &original, &chunk);
    for (int64_t id = 1; id < 400; id++)
        cr_assert_eq(chunk_has_name(buffer_text(&chunk), id),
                     id == 2 || id == 44 || id == 258 || id == 300);
}

Test(chunk_codec, names_are_listed_alike_however_far_apart_they_are)
{
    for (int64_t distance = 32758; distance < 32770; distance++) {
        event_list_clear(&original);
        event_list_append(&original)->name_id = 7;
        event_list_append(&original)->name_id = 7 + distance;
        chunk_encode_names(EVENT_SPAN, &original, &chunk);
        struct byte_reader listed = byte_reader_of(buffer_text(&chunk));
        cr_assert_eq(varint_read(&listed), 7);
        cr_assert_eq(varint_read(&listed), (uint64_t)distance);
        cr_assert_eq(listed.at, listed.end);
    }
}

Test(chunk_codec, a_damaged_name_id_hides_no_other_name)
{
    static const int64_t ids[] = {5, -3, INT64_MAX, INT64_MIN};
    for (size_t index = 0; index < COUNT_OF(ids); index++)
        event_list_append(&original)->name_id = ids[index];
    chunk_encode_names(EVENT_SPAN, &original, &chunk);
    for (size_t index = 0; index < COUNT_OF(ids); index++)
        cr_assert(chunk_has_name(buffer_text(&chunk), ids[index]), "id %zu", index);
}

Test(chunk_codec, an_extents_class_is_the_least_power_of_four_above_the_extent)
{
    cr_assert_eq(chunk_extent_class(0), 0);
    for (int power = 1; power < 32; power++) {
        cr_assert_eq(chunk_extent_class(((int64_t)1 << 2 * power) - 1), power);
        cr_assert_eq(chunk_extent_class((int64_t)1 << 2 * power), power + 1);
    }
}
