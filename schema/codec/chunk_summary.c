/* What a chunk's row says about it: its names, and the class of its extent. */
#include "schema/codec/chunk_codec.h"
#include "schema/codec/stack_event.h"

/* Unsigned, as chunk_has_name reads them: a chunk that was decoded may hold any id. */
static int compare_ids(const void *first, const void *second)
{
    return COMPARE(*(const uint64_t *)first, *(const uint64_t *)second);
}

/* Ids are given in order, so a chunk's are nearly always this close to each other. */
enum {
    CLOSE_IDS = 1 << 15
};

/* False if they are not all close to the first. */
static bool encode_close_names(const void *ids, size_t count, size_t stride,
                               struct buffer *name_ids)
{
    uint64_t first = count > 0 ? *(const uint64_t *)ids : 0;
    uint64_t lowest = CLAMP(first, CLOSE_IDS / 2, UINT64_MAX - CLOSE_IDS) - CLOSE_IDS / 2;
    uint64_t present[CLOSE_IDS / 64] = {0};
    for (size_t index = 0; index < count; index++) {
        uint64_t place = *(const uint64_t *)((const char *)ids + index * stride) - lowest;
        if (UNLIKELY(place >= CLOSE_IDS))
            return false;
        /* Testing first keeps each event from waiting for the store of the one before. */
        if (!(present[place / 64] >> place % 64 & 1))
            present[place / 64] |= (uint64_t)1 << place % 64;
    }
    buffer_clear(name_ids);
    uint64_t previous = 0;
    for (size_t word = 0; word < COUNT_OF(present); word++) {
        for (uint64_t bits = present[word]; bits != 0; bits &= bits - 1) {
            uint64_t id = lowest + word * 64 + (uint64_t)__builtin_ctzll(bits);
            if (id != previous)
                varint_append(name_ids, id - previous);
            previous = id;
        }
    }
    return true;
}

void chunk_encode_name_ids(uint64_t *ids, size_t count, struct buffer *name_ids)
{
    if (encode_close_names(ids, count, sizeof *ids, name_ids))
        return;
    ARRAY_SORT(ids, count, compare_ids);
    buffer_clear(name_ids);
    uint64_t previous = 0;
    for (size_t index = 0; index < count; previous = ids[index++]) {
        if (ids[index] != previous)
            varint_append(name_ids, ids[index] - previous);
    }
}

struct scattered_names {
    uint64_t *ids;
    size_t count;
    size_t capacity;
    bool failed;
    uint64_t recently_seen[1024];
};

static void add_name(void *context, int64_t name_id)
{
    struct scattered_names *names = context;
    uint64_t id = (uint64_t)name_id;
    uint64_t *seen = &names->recently_seen[id % COUNT_OF(names->recently_seen)];
    if (*seen != id)
        names->failed |= !ARRAY_PUSH(names->ids, names->capacity, names->count, id);
    *seen = id;
}

static bool encode_scattered_names(const struct event_list *list, bool has_stacks,
                                   struct buffer *name_ids)
{
    struct scattered_names names = {0};
    for (size_t index = 0; index < list->count; index++)
        add_name(&names, list->events[index].name_id);
    bool has_frames = !has_stacks || event_list_visit_frames(list, add_name, &names);
    chunk_encode_name_ids(names.ids, names.count, name_ids);
    free(names.ids);
    return has_frames && !names.failed;
}

int chunk_encode_names(enum event_kind kind, const struct event_list *list, struct buffer *name_ids)
{
    bool has_stacks = kind_traits(kind)->has_stack;
    bool is_encoded =
        (!has_stacks && list->count > 0 &&
         encode_close_names(&list->events->name_id, list->count, sizeof *list->events, name_ids)) ||
        encode_scattered_names(list, has_stacks, name_ids);
    return is_encoded && !name_ids->failed ? 0 : -ENOMEM;
}

bool chunk_has_name(struct text name_ids, int64_t name_id)
{
    struct byte_reader input = byte_reader_of(name_ids);
    uint64_t id = 0;
    while (input.at < input.end && id < (uint64_t)name_id)
        id += varint_read(&input);
    return id == (uint64_t)name_id;
}

int chunk_extent_class(int64_t extent)
{
    return extent > 0 ? (65 - __builtin_clzll((uint64_t)extent)) / 2 : 0;
}
