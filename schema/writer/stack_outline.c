/*
 * What the outline keeps of stack samples. A long run stays as it is. The others are summed by
 * thread, minute, state and stack. A sum that is small gives up its innermost frame and joins its
 * caller's, again and again, but keeps every frame of the user's own, and that of a garbage
 * collection. No time is dropped.
 */
#include "schema/writer/state.h"

#include "proto/wire/stand_ins.h"
#include "proto/wire/wire_limits.h"

#define LONG_RUN (500 * MILLISECOND)
#define SMALL_SUM SECOND

/* It is compared as bytes, and has no padding. */
struct sum_key {
    int64_t thread_id;
    int64_t minute;
    int64_t flags;
    int64_t name_id;
    int64_t period;
    int64_t gil_holder;
    int64_t stack; /* an index into `stacks` */
    int64_t is_cut;
    int64_t collection; /* the name of that frame, which `stack` then lacks; or 0 */
};

struct sum {
    struct sum_key key;
    size_t depth;
    int64_t ts;
    int64_t end;
    int64_t weight; /* 0 once it has joined another */
};

enum frame_kind {
    FRAME_OF_OTHERS,
    FRAME_OF_USER,
    FRAME_OF_COLLECTION,
};

struct summary {
    struct writer *writer;
    struct string_table stacks;
    struct string_table keys; /* in the order of `sums` */
    struct sum *sums;
    size_t capacity;
    struct hash_map kinds; /* of frames, by name */
    struct buffer text;
};

static void summary_free(struct summary *summary)
{
    string_table_free(&summary->stacks);
    string_table_free(&summary->keys);
    free(summary->sums);
    hash_map_free(&summary->kinds);
    buffer_free(&summary->text);
}

static void add(struct summary *summary, struct sum part, struct text stack)
{
    size_t count = summary->keys.count;
    part.key.stack = string_table_intern(&summary->stacks, stack);
    int index = part.key.stack >= 0 && ARRAY_RESERVE(summary->sums, summary->capacity, count + 1)
                    ? string_table_intern(&summary->keys,
                                          (struct text){(const char *)&part.key, sizeof part.key})
                    : -ENOMEM;
    if (!sql_check_memory(&summary->writer->sql, index >= 0))
        return;
    struct sum *sum = &summary->sums[index];
    if ((size_t)index == count) {
        *sum = part;
        return;
    }
    sum->ts = MIN(sum->ts, part.ts);
    sum->end = MAX(sum->end, part.end);
    sum->weight += part.weight;
}

static size_t depth_of(struct text stack)
{
    size_t depth = 0;
    for (struct stored_frame frame; stack_take_frame(&stack, &frame);)
        depth++;
    return depth;
}

static enum frame_kind kind_of_name(struct text name)
{
    if (file_is_users(frame_file(name)))
        return FRAME_OF_USER;
    return text_equal(name, text_of(GARBAGE_COLLECTION_NAME "\n")) ? FRAME_OF_COLLECTION
                                                                   : FRAME_OF_OTHERS;
}

static enum frame_kind kind_of(struct summary *summary, int64_t name_id)
{
    enum frame_kind *known = hash_map_get(&summary->kinds, MAP_KEY(name_id, 0));
    if (known)
        return *known;
    struct sql *sql = &summary->writer->sql;
    SQL_ROWS row = SQL_QUERY(sql, "SELECT name FROM names WHERE name_id = ?", sql_int(name_id));
    enum frame_kind kind =
        sql_next(sql, row) ? kind_of_name(sql_column_text(row, 0)) : FRAME_OF_OTHERS;
    known = check_allocated(summary->writer, hash_map_put(&summary->kinds, MAP_KEY(name_id, 0)));
    if (known)
        *known = kind;
    return kind;
}

/* Gives the name of the frame that it takes off. The stack must have one. */
static int64_t take_innermost(struct text *stack)
{
    const char *gap = memrchr(stack->data, ' ', stack->size - 1);
    size_t kept = gap ? (size_t)(gap + 1 - stack->data) : 0;
    struct stored_frame innermost = {0};
    stack_take_frame(&(struct text){stack->data + kept, stack->size - kept}, &innermost);
    stack->size = kept;
    return innermost.name_id;
}

