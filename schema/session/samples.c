#include "schema/session/samples.h"

#include <inttypes.h>

struct function {
    bool is_users;
    size_t size;
    char name[];
};

static const struct function *load_function(struct frame_table *table, struct reader *reader,
                                            int64_t name_id)
{
    struct function **known = hash_map_get(&table->functions, MAP_KEY(name_id, 0));
    if (LIKELY(known))
        return *known;
    struct text name = name_id == FRAMES_LEFT_OUT ? text_of(FRAMES_LEFT_OUT_NAME)
                                                  : reader_name(reader, name_id)->text;
    table->functions.value_size = sizeof(struct function *);
    struct function *function = malloc(sizeof *function + name.size);
    known = function ? hash_map_put(&table->functions, MAP_KEY(name_id, 0)) : NULL;
    if (!known) {
        free(function);
        return NULL;
    }
    *function = (struct function){file_is_users(frame_file(name)), name.size};
    memcpy(function->name, name.data, name.size);
    return *known = function;
}

struct stack frame_table_read(struct frame_table *table, struct reader *reader, struct text stack)
{
    size_t depth = 0;
    for (struct stored_frame stored; stack_take_frame(&stack, &stored); depth++) {
        const struct function *function = load_function(table, reader, stored.name_id);
        if (!function || !ARRAY_RESERVE(table->frames, table->capacity, depth + 1)) {
            sql_check_memory(&reader->sql, false);
            break;
        }
        struct text name = {function->name, function->size};
        table->frames[depth] =
            (struct stack_frame){frame_function(name), frame_file(name),   stored.line,
                                 stored.name_id,       function->is_users, stored.is_generator};
    }
    return (struct stack){table->frames, depth};
}

void frame_table_free(struct frame_table *table)
{
    MAP_FOR_EACH (struct function *, entry, &table->functions)
        free(*entry.value);
    hash_map_free(&table->functions);
    free(table->frames);
    *table = (struct frame_table){0};
}

const struct stack_frame *stack_users_frame(struct stack stack)
{
    for (size_t index = stack.depth; index-- > 0;) {
        if (stack.frames[index].is_users)
            return &stack.frames[index];
    }
    return NULL;
}

void stack_frame_describe(struct buffer *text, const struct stack_frame *frame)
{
    buffer_append(text, frame->function.data, frame->function.size);
    if (frame->file.size == 0)
        return;
    buffer_append_string(text, " (");
    buffer_append(text, frame->file.data, frame->file.size);
    if (frame->line > 0)
        buffer_printf(text, ":%" PRId64, frame->line);
    buffer_append_byte(text, ')');
}

struct sample_run sample_run_of(const struct loaded_chunk *chunk, const struct event *event,
                                struct time_range window)
{
    int64_t ts = MAX(event->ts, window.from);
    int64_t dur = MAX(MIN(event->ts + event->dur, window.to), ts) - ts;
    bool is_summary = event->flags & SAMPLE_IS_SUMMARY;
    int64_t read_after = is_summary ? 0 : MIN(event->sample.read_after, DAY / SAMPLE_TIME_UNIT);
    return (struct sample_run){
        .process_id = chunk->ref.process_id,
        .thread_id = event->thread_id,
        .ts = ts,
        .dur = dur,
        .weight = dur == event->dur ? sample_weight(event)
                                    : (int64_t)((__int128)sample_weight(event) * dur / event->dur),
        .read_ts = event->ts + read_after * SAMPLE_TIME_UNIT,
        .period = CLAMP(event->sample.period, MILLISECOND, DAY),
        .state = sample_state_of(event),
        .holds_gil = event->flags & SAMPLE_HOLDS_GIL,
        .grows_memory = event->flags & SAMPLE_GROWS_MEMORY,
        .waits_for_storage = event->flags & SAMPLE_WAITS_FOR_STORAGE,
        .is_open = event->flags & EVENT_OPEN,
        .is_summary = is_summary,
        .gil_holder = event->sample.gil_holder,
        .system_call_id = event->name_id,
        .stack = event_stack(&chunk->list, event),
        .native = event_native_stack(&chunk->list, event),
        .event = event,
    };
}

void sample_walk_start(struct sample_walk *walk, struct reader *reader,
                       const struct selection *selection, enum event_kind kind, int64_t process_id)
{
    *walk = (struct sample_walk){.walk = {.reader = reader, .plan = &walk->plan}};
    plan_make_at_once(reader, selection, kind, process_id, &walk->plan);
    walk->walk.keeps_chunks = walk->plan.count <= 8;
}

bool sample_walk_next(struct sample_walk *walk, struct sample_run *run)
{
    const struct event *event = span_walk_next(&walk->walk);
    if (event)
        *run = sample_run_of(walk->walk.chunk, event, walk->plan.window);
    return event != NULL;
}

void sample_walk_end(struct sample_walk *walk)
{
    span_walk_end(&walk->walk);
    plan_free(&walk->plan);
}
