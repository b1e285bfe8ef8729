#include "client/analysis/doctor/host/storage_waits.h"

#include "client/analysis/account/library_frames.h"
#include "client/analysis/doctor/site_words.h"
#include "client/analysis/stats/stack_owner.h"

#include <math.h>

#define LEAST_COST (500 * MILLISECOND)
#define LARGE_COST MINUTE

enum {
    MOST_CHILDREN = 64 /* the longest-lived stand for the rest */
};

/* The loop's own thread, or all that may feed it. */
struct tally {
    struct storage_wait by_use[STORAGE_USES];
    int64_t longest_line[STORAGE_USES];
    struct hash_map lines;   /* the time of each, by use */
    struct hash_map threads; /* of each: a `struct thread_time` */
};

struct waiting_stack {
    struct stack_frame frame;
    bool is_importing;
    bool is_saving;
};

struct thread_time {
    int64_t sampled;
    int64_t waiting;
};

static void tally_free(struct tally *tally)
{
    hash_map_free(&tally->lines);
    hash_map_free(&tally->threads);
}

/* ---- One run ---- */

static bool is_importing(struct stack stack)
{
    for (size_t index = stack_owner_of(stack).first; index < stack.depth; index++) {
        if (library_role_of(&stack.frames[index]).part == PART_START_UP)
            return true;
    }
    return false;
}

static bool is_saving(const struct account *account, const struct stack_frame *frame)
{
    for (size_t index = 0; index < account->site_count; index++) {
        const struct code_site *site = &account->sites[index];
        if ((site->part == PART_CHECKPOINT || site->part == PART_LOGGING) &&
            site->frame.function_id == frame->function_id && site->frame.line == frame->line)
            return true;
    }
    return false;
}

/* Many runs have the same stack. NULL if memory ran out. */
static const struct waiting_stack *stack_of(struct doctor *doctor, struct storage_waits *waits,
                                            const struct sample_run *run)
{
    size_t count = waits->stack_keys.count;
    int number = ARRAY_RESERVE(waits->stacks, waits->stack_capacity, count + 1)
                     ? string_table_intern(&waits->stack_keys, run->stack)
                     : -1;
    if (!sql_check_memory(doctor->sql, number >= 0) || number < 0)
        return NULL;
    if ((size_t)number == count) {
        struct stack stack = frame_table_read(&waits->frames, doctor->reader, run->stack);
        struct stack_frame frame = stack_owner_of(stack).frame;
        waits->stacks[number] = (struct waiting_stack){
            frame, is_importing(stack), is_saving(&doctor->findings->account, &frame)};
    }
    return &waits->stacks[number];
}

static enum storage_use use_of(struct doctor *doctor, const struct sample_run *run,
                               const struct waiting_stack *stack)
{
    static const char *const writing[] = {
        "write",  "pwrite", "fsync",     "fdatasync", "sync",     "msync",           "close",
        "rename", "unlink", "ftruncate", "fallocate", "sendfile", "copy_file_range", NULL};
    if (stack->is_saving)
        return STORAGE_SAVES;
    if (run->system_call_id == 0)
        return STORAGE_FAULTS;
    return starts_with_any(system_call_name(doctor->reader, run->system_call_id).data, writing)
               ? STORAGE_WRITES
               : STORAGE_READS;
}

/* False if it does not count. */
static bool add_wait(struct tally *tally, struct doctor *doctor, struct storage_waits *waits,
                     const struct sample_run *run)
{
    const struct waiting_stack *stack = stack_of(doctor, waits, run);
    if (!stack || stack->is_importing)
        return false;
    struct stack_frame frame = stack->frame;
    enum storage_use use = use_of(doctor, run, stack);
    int64_t *of_line =
        hash_map_put(&tally->lines, MAP_KEY(frame.function_id, frame.line * STORAGE_USES + use));
    if (!sql_check_memory(doctor->sql, of_line) || !of_line)
        return false;
    struct storage_wait *wait = &tally->by_use[use];
    wait->extent.from = wait->runs++ > 0 ? MIN(wait->extent.from, run->ts) : run->ts;
    wait->extent.to = MAX(wait->extent.to, run->ts + run->dur);
    wait->time += run->weight;
    *of_line += run->weight;
    if (*of_line > tally->longest_line[use]) {
        tally->longest_line[use] = *of_line;
        wait->frame = frame;
        wait->process_id = run->process_id;
        wait->system_call_id = run->system_call_id;
        wait->ts = run->read_ts;
    }
    return true;
}

/* ---- A loop ---- */

static void read_process(struct tally *own, struct tally *feeders, struct doctor *doctor,
                         struct storage_waits *waits, int64_t process_id)
{
    struct selection window = {waits->judged.from, waits->judged.to};
    CLEANUP(sample_walk_end) struct sample_walk walk;
    sample_walk_start(&walk, doctor->reader, &window, EVENT_SAMPLES, process_id);
    for (struct sample_run run; sample_walk_next(&walk, &run);) {
        struct tally *tally = run.thread_id == waits->ledger->thread_id ? own : feeders;
        bool is_waiting = run.waits_for_storage && add_wait(tally, doctor, waits, &run);
        struct thread_time *time = hash_map_put(&tally->threads, MAP_KEY(run.thread_id, 0));
        if (!sql_check_memory(doctor->sql, time) || !time)
            return;
        time->sampled += run.weight;
        time->waiting += is_waiting ? run.weight : 0;
    }
}

