/* The table `stack_samples`: a row for each sample of each stored run. */
#include "client/analysis/tables/computed_table.h"
#include "schema/session/samples.h"
#include "schema/session/span_finder.h"

enum column {
    TS,
    DUR,
    TID,
    STEP,
    STATE,
    SYSTEM_CALL,
    HOLDS_GIL,
    GIL_HOLDER,
    FUNCTION, /* a file and a line follow each of these two */
    USER_FUNCTION = FUNCTION + 3,
    STACK = USER_FUNCTION + 3,
    SPAN_ID,
    OUTLINE,
    THREAD_ID,
};

struct state {
    struct reader *reader;
    const struct computed_filter *filter;
    struct selection window;
    struct sample_walk walk;
    struct frame_table frames;
    struct step_finder step;
    struct span_finder spans;
    struct sample_run run;
    int64_t next_sample;
    int64_t sample_count;
    bool is_described;
    struct computed_row row; /* what the run's samples share */
    struct buffer stack;
    struct buffer system_call;
};

static bool is_wanted(const struct state *state, enum column column)
{
    return state->filter->used_columns >> column & 1;
}

static void narrow_to_steps(struct state *state)
{
    const struct computed_filter *filter = state->filter;
    struct sql *sql = &state->reader->sql;
    SQL_ROWS row =
        SQL_QUERY(sql, "SELECT min(ts), max(ts + dur) FROM main.steps WHERE step BETWEEN ? AND ?",
                  sql_int(filter->first_step), sql_int(filter->last_step));
    sql_next(sql, row);
    state->window.from = MAX(state->window.from, sqlite3_column_int64(row, 0));
    state->window.to = MIN(state->window.to, saturating_add(sqlite3_column_int64(row, 1), 1));
}

static void start(void *memory, struct reader *reader, const struct computed_filter *filter)
{
    struct state *state = memory;
    const struct selection *whole = &filter->selection;
    *state = (struct state){reader, filter,
                            selection_at(whole, MAX(whole->from, filter->first_ts),
                                         MIN(whole->to, saturating_add(filter->last_ts, 1)))};
    if (filter->first_step != INT64_MIN || filter->last_step != INT64_MAX)
        narrow_to_steps(state);
    sample_walk_start(&state->walk, reader, &state->window, EVENT_SAMPLES, filter->process_id);
}

static void describe_frame(struct sql_value *values, const struct stack_frame *frame)
{
    values[0] = frame ? sql_text(frame->function) : sql_null();
    values[1] = frame && frame->file.size > 0 ? sql_text(frame->file) : sql_null();
    values[2] = sql_int_or_null(frame ? frame->line : 0);
}

static void describe_stack(struct state *state, struct sql_value *values)
{
    struct stack stack = frame_table_read(&state->frames, state->reader, state->run.stack);
    describe_frame(values + FUNCTION, stack_innermost(stack));
    describe_frame(values + USER_FUNCTION, stack_users_frame(stack));
    buffer_clear(&state->stack);
    for (size_t index = 0; is_wanted(state, STACK) && index < stack.depth; index++) {
        buffer_append_string(&state->stack, index > 0 ? "\n" : "");
        stack_frame_describe(&state->stack, &stack.frames[index]);
    }
    values[STACK] = sql_text(buffer_text(&state->stack));
}

static void describe_run(struct state *state)
{
    struct reader *reader = state->reader;
    const struct sample_run *run = &state->run;
    struct sql_value *values = state->row.values;
    state->row.process_id = run->process_id;
    int64_t tid = reader_label(reader, LABEL_TID, run->thread_id);
    values[TID] = tid == NO_LABEL ? sql_null() : sql_int(tid);
    values[STATE] = sql_string(sample_state_name(run->state));
    struct text call = system_call_name(reader, run->system_call_id);
    buffer_clear(&state->system_call);
    buffer_append(&state->system_call, call.data, call.size);
    values[SYSTEM_CALL] = call.size > 0 ? sql_text(buffer_text(&state->system_call)) : sql_null();
    values[HOLDS_GIL] = sql_int(run->holds_gil);
    values[GIL_HOLDER] = sql_int_or_null(run->gil_holder);
    describe_stack(state, values);
    const struct event *span =
        is_wanted(state, SPAN_ID) && !run->is_summary
            ? span_finder_innermost(&state->spans, reader, run->thread_id, run->read_ts)
            : NULL;
    values[SPAN_ID] = sql_int_or_null(span ? span->id : 0);
    values[OUTLINE] = sql_int(run->is_summary);
    values[THREAD_ID] = sql_int(run->thread_id);
    sql_check_memory(&reader->sql, !state->stack.failed && !state->system_call.failed);
    state->is_described = true;
}

/* A row must not depend on the window, so the run is taken whole. */
static bool take_run(struct state *state)
{
    struct sample_run *run = &state->run;
    if (!sample_walk_next(&state->walk, run))
        return false;
    int64_t before_window = run->ts - run->event->ts;
    *run = sample_run_of(state->walk.walk.chunk, run->event, ALL_TIME);
    state->sample_count = (run->weight + run->period - 1) / run->period;
    state->next_sample = run->is_summary ? 0 : before_window / run->period;
    state->is_described = false;
    return true;
}

/* Only a run's first sample has its own time. The others get the same place in their slots, and a
 * summary's are spread evenly. */
static int64_t time_of_sample(const struct state *state, int64_t sample)
{
    const struct sample_run *run = &state->run;
    if (run->is_summary)
        return run->ts + run->dur / state->sample_count * sample;
    return run->ts +
           MIN(sample * run->period + (run->read_ts - run->ts) % run->period, run->dur - 1);
}

static bool next(void *memory, struct computed_row *row)
{
    struct state *state = memory;
    const struct sample_run *run = &state->run;
    int64_t ts = 0;
    do {
        while (state->next_sample >= state->sample_count) {
            if (state->reader->sql.error || !take_run(state))
                return false;
        }
        ts = time_of_sample(state, state->next_sample++);
        if (ts >= state->window.to)
            state->next_sample = state->sample_count;
    } while (ts < state->window.from || ts >= state->window.to);
    if (!state->is_described)
        describe_run(state);
    *row = state->row;
    row->values[TS] = sql_int(ts);
    row->values[DUR] =
        sql_int(MIN(run->period, run->weight - (state->next_sample - 1) * run->period));
    bool has_step = is_wanted(state, STEP) && !run->is_summary &&
                    reader_find_step(state->reader, &state->step, run->process_id, ts);
    row->values[STEP] = has_step ? sql_int(state->step.number) : sql_null();
    return true;
}

static void end(void *memory)
{
    struct state *state = memory;
    sample_walk_end(&state->walk);
    frame_table_free(&state->frames);
    span_finder_free(&state->spans);
    buffer_free(&state->stack);
    buffer_free(&state->system_call);
}

const struct computed_table stack_samples_table = {
    "stack_samples",
    "ts INTEGER, dur INTEGER, tid INTEGER, step INTEGER, state TEXT, system_call TEXT,"
    " holds_gil INTEGER, gil_holder INTEGER, function TEXT, file TEXT, line INTEGER,"
    " user_function TEXT, user_file TEXT, user_line INTEGER, stack TEXT, span_id INTEGER,"
    " outline INTEGER, thread_id INTEGER",
    sizeof(struct state),
    start,
    next,
    end,
};
