/* A ledger's charges, from its thread's stack samples. */
#include "client/analysis/account/books.h"

/* Which functions are the loop's shows only once all stacks are known. So the charges first have
 * the number of one of these, in the place of a site's. */
struct sight {
    int stack; /* -1 for time without samples, whose part is then `phase` */
    int64_t system_call_id;
    enum sample_state state;
    enum part phase;
    bool is_before_training;
    uint32_t site;
};

struct reading {
    struct account *account;
    struct ledger *ledger;
    const struct phases *phases;
    int64_t training_start;
    int64_t history_ts;
    int64_t seen_until;
    int64_t seen_time;
    int64_t storage_time;
    struct string_table stacks;
    struct hash_map numbers;
    struct sight *sights;
    size_t count;
    size_t capacity;
};

static void reading_free(struct reading *reading)
{
    string_table_free(&reading->stacks);
    hash_map_free(&reading->numbers);
    free(reading->sights);
}

static uint32_t number_of(struct reading *reading, struct sight sight)
{
    uint64_t marks =
        ((uint64_t)sight.state * PART_END + sight.phase) * 2 + sight.is_before_training;
    uint32_t *number =
        ARRAY_RESERVE(reading->sights, reading->capacity, reading->count + 1)
            ? hash_map_put(&reading->numbers,
                           MAP_KEY(marks << 32 | (uint32_t)sight.stack, sight.system_call_id))
            : NULL;
    if (!books_check(reading->account, number))
        return 0;
    if (*number == 0) {
        reading->sights[reading->count] = sight;
        *number = (uint32_t)++reading->count;
    }
    return *number - 1;
}

static void charge_unseen(struct reading *reading, int64_t until, enum part part)
{
    struct time_range gap = {MAX(reading->seen_until, reading->history_ts), until};
    if (gap.from < gap.to)
        ledger_charge(reading->account, reading->ledger,
                      number_of(reading, (struct sight){-1, .phase = part}), gap,
                      gap.to - gap.from);
    reading->seen_until = MAX(reading->seen_until, until);
}

static void charge_gap(struct reading *reading, int64_t until, bool is_first)
{
    charge_unseen(reading, MIN(until, reading->training_start), PART_START_UP);
    charge_unseen(reading, until,
                  is_first && until - reading->seen_until < SECOND ? PART_START_UP : PART_NOT_SEEN);
}

/* A run's first and last samples lie somewhere in their slots. It is certain only of the time
 * between them, and so no step before or after that is charged. */
static void charge_run(struct reading *reading, const struct sample_run *run, struct sight sight)
{
    int64_t end = run->ts + run->dur;
    int64_t first = CLAMP(run->read_ts, run->ts, end - 1);
    int64_t last = MAX(first, end - run->period);
    int64_t time = run->weight;
    do {
        struct phase phase = phases_at(reading->phases, first);
        sight.phase = phase.part;
        sight.is_before_training = first < reading->training_start;
        int64_t until = MIN(last, phase.range.to);
        until = sight.is_before_training ? MIN(until, reading->training_start) : until;
        int64_t share = until == last
                            ? time
                            : (int64_t)((__int128)time * (until - first) / MAX(last - first, 1));
        ledger_charge(reading->account, reading->ledger, number_of(reading, sight),
                      (struct time_range){first, until}, share);
        time -= share;
        first = until;
    } while (first < last);
}

static void take_run(struct reading *reading, const struct sample_run *run)
{
    struct sight sight = {string_table_intern(&reading->stacks, run->stack), run->system_call_id,
                          run->state};
    if (!books_check(reading->account, sight.stack >= 0))
        return;
    bool is_first = reading->seen_time == 0 && reading->ledger->has_start;
    reading->seen_time += run->weight;
    reading->storage_time += run->waits_for_storage ? run->weight : 0;
    reading->ledger->period = MAX(reading->ledger->period, run->period);
    if (run->is_summary) {
        sight.is_before_training = run->ts + run->dur <= reading->training_start;
        ledger_add_charge(
            reading->account, reading->ledger,
            (struct charge){run->ts, run->weight, number_of(reading, sight), OUTSIDE_STEPS});
        return;
    }
    charge_gap(reading, run->ts, is_first);
    charge_run(reading, run, sight);
    reading->seen_until = MAX(reading->seen_until, run->ts + run->dur);
}

static void read_range(struct reading *reading, struct time_range range, enum part of_end)
{
    if (range.from >= range.to)
        return;
    struct bookkeeping *books = reading->account->books;
    struct selection window = selection_at(books->selection, range.from, range.to);
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, books->reader, &window, EVENT_SAMPLES, reading->ledger->process_id);
    reading->seen_until = range.from;
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        if (run.thread_id == reading->ledger->thread_id && run.weight > 0)
            take_run(reading, &run);
    }
    charge_unseen(reading, range.to, of_end);
}

static struct stack stack_of(struct reading *reading, size_t stack)
{
    struct bookkeeping *books = reading->account->books;
    return frame_table_read(&books->frames, books->reader,
                            string_table_get(&reading->stacks, stack));
}

static void find_sites(struct reading *reading)
{
    struct account *account = reading->account;
    for (size_t stack = 0; stack < reading->stacks.count; stack++)
        stack_note_loop(account, stack_of(reading, stack));
    for (size_t index = 0; index < reading->count; index++) {
        struct sight *sight = &reading->sights[index];
        if (sight->stack < 0) {
            sight->site = site_of_part(account, sight->phase);
            continue;
        }
        struct sighted sighted = {stack_of(reading, (size_t)sight->stack), sight->state,
                                  .phase = sight->phase,
                                  .is_before_training = sight->is_before_training};
        sighted.system_call = system_call_name(account->books->reader, sight->system_call_id);
        sight->site = site_of_stack(account, &sighted);
    }
}

bool ledger_read_samples(struct account *account, struct ledger *ledger,
                         const struct phases *phases)
{
    struct reader *reader = account->books->reader;
    CLEANUP(reading_free)
    struct reading reading = {account,
                              ledger,
                              phases,
                              ledger_training_start(account, ledger),
                              reader_history_ts(reader, ledger->process_id),
                              .numbers = HASH_MAP_OF(uint32_t)};
    struct time_range reach = ledger_reach(ledger);
    read_range(&reading, (struct time_range){reach.from, ledger->range.from}, PART_NOT_SEEN);
    read_range(&reading, ledger->range, ledger->has_end ? PART_SHUT_DOWN : PART_NOT_SEEN);
    read_range(&reading, (struct time_range){ledger->range.to, reach.to}, PART_NOT_SEEN);
    if (reading.seen_time == 0 || reader->sql.error) {
        ledger->charge_count = 0;
        ledger->period = 0;
        return false;
    }
    ledger->storage_time = reading.storage_time;
    find_sites(&reading);
    for (size_t index = 0; index < ledger->charge_count; index++)
        ledger->charges[index].site = reading.sights[ledger->charges[index].site].site;
    for (size_t index = 0; index < ledger->step_count; index++)
        ledger->steps[index].is_read = !ledger->steps[index].is_outline;
    return true;
}
