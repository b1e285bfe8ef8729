#include "schema/writer/state.h"

#include "common/utf8.h"
#include "proto/wire/wire_limits.h"

_Static_assert((int)STATE_ON_CPU == PROFD__THREAD_STATE__ON_CPU &&
                   (int)STATE_UNKNOWN == PROFD__THREAD_STATE__STATE_UNKNOWN,
               "states pass from the wire to the file unchanged");

/* A longer run is stored in pieces, so that it expires in time and stretches no chunk. */
#define LONGEST_RUN MINUTE

enum {
    MAX_FRAME_TEXT = 1024,
    NAME_ROW_BYTES = 32,
    /* Each pair of a message's strings can be a name, so its size alone bounds them poorly. */
    MOST_NAME_BYTES = MAX_FRAME_SIZE,
};

struct reading {
    const Profd__Stacks *stacks;
    struct hash_map names; /* their ids, by the strings of function and file */
    size_t name_bytes;
};

/* ---- From the wire ---- */

static void append_string(struct buffer *text, const Profd__Stacks *stacks, uint32_t index)
{
    size_t start = text->size;
    utf8_append_repaired(text,
                         utf8_cut(text_of_bytes(stacks->strings[index]), MAX_FRAME_TEXT).kept);
    for (char *at; !text->failed && start < text->size &&
                   (at = memchr(text->data + start, '\n', text->size - start));)
        *at = '?';
}

/* Repairing a string may make it longer, but in proportion. */
static size_t name_bytes_of(const Profd__Stacks *stacks, struct map_key strings)
{
    return MIN(stacks->strings[strings.first].len, MAX_FRAME_TEXT) +
           MIN(stacks->strings[strings.second].len, MAX_FRAME_TEXT) + NAME_ROW_BYTES;
}

/* The place for the id of a frame's name, which holds 0 at first. NULL if there is no room. */
static int64_t *place_for_name(struct reading *reading, struct map_key strings)
{
    int64_t *id = hash_map_get(&reading->names, strings);
    if (id || reading->name_bytes >= MOST_NAME_BYTES)
        return id;
    reading->name_bytes += name_bytes_of(reading->stacks, strings);
    return hash_map_put(&reading->names, strings);
}

static void count_names(struct reading *reading, Profd__ThreadStack *const *threads, size_t count)
{
    for (Profd__ThreadStack *const *thread = threads; count-- > 0; thread++) {
        size_t index = 0;
        while (index < (*thread)->n_function &&
               place_for_name(reading, MAP_KEY((*thread)->function[index], (*thread)->file[index])))
            index++;
    }
}

size_t stacks_name_bytes(const Profd__Stacks *stacks)
{
    struct reading reading = {stacks, HASH_MAP_OF(int64_t)};
    count_names(&reading, stacks->samples, stacks->n_samples);
    count_names(&reading, stacks->dumps, stacks->n_dumps);
    hash_map_free(&reading.names);
    return reading.name_bytes;
}

static int64_t frame_name_id(struct writer *writer, struct process_state *process,
                             const Profd__Stacks *stacks, struct map_key strings)
{
    struct buffer *name = &writer->buffers.text;
    buffer_clear(name);
    append_string(name, stacks, (uint32_t)strings.first);
    buffer_append_byte(name, '\n');
    append_string(name, stacks, (uint32_t)strings.second);
    return sql_check_memory(&writer->sql, !name->failed)
               ? writer_name_id(writer, process, text_of(FRAME_CATEGORY), buffer_text(name))
               : 0;
}

static void encode_stack(struct writer *writer, struct process_state *process,
                         struct reading *reading, const Profd__ThreadStack *thread,
                         struct buffer *stack)
{
    size_t generators = 0;
    for (size_t index = 0; index < thread->n_function; index++) {
        struct map_key strings = MAP_KEY(thread->function[index], thread->file[index]);
        int64_t *id = place_for_name(reading, strings);
        if (!id) {
            stack_append_frame(stack, (struct stored_frame){FRAMES_LEFT_OUT});
            break;
        }
        if (*id == 0)
            *id = frame_name_id(writer, process, reading->stacks, strings);
        bool is_generator =
            generators < thread->n_generators && thread->generators[generators] == index;
        generators += is_generator;
        stack_append_frame(stack, (struct stored_frame){*id, thread->line[index], is_generator});
    }
    sql_check_memory(&writer->sql, !stack->failed);
}

