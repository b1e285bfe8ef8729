/* A hash map from a pair of integers to a value of fixed size. */
#pragma once

#include "common/base.h"

struct map_key {
    uint64_t first;
    uint64_t second;
};

struct hash_map {
    size_t value_size;
    size_t count;
    size_t capacity;
    char *entries;
    bool *occupied;
};

#define HASH_MAP_OF(type) ((struct hash_map){.value_size = (sizeof(type) + 7) & ~(size_t)7})
#define MAP_KEY(first, second) ((struct map_key){(uint64_t)(first), (uint64_t)(second)})

/* Pointers to values hold until the next put or remove. */
void *hash_map_get(const struct hash_map *map, struct map_key key);

/* The key's value, zeroed if it is new. NULL if memory ran out. */
void *hash_map_put(struct hash_map *map, struct map_key key);

/* Keys that come in the order of another map's walk pile up in one that grows meanwhile. */
bool hash_map_reserve(struct hash_map *map, size_t count);

void hash_map_remove(struct hash_map *map, struct map_key key);

/* Start `position` at 0; NULL ends the walk. `key` may be NULL. */
void *hash_map_next(const struct hash_map *map, size_t *position, struct map_key *key);

/* Empties the map and gives its memory back. It stays usable. */
void hash_map_free(struct hash_map *map);

/* A map that forgets its older half once the newer half holds `limit` entries. */
struct recent_map {
    struct hash_map newer;
    struct hash_map older;
    size_t limit;
};

#define RECENT_MAP_OF(type, most)                                                                  \
    ((struct recent_map){.newer = HASH_MAP_OF(type), .older = HASH_MAP_OF(type), .limit = (most)})

void *recent_map_get(const struct recent_map *map, struct map_key key);
void *recent_map_put(struct recent_map *map, struct map_key key);
void recent_map_remove(struct recent_map *map, struct map_key key);
void recent_map_free(struct recent_map *map);

/* Visits each `entry.key` and `entry.value`, which points to a `type`. */
#define MAP_FOR_EACH(type, entry, map)                                                             \
    for (struct {                                                                                  \
             size_t position;                                                                      \
             struct map_key key;                                                                   \
             __typeof__(type) *value;                                                              \
         }(entry) = {0};                                                                           \
         ((entry).value = hash_map_next(map, &(entry).position, &(entry).key));)
