/*
 * A slice is given out before those under it, but its end is known only after theirs. So slices
 * wait in a batch. A first pass notes the ends of the few that outlast their batch, and the second
 * gives them out, so that memory does not follow the window's length.
 */
#include "client/formats/export/timeline/stack_slices.h"

#include "schema/session/members.h"

#include <math.h>

#define NOT_IN_BATCH SIZE_MAX

enum {
    BATCH_SLICES = 32768,
    MOST_ROWS = 250, /* Perfetto stops nesting at 255 */
    MOST_FRAMES = MOST_ROWS - 1,
};

struct open_slice {
    struct stack_row row;
    int64_t start;
    size_t place; /* in the batch */
};

struct sampled_thread {
    int64_t id;
    int64_t until; /* the end of its latest run */
    struct open_slice *open;
    size_t depth;
    size_t capacity;
};

struct slicer {
    struct reader *reader;
    stack_slice_visitor *visit; /* NULL in the first pass */
    void *context;
    bool has_stopped;
    struct frame_table frames;
    struct hash_map threads;
    struct hash_map late_ends;
    struct stack_slice *batch;
    size_t count;
    size_t capacity;
    double summed_samples;
};

static void slicer_free(struct slicer *slicer)
{
    frame_table_free(&slicer->frames);
    hash_map_free(&slicer->threads);
    hash_map_free(&slicer->late_ends);
    free(slicer->batch);
}

/* ---- Ending slices ---- */

static struct map_key key_of_slice(const struct sampled_thread *thread, size_t depth)
{
    return MAP_KEY((uint64_t)thread->id * MOST_ROWS + depth, thread->open[depth].start);
}

static void note_late_end(struct slicer *slicer, const struct sampled_thread *thread, size_t depth)
{
    int64_t *end = hash_map_put(&slicer->late_ends, key_of_slice(thread, depth));
    if (sql_check_memory(&slicer->reader->sql, end))
        *end = thread->until;
}

static void end_slices(struct slicer *slicer, struct sampled_thread *thread, size_t kept)
{
    for (; thread->depth > kept; thread->depth--) {
        size_t place = thread->open[thread->depth - 1].place;
        if (place != NOT_IN_BATCH && slicer->batch)
            slicer->batch[place].end = thread->until;
        else if (!slicer->visit)
            note_late_end(slicer, thread, thread->depth - 1);
    }
}

static void take_out_of_batch(struct slicer *slicer, struct sampled_thread *thread)
{
    for (size_t depth = 0; depth < thread->depth; depth++) {
        struct open_slice *open = &thread->open[depth];
        if (slicer->visit && open->place != NOT_IN_BATCH) {
            const int64_t *end = hash_map_get(&slicer->late_ends, key_of_slice(thread, depth));
            /* Samples have expired since the first pass, so the batches differ. */
            if (!end) {
                end_slices(slicer, thread, depth);
                return;
            }
            slicer->batch[open->place].end = *end;
        }
        open->place = NOT_IN_BATCH;
    }
}

/* No run is to come that starts before `now`. */
static void finish_batch(struct slicer *slicer, int64_t now)
{
    struct hash_map going_on = HASH_MAP_OF(struct sampled_thread);
    bool has_room =
        now < INT64_MAX &&
        sql_check_memory(&slicer->reader->sql, hash_map_reserve(&going_on, slicer->threads.count));
    MAP_FOR_EACH (struct sampled_thread, entry, &slicer->threads) {
        struct sampled_thread *kept =
            has_room && entry.value->until >= now ? hash_map_put(&going_on, entry.key) : NULL;
        if (kept) {
            *kept = *entry.value;
            take_out_of_batch(slicer, kept);
        } else {
            end_slices(slicer, entry.value, 0);
            free(entry.value->open);
        }
    }
    hash_map_free(&slicer->threads);
    slicer->threads = going_on;
    for (size_t index = 0; slicer->visit && !slicer->has_stopped && index < slicer->count; index++)
        slicer->has_stopped = !slicer->visit(slicer->context, &slicer->batch[index]);
    slicer->count = 0;
}

/* ---- Beginning them ---- */