/* All but its times and its stack. */
static struct event describe(struct writer *writer, struct process_state *process,
                             const Profd__Stacks *stacks, const Profd__ThreadStack *thread)
{
    int64_t ts = (int64_t)stacks->time + writer->work.shift;
    struct event event = {.thread_id = tid_thread_id_of_seen(writer, process, thread->tid, ts,
                                                             text_of_bytes(thread->name)),
                          .flags = (int64_t)thread->state << SAMPLE_STATE_SHIFT |
                                   (thread->holds_gil ? SAMPLE_HOLDS_GIL : 0) |
                                   (thread->grows_memory ? SAMPLE_GROWS_MEMORY : 0) |
                                   (thread->waits_for_storage ? SAMPLE_WAITS_FOR_STORAGE : 0)};
    event.sample.gil_holder = thread->gil_holder;
    if (thread->system_call != 0) {
        struct buffer *name = &writer->buffers.text;
        buffer_clear(name);
        append_string(name, stacks, thread->system_call - 1);
        if (sql_check_memory(&writer->sql, !name->failed))
            event.name_id =
                writer_name_id(writer, process, text_of(SYSTEM_CALL_CATEGORY), buffer_text(name));
    }
    return event;
}

static bool append_event(struct writer *writer, struct event_list *list, const struct event *event,
                         struct text stack)
{
    struct event *added = event_list_append(list);
    if (added)
        memcpy(added->fields, event->fields, sizeof added->fields);
    return sql_check_memory(&writer->sql, added && event_list_set_stack(list, stack));
}

static struct event_list *list_with_room(struct writer *writer, struct process_state *process,
                                         enum event_kind kind, size_t bytes)
{
    struct event_list *list = &process->points.events[kind];
    if (chunk_is_full(list))
        chunks_write(writer, process, kind, 0, list);
    writer->buffers.waiting_bytes += sizeof(struct event) + bytes;
    writer->counts.uncommitted.events++;
    return list;
}

/* ---- Runs ---- */

/* The thread has not moved, so any later moment of the run will do for the time of its reading. */
static void move_start(struct event *run, int64_t ts)
{
    run->sample.read_after = MAX(run->sample.read_after - (ts - run->ts) / SAMPLE_TIME_UNIT, 0);
    run->ts = ts;
}

/* Stores the parts of it up to `end` that the session records, and leaves the rest of it. */
static void store_until(struct writer *writer, struct process_state *process, struct event *run,
                        int64_t end)
{
    struct text stack = event_stack(&process->stacks.open, run);
    while (run->ts < end) {
        struct time_range part = timeline_recorded_part(&writer->time, run->ts, end);
        if (part.from < part.to) {
            move_start(run, part.from);
            struct event ended = *run;
            ended.dur = part.to - part.from;
            ended.sample.tid = 0;
            ended.flags &= ~(int64_t)EVENT_OPEN;
            struct event_list *list = list_with_room(writer, process, EVENT_SAMPLES, stack.size);
            if (append_event(writer, list, &ended, stack))
                event_list_sort_last(list);
        }
        move_start(run, part.from < part.to ? part.to : end);
        process->stacks.has_changed = true;
    }
}

static void end_run(struct writer *writer, struct process_state *process, struct event *run,
                    int64_t end)
{
    /* So that a pause counts one that is all inside it. */
    timeline_keeps(&writer->time, run->ts, MAX(end - run->ts, 0));
    store_until(writer, process, run, end);
    run->flags &= ~(int64_t)EVENT_OPEN;
    hash_map_remove(&process->stacks.by_tid, MAP_KEY(run->sample.tid, 0));
    process->stacks.has_changed = true;
}

static struct event *run_of(const struct stack_state *stacks, int64_t tid)
{
    const size_t *index = hash_map_get(&stacks->by_tid, MAP_KEY(tid, 0));
    return index ? &stacks->open.events[*index] : NULL;
}

static void index_run(struct writer *writer, struct stack_state *stacks, size_t index)
{
    stacks->by_tid.value_size = sizeof index;
    struct map_key key = MAP_KEY(stacks->open.events[index].sample.tid, 0);
    size_t *entry = check_allocated(writer, hash_map_put(&stacks->by_tid, key));
    if (entry)
        *entry = index;
}

