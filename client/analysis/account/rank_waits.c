/*
 * How much of a rank's time in exchanges is waiting for another. All leave an exchange together, so
 * the shortest time that any spent in it is the transfer, and the rest is waiting. No clock is
 * compared with another.
 */
#include "client/analysis/account/exchanges.h"
#include "common/clock.h"

#define LONGEST_HANDOVER (50 * MICROSECOND)

/* ---- Rounds ---- */

/* Over the ranks. */
struct round_sum {
    int64_t ranks;
    int64_t wait;
    int64_t in_messages;
    int64_t longest;
    int64_t name_id;
};

static bool is_followed_within(const struct exchanges *exchanges, const struct exchange *exchange)
{
    const struct exchange *next = exchange + 1;
    return next < exchanges->items + exchanges->count && next->rank == exchange->rank &&
           next->round == exchange->round && next->ts < exchange->end;
}

/* A message's span lasts until it is asked for, and a rank that began another was not held up. */
static bool holds_up(const struct exchanges *exchanges, const struct exchange *exchange)
{
    if (exchanges->meetings[exchange->meeting].count < 2)
        return false;
    return !exchange->is_message || exchange->part == COLLECTIVE_KERNEL ||
           !is_followed_within(exchanges, exchange);
}

/* Exchanges that overlap, as those of DDP's buckets do, all wait out the same delay. */
struct overlap {
    const struct round *round;
    int64_t end;
    int64_t wait;     /* the longest */
    int64_t transfer; /* of the last to end */
};

/* On one stream, the buckets queue up instead. */
static bool was_queued(struct reader *reader, const struct overlap *overlap,
                       const struct exchange *exchange)
{
    if (exchange->part == COLLECTIVE_CALL || exchange->ts - overlap->end > LONGEST_HANDOVER)
        return false;
    const char *name = reader_name(reader, exchange->name_id)->text.data;
    return strcasestr(name, "all_reduce") || strcasestr(name, "allreduce");
}

static void add_to_round(struct reader *reader, struct round *round, struct overlap *overlap,
                         const struct exchange *exchange, int64_t wait)
{
    if (overlap->round != round)
        *overlap = (struct overlap){round, INT64_MIN};
    else if (exchange->ts >= overlap->end)
        *overlap = (struct overlap){round, INT64_MIN,
                                    was_queued(reader, overlap, exchange) ? overlap->wait : 0};
    round->wait += MAX(wait - overlap->wait, 0);
    overlap->wait = MAX(overlap->wait, wait);
    if (exchange->end > overlap->end) {
        int64_t transfer = exchange->end - exchange->ts - wait;
        round->transfer += transfer - overlap->transfer;
        overlap->transfer = transfer;
        overlap->end = exchange->end;
    }
    round->exchanges++;
    round->came_last += wait == 0;
}

static void sum_exchanges(struct exchanges *exchanges, struct hash_map *sums)
{
    struct overlap overlap = {0};
    for (size_t index = 0; index < exchanges->count; index++) {
        const struct exchange *exchange = &exchanges->items[index];
        struct round *round = &exchanges->ranks[exchange->rank].rounds[exchange->round];
        struct round_sum *sum = hash_map_put(sums, MAP_KEY(round->key, 0));
        if (!books_check(exchanges->account, sum) || !holds_up(exchanges, exchange))
            continue;
        int64_t wait = exchange->end - exchange->ts - exchanges->meetings[exchange->meeting].least;
        int64_t before = round->wait;
        sum->ranks += round->exchanges == 0;
        add_to_round(exchanges->account->books->reader, round, &overlap, exchange, wait);
        sum->wait += round->wait - before;
        sum->in_messages += exchange->is_message ? round->wait - before : 0;
        sum->name_id = wait >= sum->longest ? exchange->name_id : sum->name_id;
        sum->longest = MAX(sum->longest, wait);
    }
}

static void compare_rounds(struct ledger *ledger, const struct hash_map *sums)
{
    for (size_t index = 0; index < ledger->round_count; index++) {
        struct round *round = &ledger->rounds[index];
        const struct round_sum *sum = hash_map_get(sums, MAP_KEY(round->key, 0));
        if (round->exchanges == 0 || !sum || sum->ranks < 2) {
            *round = (struct round){round->key, round->step, round->ts, round->period};
            continue;
        }
        round->behind = (sum->wait - round->wait) / (sum->ranks - 1) - round->wait;
        round->name_id = sum->name_id;
        round->is_of_messages = 2 * sum->in_messages > sum->wait;
    }
}

/* ---- Entries ---- */

/* What is known of a site of communication. */
struct site_sum {
    int64_t least; /* of the ranks' times there */
    size_t ranks;
    double in_rounds; /* these two are of one rank at a time */
    double waiting;
};

