/* What a chunk's row says about it: its names, and its reach. */
#include "schema/chunk_codec.h"

/* Unsigned, as chunk_has_name reads them: a chunk that was decoded may hold any id. */
static int compare_ids(const void *first, const void *second)
{
    return COMPARE(*(const uint64_t *)first, *(const uint64_t *)second);
}

void chunk_encode_name_ids(uint64_t *ids, size_t count, struct buffer *name_ids)
{
    qsort(ids, count, sizeof *ids, compare_ids);
    buffer_clear(name_ids);
    uint64_t previous = 0;
    for (size_t index = 0; index < count; previous = ids[index++]) {
        if (ids[index] != previous)
            varint_append(name_ids, ids[index] - previous);
    }
}

/* Ids are given in order, so a chunk's are nearly always this close to each other. */
enum {
    CLOSE_IDS = 1 << 15
};

static void encode_close_names(const struct event_list *list, uint64_t lowest, uint64_t highest,
                               struct buffer *name_ids)
{
    uint64_t present[CLOSE_IDS / 64];
    size_t word_count = (highest - lowest) / 64 + 1;
    memset(present, 0, word_count * sizeof *present);
    for (size_t index = 0; index < list->count; index++) {
        uint64_t place = (uint64_t)list->events[index].name_id - lowest;
        /* NOLINTNEXTLINE(clang-analyzer-core.*): no id is over the highest */
        present[place / 64] |= (uint64_t)1 << place % 64;
    }
    buffer_clear(name_ids);
    uint64_t previous = 0;
    for (size_t word = 0; word < word_count; word++) {
        for (uint64_t bits = present[word]; bits != 0; bits &= bits - 1) {
            uint64_t id = lowest + word * 64 + (uint64_t)__builtin_ctzll(bits);
            if (id != previous)
                varint_append(name_ids, id - previous);
            previous = id;
        }
    }
}

static int encode_scattered_names(const struct event_list *list, struct buffer *name_ids)
{
    AUTO_FREE uint64_t *ids = malloc((list->count + 1) * sizeof *ids);
    if (!ids)
        return -ENOMEM;
    uint64_t recently_seen[256] = {0};
    size_t count = 0;
    for (size_t index = 0; index < list->count; index++) {
        uint64_t id = (uint64_t)list->events[index].name_id;
        uint64_t *seen = &recently_seen[id % COUNT_OF(recently_seen)];
        if (*seen != id)
            ids[count++] = *seen = id;
    }
    chunk_encode_name_ids(ids, count, name_ids);
    return 0;
}

int chunk_encode_names(const struct event_list *list, struct buffer *name_ids)
{
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    for (size_t index = 0; index < list->count; index++) {
        lowest = MIN(lowest, (uint64_t)list->events[index].name_id);
        highest = MAX(highest, (uint64_t)list->events[index].name_id);
    }
    if (list->count > 0 && highest - lowest < CLOSE_IDS)
        encode_close_names(list, lowest, highest, name_ids);
    else if (encode_scattered_names(list, name_ids) < 0)
        return -ENOMEM;
    return name_ids->failed ? -ENOMEM : 0;
}

bool chunk_has_name(struct text name_ids, int64_t name_id)
{
    struct byte_reader input = byte_reader_of(name_ids);
    uint64_t id = 0;
    while (input.at < input.end && id < (uint64_t)name_id)
        id += varint_read(&input);
    return id == (uint64_t)name_id;
}

int chunk_reach(int64_t extent)
{
    return extent > 0 ? (65 - __builtin_clzll((uint64_t)extent)) / 2 : 0;
}