/* A stack that is too deep gives up its middle. */
static struct stack_frame frame_at(struct stack stack, size_t depth)
{
    if (stack.depth <= MOST_FRAMES || depth < MOST_FRAMES / 2)
        return stack.frames[depth];
    if (depth == MOST_FRAMES / 2)
        return (struct stack_frame){text_of(FRAMES_LEFT_OUT_NAME), text_of(""), 0, FRAMES_LEFT_OUT};
    return stack.frames[stack.depth - (MOST_FRAMES - depth)];
}

static struct stack_slice slice_at(const struct sample_run *run, struct stack stack, size_t depth)
{
    struct stack_slice slice = {run->process_id, run->thread_id, .depth = depth};
    if (depth == MIN(stack.depth, MOST_FRAMES)) {
        slice.row = (struct stack_row){0, 0, run->state, run->system_call_id, run->gil_holder};
        return slice;
    }
    struct stack_frame frame = frame_at(stack, depth);
    slice.row = (struct stack_row){frame.function_id, frame.line};
    slice.function = frame.function;
    slice.file = frame.file;
    return slice;
}

static bool begin_slice(struct slicer *slicer, struct sampled_thread *thread,
                        const struct stack_slice *slice)
{
    struct open_slice open = {slice->row, slice->start, slicer->count};
    return sql_check_memory(&slicer->reader->sql,
                            ARRAY_PUSH(slicer->batch, slicer->capacity, slicer->count, *slice) &&
                                ARRAY_PUSH(thread->open, thread->capacity, thread->depth, open));
}

static void add_run(struct slicer *slicer, const struct sample_run *run)
{
    struct sampled_thread *thread = hash_map_put(&slicer->threads, MAP_KEY(run->thread_id, 0));
    if (!thread) {
        sql_check_memory(&slicer->reader->sql, false);
        return;
    }
    thread->id = run->thread_id;
    int64_t start = MAX(run->ts, thread->until);
    if (start >= run->ts + run->dur)
        return;
    if (start > thread->until)
        end_slices(slicer, thread, 0);
    struct stack stack = frame_table_read(&slicer->frames, slicer->reader, run->stack);
    for (size_t depth = 0; depth <= MIN(stack.depth, MOST_FRAMES); depth++) {
        struct stack_slice slice = slice_at(run, stack, depth);
        if (depth < thread->depth &&
            memcmp(&slice.row, &thread->open[depth].row, sizeof slice.row) == 0)
            continue;
        end_slices(slicer, thread, depth);
        slice.start = start;
        if (!begin_slice(slicer, thread, &slice))
            return;
    }
    thread->until = run->ts + run->dur;
}

static void make_pass(struct slicer *slicer, const struct plan *samples)
{
    CLEANUP(span_walk_end) struct span_walk walk = {.reader = slicer->reader, .plan = samples};
    int64_t process_id = 0;
    slicer->summed_samples = 0;
    for (const struct event *event; !slicer->has_stopped && (event = span_walk_next(&walk));) {
        struct sample_run run = sample_run_of(walk.chunk, event, samples->window);
        if (run.process_id != process_id || slicer->count >= BATCH_SLICES)
            finish_batch(slicer, run.process_id != process_id ? INT64_MAX : run.ts);
        process_id = run.process_id;
        if (run.is_summary)
            slicer->summed_samples += (double)run.weight / (double)run.period;
        else
            add_run(slicer, &run);
    }
    finish_batch(slicer, INT64_MAX);
}

int64_t stack_slices_visit(struct reader *reader, const struct plan *samples,
                           stack_slice_visitor *visit, void *context)
{
    CLEANUP(slicer_free)
    struct slicer slicer = {reader, .context = context,
                            .threads = HASH_MAP_OF(struct sampled_thread),
                            .late_ends = HASH_MAP_OF(int64_t)};
    /* What cannot be read is to count once. */
    int64_t expired = reader->expired_while_read;
    struct members members = reader->members ? *reader->members : (struct members){0};
    make_pass(&slicer, samples);
    reader->expired_while_read = expired;
    if (reader->members)
        reader->members->skipped = members.skipped;
    slicer.visit = visit;
    make_pass(&slicer, samples);
    return llround(slicer.summed_samples);
}
