/* Which of A's functions is which of B's, though the code may have moved or been edited. */
#include "client/analysis/diff/stages.h"

#include "client/analysis/stats/stack_owner.h"

#include <limits.h>

static struct text bare_name_of(const struct diff *diff, const struct function_timing *function)
{
    return function_bare_name(diff_key_parts(diff, function->timing.key).name);
}

static int compare_by_bare_name(const void *first, const void *second, void *diff)
{
    const struct function_timing *a = first;
    const struct function_timing *b = second;
    int order = text_compare(bare_name_of(diff, a), bare_name_of(diff, b));
    return order != 0 ? order : COMPARE(b->timing.time, a->timing.time);
}

/* How many names, from the file's own upwards, two paths share. */
static int shared_names(struct text a, struct text b)
{
    int shared = 0;
    while (a.size > 0 && b.size > 0 && a.data[a.size - 1] == b.data[b.size - 1]) {
        shared += a.data[--a.size] == '/';
        b.size--;
    }
    return shared + ((a.size == 0 || a.data[a.size - 1] == '/') &&
                     (b.size == 0 || b.data[b.size - 1] == '/'));
}

static bool has_file_named_as(const struct diff *diff, const struct rank *rank, struct text file)
{
    for (size_t index = 0; index < rank->function_count; index++) {
        if (shared_names(diff_key_parts(diff, rank->functions[index].timing.key).category, file))
            return true;
    }
    return false;
}

/* Of two functions with one bare name; 0 if they are not the same. Python 3.10 gives no class. */
static int likeness_of_functions(const struct diff *diff, const struct rank_pair *pair,
                                 const struct function_timing *first,
                                 const struct function_timing *second)
{
    if (first->timing.key == second->timing.key)
        return INT_MAX;
    struct key a = diff_key_parts(diff, first->timing.key);
    struct key b = diff_key_parts(diff, second->timing.key);
    bool has_same_name = text_equal(a.name, b.name);
    if (!has_same_name && MIN(a.name.size, b.name.size) > function_bare_name(a.name).size)
        return 0;
    int shared = shared_names(a.category, b.category);
    if (shared > 0)
        return 2 * shared + has_same_name;
    bool is_renamed = has_same_name && file_is_users(a.category) && file_is_users(b.category) &&
                      !has_file_named_as(diff, pair->b, a.category) &&
                      !has_file_named_as(diff, pair->a, b.category);
    return is_renamed;
}

/* A rank's functions that have one bare name, and no partner yet. */
struct namesakes {
    struct function_timing *first;
    struct function_timing *end;
};

static struct namesakes take_namesakes(const struct diff *diff, const struct rank *rank,
                                       size_t *next, struct text name)
{
    size_t first = *next;
    for (int order; *next < rank->function_count &&
                    (order = text_compare(bare_name_of(diff, &rank->functions[*next]), name)) <= 0;
         ++*next)
        first += order < 0;
    return (struct namesakes){rank->functions + first, rank->functions + *next};
}

static struct function_timing *move_out(struct namesakes *namesakes, struct function_timing *chosen)
{
    struct function_timing moved = *chosen;
    *chosen = *namesakes->first;
    *namesakes->first = moved;
    return namesakes->first++;
}

/* False if no two are the same. */
static bool pair_most_alike(const struct diff *diff, const struct rank_pair *pair,
                            struct namesakes *a, struct namesakes *b)
{
    struct function_timing *best[2] = {0};
    int most = 0;
    for (struct function_timing *in_a = a->first; in_a < a->end; in_a++) {
        for (struct function_timing *in_b = b->first; in_b < b->end; in_b++) {
            int likeness = likeness_of_functions(diff, pair, in_a, in_b);
            if (likeness > most) {
                most = likeness;
                best[0] = in_a;
                best[1] = in_b;
            }
        }
    }
    if (most == 0)
        return false;
    struct function_timing *before = move_out(a, best[0]);
    struct function_timing *after = move_out(b, best[1]);
    before->partner = after;
    if (after->timing.time > before->timing.time)
        after->timing.line = line_that_grew_most(before->lines, after->lines);
    return true;
}

static void prepare(struct diff *diff, struct rank *rank)
{
    qsort_r(rank->functions, rank->function_count, sizeof *rank->functions, compare_by_bare_name,
            diff);
    for (size_t index = 0; index < rank->function_count; index++)
        rank->functions[index].timing.line = hottest_line(rank->functions[index].lines);
}

static int compare_timings(const void *first, const void *second)
{
    return COMPARE(((const struct timing *)first)->key, ((const struct timing *)second)->key);
}

/* A's function goes by its partner's key, as B is the code that the user now has. */
static void join_timings(struct diff *diff, struct rank *rank)
{
    size_t count = rank->timing_count + rank->function_count;
    struct timing *timings = reallocarray(rank->timings, count + 1, sizeof *timings);
    if (!diff_check_memory(diff, timings))
        return;
    rank->timings = timings;
    for (size_t index = 0; index < rank->function_count; index++) {
        const struct function_timing *function = &rank->functions[index];
        struct timing *timing = &timings[rank->timing_count++];
        *timing = function->timing;
        timing->key = (function->partner ? function->partner : function)->timing.key;
    }
    ARRAY_SORT(timings, count, compare_timings);
}

void diff_pair_functions(struct diff *diff)
{
    for (struct rank_pair *pair = diff->pairs; pair < diff->pairs + diff->pair_count; pair++) {
        struct rank *a = &diff->sides[0].ranks[pair->a - diff->sides[0].ranks];
        struct rank *b = &diff->sides[1].ranks[pair->b - diff->sides[1].ranks];
        if (a->function_count == 0 || b->function_count == 0)
            continue;
        prepare(diff, a);
        prepare(diff, b);
        for (size_t next_a = 0, next_b = 0; next_a < a->function_count;) {
            struct text name = bare_name_of(diff, &a->functions[next_a]);
            struct namesakes in_a = take_namesakes(diff, a, &next_a, name);
            struct namesakes in_b = take_namesakes(diff, b, &next_b, name);
            while (pair_most_alike(diff, pair, &in_a, &in_b))
                continue;
        }
        join_timings(diff, a);
        join_timings(diff, b);
    }
}
