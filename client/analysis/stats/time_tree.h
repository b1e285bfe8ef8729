/* Times summed along paths of numbers, such as a function, a line of it and the call on that line.
 */
#pragma once

#include "common/hash_map.h"

struct time_node {
    int64_t label;
    int64_t time;
    uint32_t parent;   /* it comes before its children */
    uint32_t heaviest; /* of its children; 0 if it has none */
};

/* Zeroed memory is empty. Node 0 is the root, which has no time of its own. */
struct time_tree {
    struct time_node *nodes;
    size_t count;
    size_t capacity;
    struct hash_map children;
    bool lacks_memory;
};

/* Adds time to the parent's child that has this label, and gives that child; 0 if memory ran out.
 */
uint32_t time_tree_add(struct time_tree *tree, uint32_t parent, int64_t label, int64_t time);

void time_tree_free(struct time_tree *tree);
