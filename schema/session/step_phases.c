#include "schema/session/step_phases.h"

#include "schema/rows/name_words.h"
#include "schema/session/scan.h"

enum {
    MOST_THREADS = 4, /* the busiest */
    MOST_NESTED = 16,

    /* Of more sums than this in one step, those under that share of it lose their names. */
    MOST_NAMED = 8,
    LEAST_NAMED_PERCENT = 5,
};

struct sum {
    enum part part;
    int64_t name_id;
    int64_t time;
};

/* The first sums are the nameless ones, so a part is also the place of its own. */
struct known_name {
    int64_t id;
    struct span_role role;
    uint32_t sum;
};

struct open_span {
    int64_t end;
    enum part part;
    uint32_t sum;
    bool is_frame; /* around the phases, and so none itself where it has spans in it */
};

struct sweep {
    struct reader *reader;
    const struct time_range *step;
    const struct time_range *end;
    struct event_list *phases;
    int64_t thread_id;
    int64_t now;
    struct open_span open[MOST_NESTED];
    size_t depth; /* the first is the time outside any span */
    struct known_name recent[512];
    struct hash_map names;
    struct sum *sums;
    size_t sum_count;
    size_t sum_capacity;
    uint32_t *used; /* the sums that have time in this step */
    size_t used_count;
    size_t used_capacity;
};

static bool add_sum(struct sweep *sweep, struct sum sum)
{
    return sql_check_memory(
        &sweep->reader->sql,
        ARRAY_RESERVE(sweep->used, sweep->used_capacity, sweep->sum_count + 1) &&
            ARRAY_PUSH(sweep->sums, sweep->sum_capacity, sweep->sum_count, sum));
}

static NOINLINE struct known_name learn_name(struct sweep *sweep, int64_t name_id)
{
    struct known_name *known = hash_map_put(&sweep->names, MAP_KEY(name_id, 0));
    if (!sql_check_memory(&sweep->reader->sql, known))
        return (struct known_name){0};
    if (known->id == name_id)
        return *known;
    const struct name *name = reader_name(sweep->reader, name_id);
    struct span_role role = span_role_by_name(name->text, name->category);
    *known = (struct known_name){name_id, role, role.part};
    if (!role.is_operator && !role.is_frame && add_sum(sweep, (struct sum){role.part, name_id}))
        known->sum = (uint32_t)sweep->sum_count - 1;
    return *known;
}

/* ---- The end of a step ---- */

static void add_time(struct sweep *sweep, uint32_t place, int64_t time)
{
    if (sweep->sums[place].time == 0)
        sweep->used[sweep->used_count++] = place;
    sweep->sums[place].time += time;
}

static void join_small_sums(struct sweep *sweep)
{
    int64_t least = (sweep->step->to - sweep->step->from) / 100 * LEAST_NAMED_PERCENT;
    for (size_t index = 0; index < sweep->used_count; index++) {
        struct sum *sum = &sweep->sums[sweep->used[index]];
        if (sum->name_id != 0 && sum->time < least) {
            add_time(sweep, sum->part, sum->time);
            sum->time = 0;
        }
    }
}

static NOINLINE void finish_step(struct sweep *sweep)
{
    if (sweep->used_count > MOST_NAMED)
        join_small_sums(sweep);
    for (size_t index = 0; index < sweep->used_count; index++) {
        struct sum *sum = &sweep->sums[sweep->used[index]];
        struct event *phase = sum->time > 0 ? event_list_append(sweep->phases) : NULL;
        sql_check_memory(&sweep->reader->sql, phase || sum->time == 0);
        if (phase) {
            phase->ts = sweep->step->from;
            phase->name_id = sum->name_id;
            phase->thread_id = sweep->thread_id;
            phase->flags = sum->part;
            phase->value = sum->time;
        }
        sum->time = 0;
    }
    sweep->used_count = 0;
    sweep->step++;
}

/* ---- One thread ---- */

static inline void charge_until(struct sweep *sweep, int64_t ts)
{
    while (sweep->step < sweep->end) {
        int64_t time = MIN(ts, sweep->step->to) - MAX(sweep->now, sweep->step->from);
        if (time > 0 && sweep->depth > 1)
            add_time(sweep, sweep->open[sweep->depth - 1].sum, time);
        if (LIKELY(ts < sweep->step->to))
            break;
        finish_step(sweep);
    }
    sweep->now = MAX(sweep->now, ts);
}