void stacks_reindex(struct writer *writer, struct stack_state *stacks)
{
    hash_map_free(&stacks->by_tid);
    for (size_t index = 0; index < stacks->open.count; index++)
        index_run(writer, stacks, index);
}

static void drop_ended(struct writer *writer, struct stack_state *stacks)
{
    struct event_list kept = {0};
    for (size_t index = 0; index < stacks->open.count; index++) {
        const struct event *run = &stacks->open.events[index];
        if (run->flags & EVENT_OPEN)
            sql_check_memory(&writer->sql, event_list_copy(&kept, &stacks->open, run));
    }
    sql_check_memory(&writer->sql, event_list_sort(&kept, EVENT_SAMPLES));
    event_list_free(&stacks->open);
    stacks->open = kept;
    stacks_reindex(writer, stacks);
}

static bool goes_on(const struct stack_state *stacks, const struct event *run,
                    const struct event *sample, struct text stack)
{
    return run->flags == sample->flags && run->name_id == sample->name_id &&
           run->sample.period == sample->sample.period &&
           run->sample.gil_holder == sample->sample.gil_holder &&
           sample->ts - run->ts < LONGEST_RUN && text_equal(event_stack(&stacks->open, run), stack);
}

static void note_missed(struct writer *writer, const struct process_state *process, int64_t from,
                        int64_t to, int64_t period)
{
    if (to - from >= period)
        writer_record_loss(writer, process, LOSS_MISSED_SAMPLE, from, to, (to - from) / period);
}

static void end_thread(struct writer *writer, struct process_state *process, struct event *run,
                       int64_t ts)
{
    end_run(writer, process, run, ts);
    tid_thread_end(writer, process, run->thread_id, ts);
}

static void add_sample(struct writer *writer, struct process_state *process,
                       struct reading *reading, const Profd__ThreadStack *thread)
{
    const Profd__Stacks *stacks = reading->stacks;
    struct stack_state *state = &process->stacks;
    struct event *run = run_of(state, thread->tid);
    int64_t ts = (int64_t)stacks->start + writer->work.shift;
    if (thread->state == PROFD__THREAD_STATE__NOT_SAMPLED) {
        if (run)
            end_thread(writer, process, run, ts);
        return;
    }
    struct event sample = describe(writer, process, stacks, thread);
    sample.ts = ts;
    sample.flags |= EVENT_OPEN;
    sample.sample.tid = thread->tid;
    sample.sample.period = (int64_t)stacks->period;
    sample.sample.read_after =
        MAX((int64_t)stacks->time - (int64_t)stacks->start, 0) / SAMPLE_TIME_UNIT;
    AUTO_BUFFER stack = {0};
    encode_stack(writer, process, reading, thread, &stack);
    if (run && thread->is_repeat && goes_on(state, run, &sample, buffer_text(&stack)))
        return;
    if (run) {
        end_run(writer, process, run, ts);
        move_start(&sample, run->ts);
    } else if (thread->is_repeat && state->gap_ts != 0) {
        note_missed(writer, process, state->gap_ts, ts, sample.sample.period);
    }
    move_start(&sample, MAX(sample.ts, state->closed_ts));
    if (state->by_tid.count >= MAX_SAMPLED_THREADS)
        batch_note_own_loss(writer, LOSS_TOO_MANY_OPEN, ts);
    else if (append_event(writer, &state->open, &sample, buffer_text(&stack)))
        index_run(writer, state, state->open.count - 1);
    state->has_changed = true;
}

static void end_unlisted(struct writer *writer, struct process_state *process,
                         const Profd__Stacks *stacks)
{
    CLEANUP(hash_map_free) struct hash_map listed = HASH_MAP_OF(bool);
    for (size_t index = 0; index < stacks->n_samples; index++)
        check_allocated(writer, hash_map_put(&listed, MAP_KEY(stacks->samples[index]->tid, 0)));
    struct event_list *open = &process->stacks.open;
    for (size_t index = 0; index < open->count; index++) {
        struct event *run = &open->events[index];
        if ((run->flags & EVENT_OPEN) && !hash_map_get(&listed, MAP_KEY(run->sample.tid, 0)))
            end_thread(writer, process, run, (int64_t)stacks->start + writer->work.shift);
    }
    process->stacks.gap_ts = 0;
}

