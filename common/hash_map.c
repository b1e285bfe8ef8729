/* Linear probing, at most three quarters full, with removal by shifting back. */
#include "common/hash_map.h"

#include <string.h>

static size_t entry_size(const struct hash_map *map)
{
    return sizeof(struct map_key) + map->value_size;
}

static struct map_key *key_at(const struct hash_map *map, size_t index)
{
    return (struct map_key *)(void *)(map->entries + index * entry_size(map));
}

static size_t home_of(const struct hash_map *map, struct map_key key)
{
    uint64_t hash = key.first * 0x9e3779b97f4a7c15U + key.second;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93U;
    return (hash ^ hash >> 32) & (map->capacity - 1);
}

/* Where the key is, or where it would go. */
static size_t find(const struct hash_map *map, struct map_key key)
{
    size_t index = home_of(map, key);
    while (map->occupied[index]) {
        const struct map_key *found = key_at(map, index);
        if (found->first == key.first && found->second == key.second)
            break;
        index = (index + 1) & (map->capacity - 1);
    }
    return index;
}

static bool grow(struct hash_map *map, size_t capacity)
{
    struct hash_map grown = *map;
    grown.capacity = capacity;
    grown.entries = calloc(grown.capacity, entry_size(map) + sizeof(bool));
    if (!grown.entries)
        return false;
    grown.occupied = (bool *)(grown.entries + grown.capacity * entry_size(map));
    for (size_t old = 0; old < map->capacity; old++) {
        if (!map->occupied[old])
            continue;
        size_t index = find(&grown, *key_at(map, old));
        memcpy(key_at(&grown, index), key_at(map, old), entry_size(map));
        grown.occupied[index] = true;
    }
    free(map->entries);
    *map = grown;
    return true;
}

bool hash_map_reserve(struct hash_map *map, size_t count)
{
    size_t capacity = 8;
    while (capacity / 4 * 3 < count)
        capacity *= 2;
    return capacity <= map->capacity || grow(map, capacity);
}

void *hash_map_get(const struct hash_map *map, struct map_key key)
{
    if (map->count == 0)
        return NULL;
    size_t index = find(map, key);
    return map->occupied[index] ? key_at(map, index) + 1 : NULL;
}

void *hash_map_put(struct hash_map *map, struct map_key key)
{
    void *value = hash_map_get(map, key);
    if (value)
        return value;
    if (map->count * 4 >= map->capacity * 3 && !grow(map, MAX(map->capacity * 2, 8)))
        return NULL;
    size_t index = find(map, key);
    map->occupied[index] = true;
    map->count++;
    *key_at(map, index) = key;
    return memset(key_at(map, index) + 1, 0, map->value_size);
}

void hash_map_remove(struct hash_map *map, struct map_key key)
{
    if (map->count == 0)
        return;
    size_t mask = map->capacity - 1;
    size_t hole = find(map, key);
    if (!map->occupied[hole])
        return;
    for (size_t next = (hole + 1) & mask; map->occupied[next]; next = (next + 1) & mask) {
        size_t displacement = (next - home_of(map, *key_at(map, next))) & mask;
        if (displacement >= ((next - hole) & mask)) {
            memcpy(key_at(map, hole), key_at(map, next), entry_size(map));
            hole = next;
        }
    }
    map->occupied[hole] = false;
    map->count--;
}

void *hash_map_next(const struct hash_map *map, size_t *position, struct map_key *key)
{
    while (*position < map->capacity) {
        size_t index = (*position)++;
        if (!map->occupied[index])
            continue;
        if (key)
            *key = *key_at(map, index);
        return key_at(map, index) + 1;
    }
    return NULL;
}

void hash_map_free(struct hash_map *map)
{
    free(map->entries);
    *map = (struct hash_map){.value_size = map->value_size};
}

void *recent_map_get(const struct recent_map *map, struct map_key key)
{
    void *value = hash_map_get(&map->newer, key);
    return value ? value : hash_map_get(&map->older, key);
}

void *recent_map_put(struct recent_map *map, struct map_key key)
{
    if (map->newer.count >= map->limit) {
        hash_map_free(&map->older);
        struct hash_map empty = map->older;
        map->older = map->newer;
        map->newer = empty;
    }
    hash_map_remove(&map->older, key);
    return hash_map_put(&map->newer, key);
}

void recent_map_remove(struct recent_map *map, struct map_key key)
{
    hash_map_remove(&map->newer, key);
    hash_map_remove(&map->older, key);
}

void recent_map_free(struct recent_map *map)
{
    hash_map_free(&map->newer);
    hash_map_free(&map->older);
}
