#include "client/analysis/stats/time_tree.h"

#include "common/buffer.h"

static uint32_t find_child(struct time_tree *tree, uint32_t parent, int64_t label)
{
    tree->children.value_size = sizeof(uint64_t);
    uint32_t *child = ARRAY_RESERVE(tree->nodes, tree->capacity, tree->count + 2)
                          ? hash_map_put(&tree->children, MAP_KEY(parent, label))
                          : NULL;
    if (!child)
        return 0;
    if (tree->count == 0)
        tree->nodes[tree->count++] = (struct time_node){0};
    if (*child == 0) {
        *child = (uint32_t)tree->count;
        tree->nodes[tree->count++] = (struct time_node){label, .parent = parent};
    }
    return *child;
}

uint32_t time_tree_add(struct time_tree *tree, uint32_t parent, int64_t label, int64_t time)
{
    uint32_t child = tree->lacks_memory ? 0 : find_child(tree, parent, label);
    if (child == 0) {
        tree->lacks_memory = true;
        return 0;
    }
    struct time_node *nodes = tree->nodes;
    nodes[child].time = saturating_add(nodes[child].time, time);
    if (nodes[parent].heaviest == 0 || nodes[child].time > nodes[nodes[parent].heaviest].time)
        nodes[parent].heaviest = child;
    return child;
}

void time_tree_free(struct time_tree *tree)
{
    free(tree->nodes);
    hash_map_free(&tree->children);
    *tree = (struct time_tree){0};
}
