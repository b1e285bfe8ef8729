/* Spans summed by their path from a kind of thread, in bounded memory. It gives the flame graph and
 * the operations. */
#pragma once

#include "client/web/report/totals.h"

/* A parent comes before its children. Node 0 is the root, and its children are kinds of thread. */
struct call_node {
    int64_t name_id; /* for a kind of thread, its index in `threads` */
    uint32_t parent;
    uint32_t follower; /* the node of the span that came after its last, as programs repeat */
    struct sums sums;
    uint32_t part; /* for the caller to keep; 0 at first */
};

/* A span that the walk is inside. */
struct call_frame {
    uint32_t node;
    int64_t depth;
    int64_t end;
    int64_t left_by_children;
    int64_t most_self;
};

enum {
    MOST_FRAMES = 1026
};

struct call_tree {
    struct report *report;
    struct call_node *nodes;
    size_t count;
    size_t capacity;
    struct hash_map children;
    struct string_table threads;
    struct totals operations; /* of the nodes that were pruned */
    bool is_pruned;
    uint32_t last;
    size_t height;
    struct call_frame frames[MOST_FRAMES]; /* the first is the thread's */
};

/* For a zeroed tree. Failures are left in the reader. */
void call_tree_init(struct call_tree *tree, struct report *report);
void call_tree_free(struct call_tree *tree);

void call_tree_begin_thread(struct call_tree *tree, int64_t thread_id);

/* It may renumber the nodes. 0 if memory ran out. */
uint32_t call_tree_find_child(struct call_tree *tree, int64_t name_id);

void call_tree_write(struct call_tree *tree);

static inline void call_tree_leave(struct call_tree *tree)
{
    const struct call_frame *frame = &tree->frames[tree->height--];
    struct sums *sums = &tree->nodes[frame->node].sums;
    sums->self = saturating_add(sums->self, CLAMP(frame->left_by_children, 0, frame->most_self));
}

/* Takes a thread's spans in the order of a walk. `dur` is the part of the span that counts. */
static inline struct call_node *call_tree_add(struct call_tree *tree, const struct event *span,
                                              int64_t dur)
{
    while (tree->height > 0 &&
           (tree->frames[tree->height].depth >= span->depth ||
            tree->frames[tree->height].end < span->ts || tree->height == MOST_FRAMES - 1))
        call_tree_leave(tree);
    struct call_frame *parent = &tree->frames[tree->height];
    uint32_t index = tree->nodes[tree->last].follower;
    if (tree->nodes[index].name_id != span->name_id || tree->nodes[index].parent != parent->node) {
        index = call_tree_find_child(tree, span->name_id);
        tree->nodes[tree->last].follower = index;
    }
    tree->last = index;
    parent->left_by_children = saturating_add(parent->left_by_children, -dur);
    tree->frames[++tree->height] = (struct call_frame){index, span->depth, span->ts + span->dur,
                                                       dur, MAX(span->dur - span->child_dur, 0)};
    struct call_node *node = &tree->nodes[index];
    node->sums.count++;
    node->sums.total = saturating_add(node->sums.total, dur);
    node->sums.max = MAX(node->sums.max, dur);
    return node;
}
