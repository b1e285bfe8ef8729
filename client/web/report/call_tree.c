#include "client/web/report/call_tree.h"

#include <ctype.h>

enum {
    MOST_NODES = 180000,
    MOST_THREAD_KINDS = 40,
    MOST_SHOWN = 3000,
    MOST_LEVELS_SHOWN = 100,
};

#define DROPPED UINT32_MAX

void call_tree_init(struct call_tree *tree, struct report *report)
{
    tree->report = report;
    tree->children = HASH_MAP_OF(uint32_t);
    tree->operations = NO_TOTALS;
    struct call_node root = {.name_id = -1};
    sql_check_memory(&report->reader->sql,
                     ARRAY_PUSH(tree->nodes, tree->capacity, tree->count, root));
}

void call_tree_free(struct call_tree *tree)
{
    free(tree->nodes);
    hash_map_free(&tree->children);
    string_table_free(&tree->threads);
    totals_free(&tree->operations);
}

/* ---- Pruning ---- */

/* The least total that no more than `most` nodes reach. */
static int64_t least_total_to_keep(const struct call_tree *tree, size_t most)
{
    if (tree->count <= most)
        return 0;
    AUTO_FREE int64_t *totals = calloc(tree->count, sizeof *totals);
    if (!sql_check_memory(&tree->report->reader->sql, totals))
        return 0;
    for (size_t index = 0; index < tree->count; index++)
        totals[index] = tree->nodes[index].sums.total;
    ARRAY_SORT(totals, tree->count, compare_int64);
    return saturating_add(totals[tree->count - most - 1], 1);
}

/* Gives each node its new index, or drops it. The root, the threads and the frames stay. */
static void choose_survivors(const struct call_tree *tree, size_t most, uint32_t *places)
{
    int64_t least = least_total_to_keep(tree, most);
    for (size_t height = 0; height <= tree->height; height++)
        places[tree->frames[height].node] = true;
    uint32_t count = 0;
    for (size_t index = 0; index < tree->count; index++) {
        const struct call_node *node = &tree->nodes[index];
        bool stays = places[index] || node->parent == 0 ||
                     (node->sums.total >= least && places[node->parent] != DROPPED);
        places[index] = stays ? count++ : DROPPED;
    }
}

static void link_child(struct call_tree *tree, uint32_t index)
{
    const struct call_node *node = &tree->nodes[index];
    uint32_t *child = hash_map_put(&tree->children, MAP_KEY(node->parent, node->name_id));
    if (sql_check_memory(&tree->report->reader->sql, child))
        *child = index;
}

static void prune(struct call_tree *tree, size_t most)
{
    struct sql *sql = &tree->report->reader->sql;
    AUTO_FREE uint32_t *places = calloc(tree->count, sizeof *places);
    if (!sql_check_memory(sql, places))
        return;
    choose_survivors(tree, most, places);
    hash_map_free(&tree->children);
    size_t old_count = tree->count;
    tree->count = 1;
    for (size_t index = 1; index < old_count; index++) {
        struct call_node node = tree->nodes[index];
        if (places[index] == DROPPED) {
            totals_add(&tree->operations, sql, node.name_id, node.sums);
            continue;
        }
        node.parent = places[node.parent];
        node.follower = 0;
        tree->nodes[tree->count++] = node;
        link_child(tree, places[index]);
    }
    for (size_t height = 0; height <= tree->height; height++)
        tree->frames[height].node = places[tree->frames[height].node];
    tree->last = tree->nodes[0].follower = 0;
    tree->is_pruned |= tree->count < old_count;
}

/* ---- Growing ---- */

uint32_t call_tree_find_child(struct call_tree *tree, int64_t name_id)
{
    const uint32_t *known =
        hash_map_get(&tree->children, MAP_KEY(tree->frames[tree->height].node, name_id));
    if (LIKELY(known))
        return *known;
    if (tree->count >= MOST_NODES)
        prune(tree, MOST_NODES / 4);
    uint32_t index = (uint32_t)tree->count;
    struct call_node node = {name_id, tree->frames[tree->height].node};
    if (!ARRAY_PUSH(tree->nodes, tree->capacity, tree->count, node))
        return sql_check_memory(&tree->report->reader->sql, false);
    link_child(tree, index);
    return index;
}