static inline void leave_spans(struct sweep *sweep, int64_t ts)
{
    for (; sweep->depth > 1 && sweep->open[sweep->depth - 1].end <= ts; sweep->depth--)
        charge_until(sweep, sweep->open[sweep->depth - 1].end);
}

static bool is_around_phases(const struct sweep *sweep, const struct event *span)
{
    int64_t length = sweep->step < sweep->end ? sweep->step->to - sweep->step->from : 0;
    return span->dur >= length - length / 10 &&
           (span->child_dur >= span->dur / 2 || span->dur / 2 > length);
}

/* As in the account, an operator that is in no other part and in no span of the user's is of the
 * forward pass. */
static inline void take_span(struct sweep *sweep, const struct event *span)
{
    struct known_name *name = &sweep->recent[(uint64_t)span->name_id % COUNT_OF(sweep->recent)];
    if (UNLIKELY(name->id != span->name_id))
        *name = learn_name(sweep, span->name_id);
    leave_spans(sweep, span->ts);
    const struct open_span *outer = &sweep->open[sweep->depth - 1];
    enum part part = name->role.part;
    if (!outer->is_frame && (part == PART_USER_CODE || part == outer->part ||
                             part_within(outer->part, part) == outer->part))
        return;
    if (sweep->depth == MOST_NESTED)
        return;
    charge_until(sweep, span->ts);
    struct open_span open = {MIN(span->ts + span->dur, outer->end), part, name->sum};
    if (part == PART_USER_CODE && name->role.is_operator)
        open.sum = open.part = PART_FORWARD;
    else if (part == PART_USER_CODE)
        open.is_frame = name->role.is_frame || is_around_phases(sweep, span);
    sweep->open[sweep->depth++] = open;
}

static void sweep_thread(struct sweep *sweep, const struct plan *plan,
                         const struct time_range *steps)
{
    sweep->step = steps;
    sweep->thread_id = plan->chunks[0].thread_id;
    sweep->now = plan->window.from;
    sweep->open[0] = (struct open_span){INT64_MAX, .is_frame = true};
    sweep->depth = 1;
    CLEANUP(span_walk_end) struct span_walk walk = {sweep->reader, plan};
    for (const struct event *span; (span = span_walk_next(&walk));)
        take_span(sweep, span);
    leave_spans(sweep, INT64_MAX);
    charge_until(sweep, plan->window.to);
}

/* ---- All threads ---- */

static size_t find_busiest_threads(const struct plan *plan, struct plan *threads)
{
    size_t count = 0;
    for (size_t first = 0, end = 0; first < plan->count; first = end) {
        while (end < plan->count && plan->chunks[end].thread_id == plan->chunks[first].thread_id)
            end++;
        size_t place = count;
        threads[place] = *plan;
        threads[place].chunks += first;
        threads[place].count = end - first;
        for (; place > 0 && plan_events(&threads[place]) > plan_events(&threads[place - 1]);
             place--) {
            struct plan quieter = threads[place - 1];
            threads[place - 1] = threads[place];
            threads[place] = quieter;
        }
        count = MIN(count + 1, MOST_THREADS);
    }
    return count;
}

void step_phases_sum(struct reader *reader, int64_t process_id, const struct time_range *steps,
                     size_t count, int64_t most_spans, struct event_list *phases)
{
    if (count == 0)
        return;
    CLEANUP(plan_free) struct plan plan = {0};
    struct selection window = selection_at(&SELECT_ALL, steps[0].from, steps[count - 1].to);
    plan_make_at_once(reader, &window, EVENT_SPAN, process_id, &plan);
    struct plan threads[MOST_THREADS + 1];
    size_t thread_count =
        plan_events(&plan) <= most_spans ? find_busiest_threads(&plan, threads) : 0;
    struct sweep sweep = {reader, .end = steps + count, phases,
                          .names = HASH_MAP_OF(struct known_name)};
    for (enum part part = 0; part < PART_END; part++)
        add_sum(&sweep, (struct sum){part});
    for (size_t index = 0; index < thread_count && !reader->sql.error; index++)
        sweep_thread(&sweep, &threads[index], steps);
    sql_check_memory(&reader->sql, event_list_sort(phases, EVENT_PHASE));
    hash_map_free(&sweep.names);
    free(sweep.sums);
    free(sweep.used);
}
