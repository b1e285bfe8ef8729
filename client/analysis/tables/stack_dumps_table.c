/* The table `stack_dumps`: a row for each dump of a thread, unwound as it is read. */
#include "client/analysis/tables/computed_table.h"
#include "proto/wire/native_text.h"
#include "schema/native/stack_merger.h"

enum column {
    TS,
    WAITED,
    TID,
    STEP,
    STATE,
    SYSTEM_CALL,
    HOLDS_GIL,
    GIL_HOLDER,
    STACK,
    THREAD_ID,
};

struct state {
    struct reader *reader;
    bool wants_stack;
    struct selection window;
    int64_t first_step;
    int64_t last_step;
    struct step_finder step;
    struct sample_walk walk;
    struct frame_table frames;
    struct string_table texts;
    struct stack_merger merger;
    struct merged_stack merged;
    struct buffer stack;
    struct buffer system_call;
};

static void start(void *memory, struct reader *reader, const struct computed_filter *filter)
{
    struct state *state = memory;
    const struct selection *whole = &filter->selection;
    *state = (struct state){reader,
                            filter->used_columns >> STACK & 1,
                            selection_at(whole, MAX(whole->from, filter->first_ts),
                                         MIN(whole->to, saturating_add(filter->last_ts, 1))),
                            filter->first_step,
                            filter->last_step,
                            .merger = {&reader->symbols, &state->texts}};
    sample_walk_start(&state->walk, reader, &state->window, EVENT_STACK_DUMP, filter->process_id);
}

static struct text describe_stack(struct state *state, const struct sample_run *dump)
{
    struct reader *reader = state->reader;
    stack_merger_start(&state->merger, frame_table_read(&state->frames, reader, dump->stack),
                       &state->merged);
    stack_merge(&state->merger, dump->native, (pid_t)reader_pid(reader, dump->process_id),
                &state->merged);
    buffer_clear(&state->stack);
    for (size_t index = 0; index < state->merged.count; index++) {
        buffer_append_string(&state->stack, index > 0 ? "\n" : "");
        merged_frame_describe(&state->stack, &state->texts, state->merged.items[index]);
    }
    sql_check_memory(&reader->sql, !state->merged.failed && !state->stack.failed);
    return buffer_text(&state->stack);
}

/* Unwinding is slow, so a dump of another step is passed over before that. */
static bool is_wanted(struct state *state, const struct sample_run *dump, struct sql_value *step)
{
    if (native_text_duration(dump->native, NATIVE_LEFT) >= 0)
        return false;
    bool has_step = reader_find_step(state->reader, &state->step, dump->process_id, dump->ts);
    *step = has_step ? sql_int(state->step.number) : sql_null();
    return !has_step ||
           (state->step.number >= state->first_step && state->step.number <= state->last_step);
}

static bool next(void *memory, struct computed_row *row)
{
    struct state *state = memory;
    struct reader *reader = state->reader;
    struct sample_run dump;
    do {
        if (reader->sql.error || !sample_walk_next(&state->walk, &dump))
            return false;
    } while (!is_wanted(state, &dump, &row->values[STEP]));
    struct sql_value *values = row->values;
    row->process_id = dump.process_id;
    int64_t waited = native_text_duration(dump.native, NATIVE_WAITED);
    values[TS] = sql_int(dump.ts);
    values[WAITED] = waited < 0 ? sql_null() : sql_int(waited);
    values[TID] = sql_int_or_null(reader_tid(reader, dump.thread_id));
    values[STATE] = sql_string(sample_state_name(dump.state));
    values[HOLDS_GIL] = sql_int(dump.holds_gil);
    values[GIL_HOLDER] = sql_int_or_null(dump.gil_holder);
    values[STACK] = state->wants_stack ? sql_text(describe_stack(state, &dump)) : sql_null();
    values[THREAD_ID] = sql_int(dump.thread_id);
    struct text call = system_call_name(reader, dump.system_call_id);
    buffer_clear(&state->system_call);
    buffer_append(&state->system_call, call.data, call.size);
    values[SYSTEM_CALL] = call.size > 0 ? sql_text(buffer_text(&state->system_call)) : sql_null();
    return true;
}

static void end(void *memory)
{
    struct state *state = memory;
    sample_walk_end(&state->walk);
    frame_table_free(&state->frames);
    stack_merger_free(&state->merger);
    string_table_free(&state->texts);
    merged_stack_free(&state->merged);
    buffer_free(&state->stack);
    buffer_free(&state->system_call);
}

const struct computed_table stack_dumps_table = {
    "stack_dumps",
    "ts INTEGER, waited INTEGER, tid INTEGER, step INTEGER, state TEXT, system_call TEXT,"
    " holds_gil INTEGER, gil_holder INTEGER, stack TEXT, thread_id INTEGER",
    sizeof(struct state),
    start,
    next,
    end,
};