/* Threads whose names differ only in their numbers are of one kind. */
static void append_thread_kind(struct buffer *kind, struct sql *sql, int64_t thread_id)
{
    SQL_ROWS row = SQL_QUERY(sql,
                             "SELECT coalesce(iif(tid IN (pid, own_pid), process.name, NULL),"
                             " nullif(threads.name, ''), process.name, 'thread')"
                             " FROM (SELECT process_id, tid, name FROM main.threads"
                             " WHERE thread_id = ?) AS threads"
                             " JOIN main.processes AS process USING (process_id)",
                             sql_int(thread_id));
    struct text name = sql_next(sql, row) ? sql_column_text(row, 0) : text_of("thread");
    bool is_in_number = false;
    for (size_t at = 0; at < MIN(name.size, MOST_NAME_SIZE); at++) {
        bool was_in_number = is_in_number;
        is_in_number = isdigit((unsigned char)name.data[at]) &&
                       (was_in_number || at == 0 || strchr(" -_#/(", name.data[at - 1]));
        if (!is_in_number || !was_in_number)
            buffer_append(kind, is_in_number ? "N" : name.data + at, 1);
    }
}

static void leave_thread(struct call_tree *tree)
{
    while (tree->height > 0)
        call_tree_leave(tree);
    struct sums *thread = &tree->nodes[tree->frames[0].node].sums;
    thread->total =
        saturating_add(thread->total, -MAX(tree->frames[0].left_by_children, -INT64_MAX));
    thread->count++;
    tree->frames[0] = (struct call_frame){0};
}

void call_tree_begin_thread(struct call_tree *tree, int64_t thread_id)
{
    struct sql *sql = &tree->report->reader->sql;
    leave_thread(tree);
    AUTO_BUFFER kind = {0};
    append_thread_kind(&kind, sql, thread_id);
    bool has_room = tree->threads.count < MOST_THREAD_KINDS ||
                    string_table_find(&tree->threads, buffer_text(&kind)) >= 0;
    int64_t index = string_table_intern(&tree->threads,
                                        has_room ? buffer_text(&kind) : text_of("other threads"));
    if (sql_check_memory(sql, index >= 0 && !kind.failed))
        tree->frames[0].node = call_tree_find_child(tree, index);
}

/* ---- Writing ---- */

static size_t level_of(const struct call_tree *tree, size_t index)
{
    size_t level = 0;
    for (; index > 0 && level <= MOST_LEVELS_SHOWN; index = tree->nodes[index].parent)
        level++;
    return level;
}

static void write_node(struct call_tree *tree, size_t index)
{
    struct buffer *data = &tree->report->data;
    const struct call_node *node = &tree->nodes[index];
    data_open(data, NULL, '[');
    data_integer(data, NULL, (int64_t)index);
    data_integer(data, NULL, node->parent);
    data_text(data, NULL,
              node->parent == 0 ? string_table_get(&tree->threads, (uint32_t)node->name_id)
                                : reader_name(tree->report->reader, node->name_id)->text,
              MOST_NAME_SIZE);
    data_integer(data, NULL, node->sums.count);
    data_integer(data, NULL, node->sums.total);
    data_integer(data, NULL, node->sums.self);
    data_close(data, ']');
}

void call_tree_write(struct call_tree *tree)
{
    struct report *report = tree->report;
    leave_thread(tree);
    prune(tree, MOST_SHOWN);
    data_open(&report->data, "flame", '[');
    for (size_t index = 1; index < tree->count; index++) {
        const struct call_node *node = &tree->nodes[index];
        if (node->parent != 0)
            totals_add(&tree->operations, &report->reader->sql, node->name_id, node->sums);
        if (level_of(tree, index) <= MOST_LEVELS_SHOWN)
            write_node(tree, index);
        else
            tree->is_pruned = true;
    }
    data_close(&report->data, ']');
    data_integer(&report->data, "flamePruned", tree->is_pruned);
    totals_write(&tree->operations, report, "operations");
}
