/* Processes that have no rank, and train together all the same, as their numbered collectives show.
 * SQL cannot afford to look for those, and so gives each a launch of its own, or none. */
#include "client/analysis/account/books.h"
#include "client/analysis/tables/collectives.h"

/* Those with steps, and all of a job that has neither steps nor ranks. */
#define CANDIDATES                                                                                 \
    "SELECT process_id, job_id, job ISNULL, start_ts, ifnull(end_ts, last_ts) FROM (SELECT *,"     \
    " min(process_id) OVER same AS job_id, max(has_steps OR rank NOTNULL) OVER same AS has_loop"   \
    " FROM process_jobs JOIN main.processes USING (process_id)"                                    \
    " WINDOW same AS (PARTITION BY job_key)) WHERE rank ISNULL AND (has_steps OR NOT has_loop)"    \
    " AND start_ts < ?2 AND ifnull(end_ts, last_ts) > ?1"

struct candidate {
    int64_t process_id;
    int64_t job_id;
    bool lacks_job; /* it has no id of one, and so its job is a guess */
    struct time_range life;

    /* Its first numbered collective. */
    bool has_collective;
    uint64_t group_hash;
    int64_t sequence;
    struct time_range range;

    struct candidate *first; /* of its launch */
    size_t partners;         /* of the first */
};

static void list_candidates(struct account *account, struct hash_map *candidates)
{
    const struct selection *selection = account->books->selection;
    struct sql *sql = &account->books->reader->sql;
    if (SQL_INT(sql, 0, "SELECT count(*) FROM main.processes WHERE rank ISNULL") < 2)
        return;
    SQL_FOR_EACH (row, sql, CANDIDATES, sql_int(selection->from), sql_int(selection->to)) {
        struct candidate found = {sqlite3_column_int64(row, 0),
                                  sqlite3_column_int64(row, 1),
                                  sqlite3_column_int(row, 2),
                                  {sqlite3_column_int64(row, 3), sqlite3_column_int64(row, 4)}};
        if (!selection_has_process(selection, found.process_id))
            continue;
        struct candidate *kept = hash_map_put(candidates, MAP_KEY(found.process_id, 0));
        if (books_check(account, kept) && kept)
            *kept = found;
    }
}

/* A kernel's call says the same more cheaply. */
static void find_collectives(struct account *account, const struct hash_map *candidates)
{
    const struct selection *window = account->books->selection;
    struct selection selection = {window->from, window->to, candidates};
    CLEANUP(collective_scan_end)
    struct collective_scan scan = {account->books->reader, .selection = &selection,
                                   .skipped_parts = 1U << COLLECTIVE_KERNEL};
    for (const struct collective *found; (found = collective_scan_next(&scan));) {
        struct candidate *own = hash_map_get(candidates, MAP_KEY(found->chunk->ref.process_id, 0));
        if (own && !own->has_collective && found->group_size != 1) {
            own->has_collective = true;
            own->group_hash = text_hash(buffer_text(&found->group));
            own->sequence = found->sequence;
            own->range =
                (struct time_range){found->event->ts, found->event->ts + found->event->dur};
        }
        collective_scan_skip_process(&scan);
    }
}

static bool overlap(struct time_range a, struct time_range b)
{
    return a.from < b.to && b.from < a.to;
}

/* Where nothing else says that they are one job, they must be seen to meet. */
static bool are_partners(const struct candidate *a, const struct candidate *b)
{
    if (a->job_id == b->job_id)
        return overlap(a->life, b->life);
    return a->lacks_job && b->lacks_job && a->group_hash == b->group_hash &&
           a->sequence == b->sequence && overlap(a->range, b->range);
}

static int compare_ids(const void *first, const void *second)
{
    return COMPARE(((const struct candidate *)first)->process_id,
                   ((const struct candidate *)second)->process_id);
}

static void append_launches(struct buffer *json, struct candidate *all, size_t count)
{
    ARRAY_SORT(all, count, compare_ids);
    for (struct candidate *own = all; own < all + count; own++) {
        struct candidate *other = all;
        while (other < own && !are_partners(other, own))
            other++;
        own->first = other < own ? other->first : own;
        own->first->partners++;
    }
    for (const struct candidate *own = all; own < all + count; own++) {
        if (own->first->partners > 1)
            buffer_printf(json, "%s\"%lld\":%lld", json->size > 1 ? "," : "",
                          (long long)own->process_id, (long long)own->first->process_id);
    }
}

void partners_find(struct account *account, struct buffer *json)
{
    CLEANUP(hash_map_free) struct hash_map candidates = HASH_MAP_OF(struct candidate);
    list_candidates(account, &candidates);
    if (candidates.count > 1)
        find_collectives(account, &candidates);
    AUTO_FREE struct candidate *all = calloc(candidates.count + 1, sizeof *all);
    if (!books_check(account, all) || !all)
        return;
    size_t count = 0;
    MAP_FOR_EACH (const struct candidate, candidate, &candidates) {
        if (candidate.value->has_collective)
            all[count++] = *candidate.value;
    }
    buffer_append_byte(json, '{');
    append_launches(json, all, count);
    buffer_append_byte(json, '}');
    books_check(account, !json->failed);
}
