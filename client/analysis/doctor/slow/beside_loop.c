/* What a loop's workers and other threads do while it waits for them. */
#include "client/analysis/doctor/slow/slow_loop.h"
#include "client/analysis/stats/stack_owner.h"

/* Of the process ?1. Those that a fork server starts are its grandchildren. */
#define WORKERS                                                                                    \
    "(SELECT process_id FROM process_parents WHERE parent_id = ?1 OR parent_id IN (SELECT "        \
    "process_id FROM process_parents WHERE parent_id = ?1))"

struct line_time {
    struct stack_frame frame;
    int64_t thread_id;
    int64_t time;
    int64_t weight;
};

static void choose_processes(struct hash_map *processes, struct doctor *doctor,
                             const struct ledger *ledger, enum beside beside)
{
    if (beside != BESIDE_WORKERS)
        selection_add_process(doctor->reader, processes, ledger->process_id);
    if (beside == BESIDE_GIL_HOLDERS)
        return;
    ROWS(children, doctor->sql, "SELECT process_id FROM " WORKERS, sql_int(ledger->process_id));
    while (rows_next(children))
        selection_add_process(doctor->reader, processes, row_int(children, "process_id"));
}

/* A thread that sleeps may as well be a heartbeat, so one that runs counts double. */
static void add_entry(struct hash_map *lines, struct doctor *doctor,
                      const struct profile_entry *entry, const struct stack_owner *owner)
{
    struct line_time *line =
        hash_map_put(lines, MAP_KEY(owner->frame.function_id, owner->frame.line));
    if (!sql_check_memory(doctor->sql, line))
        return;
    line->frame = owner->frame;
    line->thread_id = entry->thread_id;
    line->time += entry->time;
    line->weight += entry->time * (entry->state == STATE_BLOCKED ? 1 : 2);
}

static void choose_line(struct busy_line *busy, const struct hash_map *lines)
{
    struct line_time best = {0};
    MAP_FOR_EACH (struct line_time, line, lines)
        best = line.value->weight > best.weight ? *line.value : best;
    busy->frame = best.frame;
    busy->thread_id = best.thread_id;
    busy->is_clear = best.weight > 0;
    MAP_FOR_EACH (struct line_time, line, lines) {
        bool is_same = line.value->frame.function_id == best.frame.function_id;
        busy->time += is_same ? line.value->time : 0;
        busy->is_clear &= is_same || 3 * line.value->weight < 2 * best.weight;
    }
}

void busy_line_find(struct busy_line *line, struct doctor *doctor, const struct ledger *ledger,
                    enum beside beside, struct time_range range)
{
    CLEANUP(hash_map_free) struct hash_map processes = HASH_MAP_OF(bool);
    CLEANUP(hash_map_free) struct hash_map lines = HASH_MAP_OF(struct line_time);
    choose_processes(&processes, doctor, ledger, beside);
    struct selection selection = {range.from, range.to, &processes};
    profile_add(&line->profile, doctor->reader, &selection);
    int64_t busy = 0;
    int64_t starved = 0;
    for (size_t index = 0; index < line->profile.count; index++) {
        const struct profile_entry *entry = &line->profile.entries[index];
        struct stack_owner owner =
            stack_owner_of(profile_stack(&line->profile, doctor->reader, entry->stack));
        bool is_idle = entry->state == STATE_BLOCKED && owner.waits_for_others;
        bool holds_gil = entry->state == STATE_ON_CPU || entry->keeps_gil;
        if (entry->thread_id == ledger->thread_id || owner.frame.function_id == 0 ||
            (beside == BESIDE_GIL_HOLDERS ? !holds_gil : is_idle))
            continue;
        busy += entry->time;
        starved += entry->state == STATE_WAITING_FOR_CPU ? entry->time : 0;
        if (owner.kind != CODE_OF_PYTHON || entry->state != STATE_BLOCKED)
            add_entry(&lines, doctor, entry, &owner);
    }
    line->is_starved = starved > 0 && 3 * starved >= busy;
    choose_line(line, &lines);
}

void busy_line_free(struct busy_line *line)
{
    profile_free(&line->profile);
}

/* The wait for a new worker's first batch may fall in the step after its start. */
struct restarts restarts_of_workers(struct doctor *doctor, const struct ledger *ledger)
{
    struct restarts restarts = {0};
    AUTO_FREE bool *has_start = calloc(ledger->step_count + 2, sizeof *has_start);
    if (!sql_check_memory(doctor->sql, has_start) || !has_start)
        return restarts;
    ROWS(workers, doctor->sql,
         "SELECT start_ts FROM " WORKERS " JOIN main.processes USING (process_id)"
         " WHERE start_ts BETWEEN ?2 AND ?3 ORDER BY 1",
         sql_int(ledger->process_id), sql_int(ledger->steady_range.from),
         sql_int(ledger->steady_range.to));
    while (rows_next(workers)) {
        size_t step = ledger_first_step_after(ledger, row_int(workers, "start_ts"));
        restarts.count += !has_start[step];
        has_start[step] = has_start[step + 1] = true;
    }
    const struct code_site *sites = doctor->findings->account.sites;
    for (size_t index = 0; index < ledger->charge_count; index++) {
        const struct charge *charge = &ledger->charges[index];
        if (charge->step != OUTSIDE_STEPS && has_start[charge->step] &&
            sites[charge->site].part == PART_INPUT)
            restarts.wait += charge->time;
    }
    return restarts;
}