/* Takes off the frame of a garbage collection, and gives its name; 0 if there is none. */
static int64_t take_collection(struct summary *summary, struct text *stack)
{
    struct text callers = *stack;
    int64_t name_id = stack->size > 0 ? take_innermost(&callers) : 0;
    if (kind_of(summary, name_id) != FRAME_OF_COLLECTION)
        return 0;
    *stack = callers;
    return name_id;
}

static void join_caller(struct summary *summary, size_t index)
{
    struct sum part = summary->sums[index];
    struct text stack = string_table_get(&summary->stacks, (size_t)part.key.stack);
    if (kind_of(summary, take_innermost(&stack)) == FRAME_OF_USER)
        return;
    buffer_clear(&summary->text);
    buffer_append(&summary->text, stack.data, stack.size);
    summary->sums[index].weight = 0;
    part.key.is_cut = true;
    part.depth--;
    if (sql_check_memory(&summary->writer->sql, !summary->text.failed))
        add(summary, part, buffer_text(&summary->text));
}

static void keep(struct summary *summary, const struct sum *sum, struct event_list *kept)
{
    struct text stack = string_table_get(&summary->stacks, (size_t)sum->key.stack);
    buffer_clear(&summary->text);
    buffer_append(&summary->text, stack.data, stack.size);
    if (sum->key.is_cut)
        stack_append_frame(&summary->text, (struct stored_frame){FRAMES_LEFT_OUT});
    if (sum->key.collection)
        stack_append_frame(&summary->text, (struct stored_frame){sum->key.collection});
    struct event *event = event_list_append(kept);
    if (event) {
        event->ts = sum->ts;
        event->dur = sum->end - sum->ts;
        event->name_id = sum->key.name_id;
        event->thread_id = sum->key.thread_id;
        event->flags = sum->key.flags | SAMPLE_IS_SUMMARY;
        event->sample.period = sum->key.period;
        event->sample.gil_holder = sum->key.gil_holder;
        event->sample.weight = (sum->weight + SAMPLE_TIME_UNIT / 2) / SAMPLE_TIME_UNIT;
    }
    sql_check_memory(&summary->writer->sql,
                     event && !summary->text.failed &&
                         event_list_set_stack(kept, buffer_text(&summary->text)));
}

void stacks_summarise(struct writer *writer, const struct event_list *samples,
                      struct event_list *kept)
{
    CLEANUP(summary_free) struct summary summary = {writer, .kinds = HASH_MAP_OF(enum frame_kind)};
    size_t deepest = 0;
    for (const struct event *run = samples->events; run < samples->events + samples->count; run++) {
        if (run->dur >= LONG_RUN || (run->flags & SAMPLE_IS_SUMMARY)) {
            sql_check_memory(&writer->sql, event_list_copy(kept, samples, run));
            continue;
        }
        struct text stack = event_stack(samples, run);
        int64_t collection = take_collection(&summary, &stack);
        struct sum part = {{run->thread_id, run->ts / MINUTE, run->flags, run->name_id,
                            run->sample.period, run->sample.gil_holder, .collection = collection},
                           depth_of(stack),
                           run->ts,
                           run->ts + run->dur,
                           run->dur};
        deepest = MAX(deepest, part.depth);
        add(&summary, part, stack);
    }
    for (size_t depth = MIN(deepest, MAX_STACK_DEPTH); depth > 1; depth--) {
        for (size_t index = 0, count = summary.keys.count; index < count; index++) {
            if (summary.sums[index].depth == depth && summary.sums[index].weight < SMALL_SUM)
                join_caller(&summary, index);
        }
    }
    for (size_t index = 0; index < summary.keys.count; index++) {
        if (summary.sums[index].weight > 0)
            keep(&summary, &summary.sums[index], kept);
    }
}
