/* Ledgers summed by part, and the user's code by function. */
#include "client/analysis/account/books.h"

struct line_sum {
    size_t place; /* from 1 */
    int64_t longest;
};

static struct map_key key_of(const struct account *account, uint32_t number)
{
    const struct code_site *site = &account->sites[number];
    if (site->part != PART_USER_CODE)
        return MAP_KEY(site->part, 0);
    return site->depth > 0 ? MAP_KEY(PART_USER_CODE, site->frame.function_id)
                           : MAP_KEY(PART_END, number);
}

static bool add_entry(struct job_account *job, struct hash_map *sums, const struct account *account,
                      const struct ledger_entry *entry)
{
    const struct code_site *site = &account->sites[entry->site];
    struct line_sum *sum = ARRAY_RESERVE(job->lines, job->capacity, job->count + 1)
                               ? hash_map_put(sums, key_of(account, entry->site))
                               : NULL;
    if (!sum)
        return false;
    if (sum->place == 0) {
        job->lines[job->count] = (struct account_line){site->part};
        sum->place = ++job->count;
    }
    struct account_line *line = &job->lines[sum->place - 1];
    line->time += entry->time;
    line->steady += entry->steady;
    if (entry->time > sum->longest) {
        sum->longest = entry->time;
        line->frame = site->frame;
    }
    return true;
}

static int compare_lines(const void *first, const void *second)
{
    const struct account_line *a = first;
    const struct account_line *b = second;
    if (a->time != b->time)
        return COMPARE(b->time, a->time);
    return a->part != b->part ? COMPARE(a->part, b->part)
                              : text_compare(a->frame.function, b->frame.function);
}

void job_account_sum(struct job_account *job, const struct account *account,
                     const struct ledger *first, size_t count)
{
    job_account_free(job);
    *job = (struct job_account){first, count};
    CLEANUP(hash_map_free) struct hash_map sums = HASH_MAP_OF(struct line_sum);
    for (const struct ledger *ledger = first; ledger < first + count; ledger++) {
        job->steady_count += (double)ledger->steady_count / (double)count;
        for (size_t index = 0; index < ledger->entry_count; index++)
            sql_check_memory(&account->books->reader->sql,
                             add_entry(job, &sums, account, &ledger->entries[index]));
    }
    for (size_t index = 0; index < job->count; index++) {
        job->time += job->lines[index].time /= (int64_t)MAX(count, 1);
        job->steady_time += job->lines[index].steady /= (int64_t)MAX(count, 1);
    }
    ARRAY_SORT(job->lines, job->count, compare_lines);
}

size_t account_ranks_from(const struct account *account, const struct ledger *first)
{
    const struct ledger *end = first;
    while (end < account->ledgers + account->count && end->launch == first->launch)
        end++;
    return (size_t)(end - first);
}

void job_account_free(struct job_account *job)
{
    free(job->lines);
    *job = (struct job_account){0};
}