struct division {
    struct exchanges *exchanges;
    struct hash_map sites;
    int64_t least; /* of the ranks' times in communication */
    size_t next_charge;
};

static struct site_sum *sum_of(struct division *division, uint32_t site)
{
    struct account *account = division->exchanges->account;
    if (account->sites[site].part != PART_COMMUNICATION)
        return NULL;
    struct site_sum *sum = hash_map_put(&division->sites, MAP_KEY(site, 0));
    books_check(account, sum);
    return sum;
}

static void note_least_times(struct division *division, const struct ledger *ledger)
{
    int64_t total = 0;
    for (size_t index = 0; index < ledger->entry_count; index++) {
        const struct ledger_entry *entry = &ledger->entries[index];
        struct site_sum *sum = sum_of(division, entry->site);
        if (!sum)
            continue;
        sum->least = sum->ranks++ == 0 ? entry->time : MIN(sum->least, entry->time);
        total += entry->time;
    }
    division->least = MIN(division->least, total);
}

static void weigh_charges(struct division *division, size_t rank)
{
    const struct exchanges *exchanges = division->exchanges;
    MAP_FOR_EACH (struct site_sum, sum, &division->sites)
        sum.value->in_rounds = sum.value->waiting = 0;
    for (; division->next_charge < exchanges->charge_count; division->next_charge++) {
        const struct round_charge *charge = &exchanges->charges[division->next_charge];
        if (charge->rank != rank)
            break;
        const struct round *round = &exchanges->ranks[rank].rounds[charge->round];
        struct site_sum *sum = sum_of(division, charge->site);
        int64_t time = round->wait + round->transfer;
        if (!sum || time == 0)
            continue;
        sum->in_rounds += (double)charge->time;
        sum->waiting += (double)charge->time * (double)round->wait / (double)time;
    }
}

/* A site that no round shows, such as a last barrier, is held against the same on other ranks. */
static double waiting_share(struct division *division, const struct ledger_entry *entry)
{
    const struct site_sum *sum = sum_of(division, entry->site);
    if (!sum || entry->time == 0)
        return 0;
    if (sum->in_rounds > 0)
        return sum->waiting / sum->in_rounds;
    int64_t least = sum->ranks == division->exchanges->rank_count ? sum->least : 0;
    return 1 - (double)least / (double)entry->time;
}

/* A sample misses rare waits, but whatever a rank spent beyond the least of all is waiting too. */
static double missed_share(struct division *division, const struct ledger *ledger)
{
    double left = (double)ledger_time_in(division->exchanges->account, ledger, PART_COMMUNICATION);
    for (size_t index = 0; index < ledger->entry_count; index++)
        left -=
            waiting_share(division, &ledger->entries[index]) * (double)ledger->entries[index].time;
    return ledger->has_all_rounds || left <= (double)division->least
               ? 0
               : 1 - (double)division->least / left;
}

static void divide(struct division *division, struct ledger *ledger)
{
    struct account *account = division->exchanges->account;
    double missed = missed_share(division, ledger);
    for (size_t index = 0, count = ledger->entry_count; index < count; index++) {
        struct ledger_entry entry = ledger->entries[index];
        if (account->sites[entry.site].part != PART_COMMUNICATION)
            continue;
        double share = waiting_share(division, &entry);
        share += (1 - share) * missed;
        if (share > 0)
            ledger_move_time(account, ledger, index, PART_WAITING_FOR_RANK,
                             (int64_t)(share * (double)entry.time + 0.5),
                             (int64_t)(share * (double)entry.steady + 0.5));
    }
    ledger_sort_entries(ledger);
}

static void find_waits(struct exchanges *exchanges)
{
    exchanges_read(exchanges);
    if (exchanges->account->books->reader->sql.error)
        return;
    CLEANUP(hash_map_free) struct hash_map sums = HASH_MAP_OF(struct round_sum);
    struct division division = {exchanges, HASH_MAP_OF(struct site_sum), INT64_MAX};
    sum_exchanges(exchanges, &sums);
    for (size_t rank = 0; rank < exchanges->rank_count; rank++) {
        compare_rounds(&exchanges->ranks[rank], &sums);
        note_least_times(&division, &exchanges->ranks[rank]);
    }
    for (size_t rank = 0; rank < exchanges->rank_count; rank++) {
        weigh_charges(&division, rank);
        divide(&division, &exchanges->ranks[rank]);
    }
    hash_map_free(&division.sites);
}

void account_find_rank_waits(struct account *account)
{
    for (size_t first = 0; first < account->count;) {
        struct ledger *ranks = &account->ledgers[first];
        CLEANUP(exchanges_free)
        struct exchanges exchanges = {account, ranks, account_ranks_from(account, ranks)};
        if (exchanges.rank_count > 1)
            find_waits(&exchanges);
        first += exchanges.rank_count;
    }
}
