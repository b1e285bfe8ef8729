#include "common/fair_share.h"

static int compare_consumers(const void *first, const void *second)
{
    const struct consumer *a = first;
    const struct consumer *b = second;
    for (size_t level = 0; level < CONSUMER_LEVELS; level++) {
        if (a->keys[level] != b->keys[level])
            return COMPARE(a->keys[level], b->keys[level]);
    }
    return a->since != b->since ? COMPARE(a->since, b->since) : COMPARE(a->id, b->id);
}

void consumers_sort(struct consumer *all, size_t count)
{
    if (count > 1)
        qsort(all, count, sizeof *all, compare_consumers);
}

struct consumer *consumers_choose_payer(struct consumer *all, size_t count)
{
    size_t first = 0;
    size_t end = count;
    for (size_t level = 0; level < CONSUMER_LEVELS; level++) {
        int64_t most = 0;
        for (size_t next = first, limit = end; next < limit;) {
            size_t start = next;
            int64_t amount = 0;
            for (; next < limit && all[next].keys[level] == all[start].keys[level]; next++)
                amount += MAX(all[next].amount, 0);
            if (amount > most) {
                most = amount;
                first = start;
                end = next;
            }
        }
    }
    while (first < end && all[first].amount <= 0)
        first++;
    return first < end ? &all[first] : NULL;
}
