#include "client/analysis/doctor/loop_work.h"

struct time_range loop_working_range(const struct account *account, const struct ledger *ledger)
{
    if (ledger->steady_count > 0)
        return ledger->steady_range;
    /* Start-up waits for a CPU like the rest, and takes longer by that much. */
    double start_up = (double)ledger_time_in(account, ledger, PART_START_UP);
    int64_t other = ledger_time(ledger) - ledger_time_in(account, ledger, PART_WAITING_FOR_CPU);
    double share = MIN(start_up / (double)MAX(other, 1), 1);
    return (struct time_range){ledger->range.from + (int64_t)(share * (double)ledger_time(ledger)),
                               ledger->range.to};
}

struct feeding loop_feeding(const struct account *account, const struct ledger *ledger)
{
    struct feeding feeding = {0};
    for (size_t index = 0; index < ledger->entry_count; index++) {
        const struct ledger_entry *entry = &ledger->entries[index];
        const struct code_site *site = &account->sites[entry->site];
        int64_t time = ledger->steady_count > 0 ? entry->steady : entry->time;
        if (site->part == PART_INPUT && (site->waits_for_workers || ledger->period == 0))
            feeding.by_workers += time;
        else if ((site->activity == ACTIVITY_WAITS || site->waits_for_queue) &&
                 (site->part == PART_INPUT || site->part == PART_USER_CODE))
            feeding.by_queues += time;
    }
    return feeding;
}

bool loop_keeps_gpu_busy(struct doctor *doctor, int64_t process_id)
{
    /* A kernel that communicates may only be waiting for this very rank. */
    return SQL_INT(doctor->sql, 0,
                   "SELECT 1 FROM steady_gpu_time WHERE process_id = ?"
                   " AND busy - exposed >= 0.9 * dur",
                   sql_int(process_id));
}
