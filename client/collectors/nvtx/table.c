#include "client/collectors/nvtx/table.h"

#include "common/string_table.h"

/* Most entries are also among libprofd's names, and must leave the program half of those. */
enum {
    PLACE_SIZE = sizeof(struct entry),
    PLACE_COUNT = 16 * MIB / PLACE_SIZE,
    RESERVED_PLACES = MIB / PLACE_SIZE,
    BUCKET_COUNT = 1 << 17,
};

static _Alignas(PLACE_SIZE) char memory[PLACE_COUNT * PLACE_SIZE];
static uint32_t buckets[BUCKET_COUNT];
static uint32_t used_places = 1;

struct entry *table_at(uint32_t place)
{
    return (struct entry *)(void *)(memory + (size_t)place * PLACE_SIZE);
}

uint32_t table_place_of(const struct entry *entry)
{
    return (uint32_t)(((const char *)entry - memory) / PLACE_SIZE);
}

struct entry *table_entry_of(const void *handle)
{
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)memory;
    return offset < sizeof memory ? table_at((uint32_t)(offset / PLACE_SIZE)) : NULL;
}

static uint32_t *bucket_of(uint32_t scope, struct text text)
{
    return &buckets[(text_hash(text) + scope) % BUCKET_COUNT];
}

static struct entry *find_from(uint32_t place, uint32_t scope, struct text text)
{
    for (; place != 0; place = table_at(place)->next) {
        struct entry *entry = table_at(place);
        if (entry->scope == scope && text_equal((struct text){entry->text, entry->size}, text))
            return entry;
    }
    return NULL;
}

struct entry *table_find(uint32_t scope, struct text text)
{
    return find_from(LOAD_ACQUIRE(*bucket_of(scope, text)), scope, text);
}

static struct entry *new_entry(uint32_t scope, struct text text)
{
    size_t places = 2 + text.size / PLACE_SIZE;
    size_t limit = PLACE_COUNT - (scope < SCOPE_DOMAIN ? RESERVED_PLACES : 0);
    uint32_t place = LOAD_RELAXED(used_places);
    do {
        if (place + places > limit)
            return NULL;
    } while (!__atomic_compare_exchange_n(&used_places, &place, place + (uint32_t)places, true,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    struct entry *entry = table_at(place);
    entry->scope = scope;
    entry->size = (uint32_t)text.size;
    memcpy(entry->text, text.data, text.size);
    return entry;
}

/* Of two threads that add the same text, one wastes its entry, and both return the other's. */
struct entry *table_intern(uint32_t scope, struct text text)
{
    uint32_t *bucket = bucket_of(scope, text);
    uint32_t first = LOAD_ACQUIRE(*bucket);
    struct entry *added = NULL;
    do {
        struct entry *known = find_from(first, scope, text);
        if (known)
            return known;
        if (!added)
            added = new_entry(scope, text);
        if (!added)
            return NULL;
        added->next = first;
    } while (!__atomic_compare_exchange_n(bucket, &first, table_place_of(added), false,
                                          __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    return added;
}
