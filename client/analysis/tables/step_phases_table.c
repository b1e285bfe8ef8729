/* The table `step_phases`: as history has stored them, or else from the spans of a whole step. */
#include "client/analysis/tables/computed_table.h"
#include "schema/rows/parts.h"
#include "schema/session/scan.h"
#include "schema/session/step_phases.h"

enum {
    STEPS_AT_ONCE = 256
};

struct listed_step {
    int64_t process_id;
    int64_t number;
    struct time_range range;
};

struct state {
    struct reader *reader;
    struct listed_step *steps;
    size_t count;
    size_t next_step;         /* the first whose phases have not been found */
    size_t step;              /* that of the latest row */
    struct event_list phases; /* of steps of one process, in order */
    size_t next_phase;
};

static void start(void *memory, struct reader *reader, const struct computed_filter *filter)
{
    struct state *state = memory;
    *state = (struct state){reader};
    const struct selection *window = &filter->selection;
    size_t capacity = 0;
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id, step, ts, ts + dur FROM main.steps"
                  " WHERE step BETWEEN ?1 AND ?2 AND ?3 IN (0, +process_id)"
                  " AND +ts < ?5 AND (+ts >= ?4 OR ts + dur > ?4) ORDER BY +process_id, ts",
                  sql_int(filter->first_step), sql_int(filter->last_step),
                  sql_int(filter->process_id), sql_int(window->from), sql_int(window->to)) {
        struct listed_step step = {sqlite3_column_int64(rows, 0),
                                   sqlite3_column_int64(rows, 1),
                                   {sqlite3_column_int64(rows, 2), sqlite3_column_int64(rows, 3)}};
        if (selection_has_process(window, step.process_id))
            sql_check_memory(&reader->sql, ARRAY_PUSH(state->steps, capacity, state->count, step));
    }
}

static void read_stored(struct state *state, const struct listed_step *first,
                        const struct listed_step *last)
{
    struct reader *reader = state->reader;
    struct selection window = selection_at(&SELECT_ALL, first->range.from, last->range.from + 1);
    CLEANUP(plan_free) struct plan plan = {0};
    plan_make_at_once(reader, &window, EVENT_PHASE, first->process_id, &plan);
    CLEANUP(span_walk_end) struct span_walk walk = {reader, &plan, .keeps_chunks = true};
    for (const struct event *phase; (phase = span_walk_next(&walk));)
        sql_check_memory(&reader->sql, event_list_copy(&state->phases, &walk.chunk->list, phase));
}

static bool has_stored(const struct state *state, const struct listed_step *step)
{
    size_t place = spans_first_from(&state->phases, step->range.from);
    return place < state->phases.count && state->phases.events[place].ts == step->range.from;
}

static void find_phases(struct state *state)
{
    const struct listed_step *first = &state->steps[state->next_step];
    size_t count = 1;
    while (count < MIN(STEPS_AT_ONCE, state->count - state->next_step) &&
           first[count].process_id == first->process_id)
        count++;
    state->step = state->next_step;
    state->next_step += count;
    state->next_phase = 0;
    event_list_clear(&state->phases);
    read_stored(state, first, &first[count - 1]);
    struct time_range whole[STEPS_AT_ONCE];
    size_t whole_count = 0;
    for (const struct listed_step *step = first; step < first + count; step++) {
        if (!has_stored(state, step) &&
            reader_is_whole(state->reader, step->process_id, step->range.from, step->range.to))
            whole[whole_count++] = step->range;
    }
    step_phases_sum(state->reader, first->process_id, whole, whole_count, INT64_MAX,
                    &state->phases);
}

static const struct event *next_phase(struct state *state)
{
    while (!state->reader->sql.error) {
        if (state->next_phase == state->phases.count) {
            if (state->next_step == state->count)
                break;
            find_phases(state);
            continue;
        }
        const struct event *phase = &state->phases.events[state->next_phase++];
        while (state->step + 1 < state->next_step &&
               state->steps[state->step].range.from < phase->ts)
            state->step++;
        if (state->steps[state->step].range.from == phase->ts && (uint64_t)phase->flags < PART_END)
            return phase;
    }
    return NULL;
}

static bool next(void *memory, struct computed_row *row)
{
    struct state *state = memory;
    const struct event *phase = next_phase(state);
    if (!phase)
        return false;
    const struct listed_step *step = &state->steps[state->step];
    int64_t tid = reader_label(state->reader, LABEL_TID, phase->thread_id);
    *row = (struct computed_row){
        step->process_id,
        {sql_int(step->number), sql_int(phase->ts), sql_string(part_name((enum part)phase->flags)),
         phase->name_id ? sql_text(reader_name(state->reader, phase->name_id)->text) : sql_null(),
         sql_int(phase->value), tid == NO_LABEL ? sql_null() : sql_int(tid),
         sql_int(phase->thread_id)}};
    return true;
}

static void end(void *memory)
{
    struct state *state = memory;
    free(state->steps);
    event_list_free(&state->phases);
}

const struct computed_table step_phases_table = {
    "step_phases",
    "step INTEGER, step_ts INTEGER, phase TEXT, span TEXT, dur INTEGER, tid INTEGER,"
    " thread_id INTEGER",
    sizeof(struct state),
    start,
    next,
    end,
};
