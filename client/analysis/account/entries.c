/* A ledger's sums by site, which add up to its time exactly. */
#include "client/analysis/account/books.h"

static int64_t scale(int64_t time, int64_t wanted, int64_t measured)
{
    return measured > 0 ? (int64_t)((__int128)time * wanted / measured) : 0;
}

static int compare_entries(const void *first, const void *second)
{
    const struct ledger_entry *a = first;
    const struct ledger_entry *b = second;
    return a->time != b->time ? COMPARE(b->time, a->time) : COMPARE(a->site, b->site);
}

void ledger_sort_entries(struct ledger *ledger)
{
    ARRAY_SORT(ledger->entries, ledger->entry_count, compare_entries);
}

static void sum_by_site(const struct ledger *ledger, struct ledger_entry *by_site)
{
    struct time_range estimated = ledger->estimated;
    for (size_t index = 0; index < ledger->charge_count; index++) {
        const struct charge *charge = &ledger->charges[index];
        if (!ledger_has_moment(ledger, charge->ts))
            continue;
        bool is_estimate = charge->ts >= estimated.from && charge->ts < estimated.to &&
                           ledger->read_time < estimated.to - estimated.from;
        int64_t time =
            charge->weight > 0 ? (int64_t)((double)charge->time * charge->weight) : charge->time;
        by_site[charge->site].time +=
            is_estimate ? scale(time, estimated.to - estimated.from, ledger->read_time) : time;
        const struct loop_step *step = ledger_step_of(ledger, charge);
        by_site[charge->site].steady += step && step->is_steady ? time : 0;
    }
}

/* Samples at the edges, and estimates, miss the sums by a little. The longest entry takes the rest
 * of the rounding. */
static void balance(struct ledger *ledger)
{
    struct ledger_entry sum = {0};
    struct ledger_entry *end = ledger->entries + ledger->entry_count;
    for (const struct ledger_entry *entry = ledger->entries; entry < end; entry++) {
        sum.time += entry->time;
        sum.steady += entry->steady;
    }
    struct ledger_entry left = {.time = ledger_time(ledger), .steady = ledger->steady_time};
    struct ledger_entry *steadiest = ledger->entries;
    for (struct ledger_entry *entry = ledger->entries; entry < end; entry++) {
        left.time -= entry->time = scale(entry->time, ledger_time(ledger), sum.time);
        left.steady -= entry->steady = scale(entry->steady, ledger->steady_time, sum.steady);
        steadiest = entry->steady > steadiest->steady ? entry : steadiest;
    }
    ledger->entries[0].time += left.time;
    steadiest->steady += left.steady;
}

void ledger_sum_entries(struct account *account, struct ledger *ledger)
{
    AUTO_FREE struct ledger_entry *by_site = calloc(account->site_count + 1, sizeof *by_site);
    if (!books_check(account, by_site) || !by_site)
        return;
    sum_by_site(ledger, by_site);
    struct ledger_entry missing = {SITE_NOT_SEEN, ledger_time(ledger), ledger->steady_time};
    for (size_t site = 0; site < account->site_count; site++) {
        missing.time -= by_site[site].time;
        missing.steady -= by_site[site].steady;
    }
    by_site[SITE_NOT_SEEN].time += missing.time > MILLISECOND ? missing.time : 0;
    by_site[SITE_NOT_SEEN].steady += missing.steady == ledger->steady_time ? missing.steady : 0;
    for (uint32_t site = 0; site < account->site_count; site++) {
        by_site[site].site = site;
        if (by_site[site].time > 0 || by_site[site].steady > 0)
            books_check(account, ARRAY_PUSH(ledger->entries, ledger->entry_capacity,
                                            ledger->entry_count, by_site[site]));
    }
    ledger_sort_entries(ledger);
    if (ledger->entry_count > 0)
        balance(ledger);
}

void ledger_move_time(struct account *account, struct ledger *ledger, size_t entry, enum part part,
                      int64_t time, int64_t steady)
{
    struct code_site site = account->sites[ledger->entries[entry].site];
    site.part = part;
    struct ledger_entry moved = {site_number(account, site), time, steady};
    if (!books_check(account, ARRAY_PUSH(ledger->entries, ledger->entry_capacity,
                                         ledger->entry_count, moved)))
        return;
    ledger->entries[entry].time -= time;
    ledger->entries[entry].steady -= steady;
}

int64_t ledger_time_in(const struct account *account, const struct ledger *ledger, enum part part)
{
    int64_t time = 0;
    for (size_t index = 0; index < ledger->entry_count; index++) {
        if (account->sites[ledger->entries[index].site].part == part)
            time += ledger->entries[index].time;
    }
    return time;
}