/* ---- Dumps ---- */

static void add_dump(struct writer *writer, struct process_state *process, struct reading *reading,
                     const Profd__ThreadStack *thread)
{
    const Profd__Stacks *stacks = reading->stacks;
    int64_t ts = (int64_t)stacks->time + writer->work.shift;
    if (!timeline_keeps(&writer->time, ts, 0))
        return;
    struct event dump = describe(writer, process, stacks, thread);
    dump.ts = ts;
    AUTO_BUFFER stack = {0};
    AUTO_BUFFER native = {0};
    encode_stack(writer, process, reading, thread, &stack);
    utf8_append_repaired(&native, text_of_bytes(thread->native));
    if (lasting_dumps_admit(writer, &process->stacks.lasting, &dump, buffer_text(&native),
                            stack.size))
        dump.flags |= DUMP_IS_LASTING;
    struct event_list *list =
        list_with_room(writer, process, EVENT_STACK_DUMP, stack.size + native.size);
    if (append_event(writer, list, &dump, buffer_text(&stack)))
        sql_check_memory(&writer->sql,
                         !native.failed && event_list_set_native_stack(list, buffer_text(&native)));
    if (thread->state == PROFD__THREAD_STATE__NOT_SAMPLED)
        tid_thread_end(writer, process, dump.thread_id, ts);
}

/* ---- All of a process's ---- */

void stacks_add(struct writer *writer, struct process_state *process, const Profd__Stacks *stacks)
{
    struct stack_state *state = &process->stacks;
    struct reading reading = {stacks, HASH_MAP_OF(int64_t)};
    state->read_ts = MAX(state->read_ts, (int64_t)stacks->time + writer->work.shift);
    /* A thread's row may have ended or expired since the last whole set. */
    if (stacks->is_whole || stacks->n_dumps > 0)
        hash_map_free(&process->tid_threads.known);
    for (size_t index = 0; index < stacks->n_samples; index++)
        add_sample(writer, process, &reading, stacks->samples[index]);
    if (stacks->is_whole)
        end_unlisted(writer, process, stacks);
    for (size_t index = 0; index < stacks->n_dumps; index++)
        add_dump(writer, process, &reading, stacks->dumps[index]);
    hash_map_free(&reading.names);
    if (state->open.count > 2 * state->by_tid.count + SMALL_CHUNK_EVENTS)
        drop_ended(writer, state);
}

void stacks_close(struct writer *writer, struct process_state *process, int64_t ts)
{
    struct event_list *open = &process->stacks.open;
    if (process->stacks.by_tid.count > 0)
        process->stacks.closed_ts = ts;
    for (size_t index = 0; index < open->count; index++) {
        if (open->events[index].flags & EVENT_OPEN)
            end_run(writer, process, &open->events[index], ts);
    }
}

void stacks_note_gap(struct writer *writer, struct process_state *process, int64_t ts)
{
    if (process->stacks.by_tid.count > 0)
        process->stacks.gap_ts = ts;
    stacks_close(writer, process, ts);
}

/* A reader takes a run that goes on to reach the process's latest time, so none that is in the file
 * may have begun before the session did, or before the end of its latest pause. */
void stacks_store(struct writer *writer, struct process_state *process)
{
    struct stack_state *state = &process->stacks;
    int64_t plain_from = writer->time.plain_from;
    for (size_t index = 0; index < state->open.count; index++) {
        if (state->open.events[index].flags & EVENT_OPEN)
            store_until(writer, process, &state->open.events[index],
                        MIN(plain_from, process->seen.last_ts));
    }
    if (!state->has_changed)
        return;
    state->has_changed = process->seen.last_ts < plain_from && state->by_tid.count > 0;
    drop_ended(writer, state);
    chunks_write_open(writer, process, EVENT_SAMPLES, 0,
                      state->has_changed ? &(struct event_list){0} : &state->open);
}

void stacks_free(struct stack_state *stacks)
{
    event_list_free(&stacks->open);
    hash_map_free(&stacks->by_tid);
    hash_map_free(&stacks->lasting.waits);
}
