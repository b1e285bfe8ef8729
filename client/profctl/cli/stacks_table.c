#include "client/profctl/cli/stacks_table.h"

#include "common/json.h"

static const char *const columns[] = {
    "pid",       "rank",        "process",   "tid",           "thread",    "step",       "depth",
    "name",      "category",    "dur",       "start_unknown", "args",      "host",       "group",
    "state",     "system_call", "state_dur", "age",           "holds_gil", "gil_holder", "frames",
    "exception", "traceback",   "ending",    "stopped"};

enum {
    SPAN_COLUMN_COUNT = 13
};

struct known_thread {
    const struct thread_stack *thread;
    bool has_row;
};

void stacks_table_start(struct stacks_table *rows, enum table_format format,
                        const struct thread_stacks *stacks, bool shows_hosts)
{
    size_t count =
        format == TABLE_ALIGNED ? (size_t)SPAN_COLUMN_COUNT - !shows_hosts : COUNT_OF(columns);
    *rows = (struct stacks_table){table_new(format, columns, count), stacks,
                                  HASH_MAP_OF(struct known_thread)};
    for (size_t index = 0; index < stacks->count; index++) {
        const struct thread_stack *thread = &stacks->threads[index];
        struct known_thread *known = hash_map_put(&rows->threads, MAP_KEY(thread->thread_id, 0));
        if (known)
            known->thread = thread;
        rows->table.line.failed |= !known;
    }
}

void stacks_table_free(struct stacks_table *rows)
{
    table_free(&rows->table);
    hash_map_free(&rows->threads);
}

static void append_member(struct buffer *json, const char *key, struct text text)
{
    buffer_printf(json, ",\"%s\":", key);
    if (text.size > 0)
        json_append_string(json, text);
    else
        buffer_append_string(json, "null");
}

static void append_frames(struct buffer *json, const struct string_table *texts,
                          const struct merged_stack *frames)
{
    static const char *const kinds[] = {
        [FRAME_PYTHON] = "python", [FRAME_NATIVE] = "native", [FRAME_GAP] = "gap"};
    buffer_append_byte(json, '[');
    for (size_t index = 0; index < frames->count; index++) {
        struct merged_frame frame = frames->items[index];
        buffer_printf(json, "%s{\"kind\":\"%s\"", index > 0 ? "," : "", kinds[frame.kind]);
        append_member(json, "function", frame_text(texts, frame.function));
        append_member(json, "module", frame_text(texts, frame.module));
        append_member(json, "file", frame_text(texts, frame.file));
        if (frame.line > 0)
            buffer_printf(json, ",\"line\":%u}", frame.line);
        else
            buffer_append_string(json, ",\"line\":null}");
    }
    buffer_append_byte(json, ']');
}

static void fill_thread_cells(struct cell *cells, const struct string_table *texts,
                              const struct thread_stack *thread, struct buffer *frames)
{
    append_frames(frames, texts, &thread->frames);
    enum cell_kind duration = thread->is_seen ? CELL_DURATION : CELL_NULL;
    const struct cell own[] = {
        cell_number(CELL_INTEGER, (int64_t)thread->group),
        cell_string(thread->is_seen ? sample_state_name(thread->state) : NULL),
        cell_unless_empty(frame_text(texts, thread->system_call)),
        cell_number(duration, thread->dur),
        cell_number(duration, thread->age),
        cell_number(CELL_BOOLEAN, thread->holds_gil),
        cell_label(thread->gil_holder ? thread->gil_holder : NO_LABEL),
        {.kind = CELL_JSON, .text = buffer_text(frames)},
        cell_unless_empty(frame_text(texts, thread->exception)),
        cell_unless_empty(frame_text(texts, thread->traceback)),
        cell_unless_empty(frame_text(texts, thread->ending)),
        cell_number(CELL_BOOLEAN, thread->is_stopped),
    };
    _Static_assert(SPAN_COLUMN_COUNT + COUNT_OF(own) == COUNT_OF(columns),
                   "a cell for each column");
    memcpy(cells + SPAN_COLUMN_COUNT, own, sizeof own);
}

static void add_row(struct stacks_table *rows, const struct stack_span *span,
                    const struct thread_stack *thread)
{
    const struct event *event = span->event;
    bool is_aligned = rows->table.format == TABLE_ALIGNED;
    AUTO_BUFFER name = {0};
    buffer_printf(&name, "%*s", is_aligned ? 2 * (int)CLAMP(event->depth, 0, 20) : 0, "");
    buffer_append(&name, span->name->text.data, span->name->text.size);
    struct cell cells[COUNT_OF(columns)] = {
        cell_label(span->pid),
        cell_label(span->rank),
        cell_text(span->process),
        cell_label(span->tid),
        cell_text(span->thread),
        cell_label(span->step),
        cell_number(CELL_INTEGER, event->depth),
        cell_text(buffer_text(&name)),
        cell_text(span->name->category),
        cell_number(CELL_DURATION, span->dur),
        cell_number(CELL_BOOLEAN, (event->flags & EVENT_START_UNKNOWN) != 0),
        event->arg_count > 0 || !is_aligned ? cell_text(span->args) : (struct cell){0},
        cell_unless_empty(span->host),
    };
    AUTO_BUFFER frames = {0};
    if (thread && !is_aligned)
        fill_thread_cells(cells, &rows->stacks->texts, thread, &frames);
    rows->table.line.failed |= frames.failed;
    table_add_row(&rows->table, cells);
}

void stacks_table_add_span(void *context, const struct stack_span *span)
{
    struct stacks_table *rows = context;
    struct known_thread *known = hash_map_get(&rows->threads, MAP_KEY(span->thread_id, 0));
    if (known)
        known->has_row = true;
    rows->span_count++;
    add_row(rows, span, known ? known->thread : NULL);
}

size_t stacks_table_add_other_threads(struct stacks_table *rows, bool has_all)
{
    const struct string_table *texts = &rows->stacks->texts;
    static const struct event no_event;
    size_t left_out = 0;
    for (size_t index = 0; index < rows->stacks->count; index++) {
        const struct thread_stack *thread = &rows->stacks->threads[index];
        const struct known_thread *known =
            hash_map_get(&rows->threads, MAP_KEY(thread->thread_id, 0));
        bool is_wanted = has_all || thread->exception || thread_stack_has(thread, FRAME_PYTHON);
        if (known && known->has_row)
            continue;
        struct stack_span none = {.pid = thread->pid,
                                  .rank = thread->rank,
                                  .tid = thread->tid,
                                  .step = thread->step,
                                  .host = frame_text(texts, thread->host),
                                  .process = frame_text(texts, thread->process),
                                  .thread = frame_text(texts, thread->thread),
                                  .args = text_of("{}"),
                                  .name = &(struct name){text_of(""), text_of("")},
                                  .event = &no_event};
        left_out += !is_wanted;
        if (is_wanted)
            add_row(rows, &none, thread);
    }
    return left_out;
}