/* Feeders cost the loop as much as it waits for them, if storage is what holds them up. */
static void charge_feeders(struct storage_waits *waits, const struct tally *feeders, int64_t fed)
{
    int64_t sampled = 0;
    MAP_FOR_EACH (const struct thread_time, thread, &feeders->threads)
        sampled += thread.value->waiting * 20 >= thread.value->sampled ? thread.value->sampled : 0;
    static const enum storage_use uses[] = {STORAGE_READS, STORAGE_FAULTS};
    for (size_t index = 0; sampled > 0 && index < COUNT_OF(uses); index++) {
        struct storage_wait wait = feeders->by_use[uses[index]];
        struct storage_wait *own = &waits->by_use[uses[index]];
        double share = MIN((double)wait.time / (double)sampled, 1);
        wait.cost = MIN((int64_t)(share * (double)range_length(waits->judged)), fed);
        wait.is_of_feeder = true;
        if (wait.cost < fed / 2)
            continue;
        int64_t cost = own->cost + wait.cost;
        *own = wait.cost > own->cost ? wait : *own;
        own->cost = cost;
    }
}

static int64_t time_fed(const struct account *account, const struct ledger *ledger)
{
    struct feeding feeding = loop_feeding(account, ledger);
    return feeding.by_workers + feeding.by_queues;
}

int64_t storage_waits_bound(const struct account *account, const struct ledger *ledger)
{
    return ledger->period > 0 ? ledger->storage_time + time_fed(account, ledger) : 0;
}

void storage_waits_read(struct storage_waits *waits, struct doctor *doctor,
                        const struct ledger *ledger)
{
    const struct account *account = &doctor->findings->account;
    waits->ledger = ledger;
    waits->judged = loop_working_range(account, ledger);
    CLEANUP(tally_free)
    struct tally own = {.lines = HASH_MAP_OF(int64_t), .threads = HASH_MAP_OF(struct thread_time)};
    CLEANUP(tally_free) struct tally feeders = own;
    read_process(&own, &feeders, doctor, waits, ledger->process_id);
    for (enum storage_use use = 0; use < STORAGE_USES; use++) {
        waits->by_use[use] = own.by_use[use];
        waits->by_use[use].cost = own.by_use[use].time;
    }
    /* The account takes the loop's own page faults for waits too. */
    int64_t fed = time_fed(account, ledger) - own.by_use[STORAGE_FAULTS].time;
    if (!storage_cost_matters(fed, waits->judged))
        return;
    ROWS(children, doctor->sql,
         "SELECT process_id FROM process_parents JOIN main.processes USING (process_id)"
         " WHERE (parent_id = ?1 OR parent_id IN (SELECT process_id FROM process_parents"
         " WHERE parent_id = ?1)) AND start_ts < ?3 AND last_ts > ?2"
         " ORDER BY last_ts - start_ts DESC LIMIT ?4",
         sql_int(ledger->process_id), sql_int(waits->judged.from), sql_int(waits->judged.to),
         sql_int(MOST_CHILDREN));
    while (rows_next(children))
        read_process(&own, &feeders, doctor, waits, row_int(children, "process_id"));
    charge_feeders(waits, &feeders, fed);
}

void storage_waits_free(struct storage_waits *waits)
{
    frame_table_free(&waits->frames);
    string_table_free(&waits->stack_keys);
    free(waits->stacks);
}

bool storage_cost_matters(int64_t cost, struct time_range judged)
{
    return cost >= LEAST_COST && cost >= range_length(judged) / (cost >= LARGE_COST ? 20 : 5);
}

void finding_describe_storage_wait(struct finding *finding, struct doctor *doctor,
                                   const struct storage_waits *waits,
                                   const struct storage_wait *wait, const char *what)
{
    int64_t judged = range_length(waits->judged);
    finding->cost = wait->cost;
    finding->window = wait->extent;
    finding->stacks_ts = wait->ts;
    finding_name_process(finding, doctor, waits->ledger->process_id, 1);
    buffer_printf(&finding->summary, " lost %s of %s (%.0f%%) to %s",
                  format_duration(wait->cost).text, format_duration(judged).text,
                  percent(wait->cost, judged), what);
    if (wait->frame.function_id != 0) {
        buffer_append_string(&finding->summary, wait->is_of_feeder ? ", in its workers' " : " in ");
        frame_describe_briefly(&finding->summary, &wait->frame);
        finding_set_frame(finding, &wait->frame);
    }
    finding_add_text(finding, "waiting", wait->is_of_feeder ? "workers" : "loop");
    finding_add_number(finding, "waiting_percent", AS_INTEGER,
                       llround(percent(wait->cost, judged)));
    finding_add_number(finding, "dur", AS_DURATION, judged);
}
