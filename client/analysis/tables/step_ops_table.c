/* The table `step_ops`: the spans of each step, summed by thread and name. A span belongs to the
 * step in which it began, and counts up to that step's end. A thinned step has no rows. */
#include "client/analysis/tables/computed_table.h"
#include "schema/session/scan.h"

struct sums {
    int64_t count;
    int64_t total;
    int64_t self;
    int64_t outermost;
};

struct state {
    struct reader *reader;
    const struct selection *selection;
    struct step_finder *steps; /* each with its process and start, until its turn comes */
    size_t step_count;
    size_t next_step;
    struct plan plan;
    struct hash_map sums; /* of the step before that, by thread and name */
    size_t position;
};

static void start(void *memory, struct reader *reader, const struct computed_filter *filter)
{
    struct state *state = memory;
    *state = (struct state){reader, &filter->selection, .sums = HASH_MAP_OF(struct sums)};
    const struct selection *window = &filter->selection;
    size_t capacity = 0;
    SQL_FOR_EACH (rows, &reader->sql,
                  "SELECT process_id, ts FROM main.steps"
                  " WHERE step BETWEEN ?1 AND ?2 AND ?3 IN (0, +process_id)"
                  " AND +ts < ?5 AND ts + dur >= ?4 ORDER BY +process_id, ts",
                  sql_int(filter->first_step), sql_int(filter->last_step),
                  sql_int(filter->process_id), sql_int(window->from), sql_int(window->to)) {
        struct step_finder step = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1)};
        if (selection_has_process(window, step.process_id))
            sql_check_memory(&reader->sql,
                             ARRAY_PUSH(state->steps, capacity, state->step_count, step));
    }
}

/* `outer_end` is that of the thread's latest outermost span. One that goes on for long after the
 * step is a frame around the steps, and no part of one. */
static void add_span(struct state *state, const struct step_finder *step, int64_t thread_id,
                     const struct event *span, int64_t *outer_end)
{
    int64_t dur = MIN(span->dur, step->to - span->ts);
    bool outlasts_step = dur < span->dur / 2;
    bool is_outermost = span->ts >= *outer_end && !outlasts_step;
    if (is_outermost)
        *outer_end = span->ts + span->dur;
    if (!reader_passes_filters(state->reader, state->selection, EVENT_SPAN, span))
        return;
    struct sums *sums = hash_map_put(&state->sums, MAP_KEY(thread_id, span->name_id));
    if (!sql_check_memory(&state->reader->sql, sums))
        return;
    sums->count++;
    sums->total += dur;
    sums->self += CLAMP(dur - span->child_dur, 0, dur);
    sums->outermost += is_outermost ? dur : 0;
}

static void sum_step(struct state *state, struct step_finder *step)
{
    struct reader *reader = state->reader;
    hash_map_free(&state->sums);
    state->position = 0;
    if (!reader_find_step(reader, step, step->process_id, step->from) ||
        reader_keeping_of(reader, step->process_id, step->from, step->to) == KEPT_THINNED)
        return;
    const struct selection *whole = state->selection;
    struct selection own =
        selection_at(whole, MAX(whole->from, step->from), MIN(whole->to, step->to));
    plan_make(reader, &own, EVENT_SPAN,
              &(struct plan_filter){INT64_MIN, INT64_MAX, step->process_id}, &state->plan);
    struct span_walk walk = {.reader = reader, .plan = &state->plan, .keeps_chunks = true};
    int64_t thread_id = 0;
    int64_t outer_end = INT64_MIN;
    for (const struct event *span; (span = span_walk_next(&walk));) {
        if (walk.chunk->ref.thread_id != thread_id)
            outer_end = INT64_MIN;
        thread_id = walk.chunk->ref.thread_id;
        if (span->ts >= step->from)
            add_span(state, step, thread_id, span, &outer_end);
    }
    span_walk_end(&walk);
}

static bool next(void *memory, struct computed_row *row)
{
    struct state *state = memory;
    struct map_key key;
    const struct sums *sums = NULL;
    while (!(sums = hash_map_next(&state->sums, &state->position, &key))) {
        if (state->next_step == state->step_count || state->reader->sql.error)
            return false;
        sum_step(state, &state->steps[state->next_step++]);
    }
    const struct step_finder *step = &state->steps[state->next_step - 1];
    int64_t tid = reader_label(state->reader, LABEL_TID, (int64_t)key.first);
    const struct name *name = reader_name(state->reader, (int64_t)key.second);
    *row = (struct computed_row){
        step->process_id,
        {sql_int(step->number), sql_int(step->from), sql_text(name->text), sql_text(name->category),
         sql_int(sums->count), sql_int(sums->total), sql_int(sums->self), sql_int(sums->outermost),
         tid == NO_LABEL ? sql_null() : sql_int(tid), sql_int((int64_t)key.first)}};
    return true;
}

static void end(void *memory)
{
    struct state *state = memory;
    free(state->steps);
    plan_free(&state->plan);
    hash_map_free(&state->sums);
}

const struct computed_table step_ops_table = {
    "step_ops",
    "step INTEGER, step_ts INTEGER, name TEXT, category TEXT, count INTEGER, total INTEGER,"
    " self INTEGER, outermost INTEGER, tid INTEGER, thread_id INTEGER",
    sizeof(struct state),
    start,
    next,
    end,
};
