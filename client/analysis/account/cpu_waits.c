/* The sampler is a thread of the job. Where that is starved or throttled, it misses samples, or
 * runs only when the loop does. The kernel's own count of the wait makes up for that. */
#include "client/analysis/account/books.h"
#include "client/analysis/account/curves.h"

enum {
    /* Samples may be off by one part in so many of the time without being corrected. */
    NEGLIGIBLE_PART = 50
};

/* Who gives up time, in this order. A thread that was seen blocked was not waiting for a CPU, and
 * the count may be that of other threads. */
enum donor {
    DONOR_UNSEEN,
    DONOR_RUNNING,
    DONOR_BLOCKED, /* from here on they give nothing */
    DONOR_NONE,    /* it is waiting for a CPU already */
};

/* A ledger's steady steps are corrected apart from the rest of its time. */
struct stretch {
    bool is_steady;
    int64_t time;
    int64_t waiting; /* these two are as the kernel counted them */
    int64_t running;
};

static enum donor donor_of(const struct account *account, const struct ledger_entry *entry)
{
    const struct code_site *site = &account->sites[entry->site];
    if (site->part == PART_WAITING_FOR_CPU)
        return DONOR_NONE;
    if (site->part == PART_NOT_SEEN)
        return DONOR_UNSEEN;
    bool is_blocked = activity_is_blocked(site->activity) || site->part == PART_WAITING_FOR_GIL;
    return is_blocked ? DONOR_BLOCKED : DONOR_RUNNING;
}

static int64_t time_in(const struct ledger_entry *entry, const struct stretch *stretch)
{
    return stretch->is_steady ? entry->steady : MAX(entry->time - entry->steady, 0);
}

static void correct_stretch(struct account *account, struct ledger *ledger,
                            const struct stretch *stretch)
{
    int64_t has[DONOR_NONE + 1] = {0};
    for (size_t index = 0; index < ledger->entry_count; index++)
        has[donor_of(account, &ledger->entries[index])] +=
            time_in(&ledger->entries[index], stretch);
    int64_t missing = stretch->waiting - has[DONOR_NONE];
    if (missing <= stretch->time / NEGLIGIBLE_PART)
        return;
    int64_t must_run = MIN(stretch->running, stretch->time - stretch->waiting);
    double shares[DONOR_NONE + 1] = {0};
    for (enum donor donor = DONOR_UNSEEN; donor < DONOR_BLOCKED; donor++) {
        int64_t spare = donor == DONOR_RUNNING ? MAX(has[donor] - must_run, 0) : has[donor];
        shares[donor] = (double)MIN(spare, missing) / (double)MAX(has[donor], 1);
        missing -= MIN(spare, missing);
    }
    for (size_t index = 0, count = ledger->entry_count; index < count; index++) {
        const struct ledger_entry *entry = &ledger->entries[index];
        int64_t time =
            (int64_t)((double)time_in(entry, stretch) * shares[donor_of(account, entry)]);
        if (time > 0)
            ledger_move_time(account, ledger, index, PART_WAITING_FOR_CPU, MIN(time, entry->time),
                             stretch->is_steady ? time : 0);
    }
}

static void add_range(struct stretch *stretch, const struct curves *curves,
                      const struct ledger *ledger, struct time_range range, int64_t time)
{
    const struct curve *running = curves_get(curves, ledger->process_id, CURVE_CPU);
    double waiting = curves_thread_wait(curves, ledger->process_id, ledger->is_main_thread, range);
    stretch->time += time;
    stretch->waiting += (int64_t)(waiting * (double)time);
    stretch->running += (int64_t)(MIN(curve_mean(running, range), 1) * (double)time);
}

static void correct_ledger(struct account *account, struct ledger *ledger,
                           const struct curves *curves)
{
    struct stretch steady = {.is_steady = true};
    struct stretch rest = {0};
    add_range(&rest, curves, ledger, ledger->range, ledger_time(ledger));
    if (ledger->steady_count > 0)
        add_range(&steady, curves, ledger, ledger->steady_range, ledger->steady_time);
    rest = (struct stretch){false, rest.time - steady.time, rest.waiting - steady.waiting,
                            MAX(rest.running - steady.running, 0)};
    if (rest.time > 0)
        correct_stretch(account, ledger, &rest);
    correct_stretch(account, ledger, &steady);
    ledger_sort_entries(ledger);
}

void account_correct_cpu_waits(struct account *account)
{
    struct bookkeeping *books = account->books;
    CLEANUP(curves_free) struct curves curves = {0};
    curves_read_loops(&curves, books->reader, books->selection, account,
                      CURVES_UP_TO(CURVE_MAIN_THREAD_WAIT));
    for (size_t index = 0; index < account->count; index++)
        correct_ledger(account, &account->ledgers[index], &curves);
}
