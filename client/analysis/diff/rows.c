/* The keys and rows of a comparison. */
#include "client/analysis/diff/stages.h"

#include <inttypes.h>
#include <math.h>

/* Two estimates of one change agree if they differ by no more than this. */
#define CLOSE_SHARE 0.1

enum {
    MOST_KEYS = 100 * 1000
};

/* A key is stored as its section, the size of its category, the category and the name. */
static void encode_key(struct buffer *bytes, struct key key)
{
    buffer_clear(bytes);
    buffer_append_byte(bytes, (char)key.section);
    buffer_append(bytes, &key.category.size, sizeof key.category.size);
    buffer_append(bytes, key.category.data, key.category.size);
    buffer_append(bytes, key.name.data, key.name.size);
}

int diff_key(struct diff *diff, struct key key)
{
    AUTO_BUFFER bytes = {0};
    encode_key(&bytes, key);
    bool is_of_event = key.section == SECTION_OPERATION || key.section == SECTION_GPU_WORK;
    if (is_of_event && diff->keys.count >= MOST_KEYS &&
        string_table_find(&diff->keys, buffer_text(&bytes)) < 0)
        encode_key(&bytes, (struct key){key.section, text_of(""), text_of("(too many names)")});
    int index = bytes.failed ? -1 : string_table_intern(&diff->keys, buffer_text(&bytes));
    diff_check_memory(diff, index >= 0);
    return index;
}

struct key diff_key_parts(const struct diff *diff, int key)
{
    struct text bytes = string_table_get(&diff->keys, (size_t)key);
    struct text category = {bytes.data + 1 + sizeof category.size};
    memcpy(&category.size, bytes.data + 1, sizeof category.size);
    const char *name = category.data + category.size;
    return (struct key){(enum diff_section)bytes.data[0],
                        category,
                        {name, (size_t)(bytes.data + bytes.size - name)}};
}

static void append_ranks(struct buffer *text, const int64_t *ranks, size_t count)
{
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && ranks[last + 1] - 1 == ranks[last] && ranks[last + 1] != NO_RANK)
            last++;
        buffer_append_string(text, first > 0 ? "," : "");
        if (ranks[first] == NO_RANK)
            buffer_append_string(text, "none");
        else
            buffer_printf(text, "%" PRId64, ranks[first]);
        if (last > first)
            buffer_printf(text, "..%" PRId64, ranks[last]);
    }
}

/* A launcher has no rank, and is not missed among "all". */
static bool are_all_ranks(const struct diff *diff, const int64_t *ranks, size_t count)
{
    if (count == 0 || diff->pair_count == 0)
        return false;
    size_t ranked = diff->pair_count - (diff->pairs[diff->pair_count - 1].a->number == NO_RANK);
    return count - (ranks[count - 1] == NO_RANK) == ranked;
}

struct diff_row *diff_add_row(struct diff *diff, int key, int64_t *ranks, size_t count)
{
    if (key < 0 || !diff_check_memory(
                       diff, ARRAY_RESERVE(diff->rows, diff->row_capacity, diff->row_count + 1)))
        return NULL;
    ARRAY_SORT(ranks, count, compare_int64);
    enum diff_section section = diff_key_parts(diff, key).section;
    struct diff_row *row = &diff->rows[diff->row_count++];
    *row = (struct diff_row){
        .section = section,
        .key = key,
        .is_difference = true,
        .rank_count = count,
        .is_of_all_ranks = section != SECTION_RANK && are_all_ranks(diff, ranks, count),
    };
    append_ranks(&row->ranks, ranks, count);
    diff_check_memory(diff, !row->ranks.failed);
    return row;
}

static int compare_rows(const void *first, const void *second)
{
    const struct diff_row *a = first;
    const struct diff_row *b = second;
    if (a->section != b->section)
        return COMPARE(a->section, b->section);
    if (a->section == SECTION_PART && a->step_row != b->step_row)
        return COMPARE(a->step_row, b->step_row);
    if (a->weight != b->weight)
        return COMPARE(b->weight, a->weight);
    int order = text_compare(a->name, b->name);
    order = order != 0 ? order : COMPARE(a->part, b->part);
    return order != 0 ? order : COMPARE(b->rank_count, a->rank_count);
}

static bool repeats(const struct diff_row *row, const struct diff_row *part)
{
    bool is_same = row->section == SECTION_FUNCTION
                       ? row->key == part->key
                       : row->section == SECTION_OPERATION && part->category.size == 0 &&
                             text_equal(row->name, part->name) && row->counts[0] == row->counts[1];
    double change = row->times[1] - row->times[0];
    return is_same && text_equal(buffer_text(&row->ranks), buffer_text(&part->ranks)) &&
           fabs(part->times[1] - part->times[0] - change) <= fabs(change) * CLOSE_SHARE;
}

static void mark_repeats(struct diff *diff)
{
    struct diff_row *end = diff->rows + diff->row_count;
    for (struct diff_row *part = diff->rows; part < end && part->section <= SECTION_PART; part++) {
        for (struct diff_row *row = part; row < end && part->section == SECTION_PART; row++)
            row->is_repeat |= part->is_difference && repeats(row, part);
    }
}

void diff_complete_rows(struct diff *diff)
{
    for (size_t index = 0; index < diff->row_count; index++) {
        struct key key = diff_key_parts(diff, diff->rows[index].key);
        diff->rows[index].category = key.category;
        diff->rows[index].name = key.name;
    }
    ARRAY_SORT(diff->rows, diff->row_count, compare_rows);
    mark_repeats(diff);
}
