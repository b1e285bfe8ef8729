#include "client/analysis/stats/functions.h"

#include "common/utf8.h"

#include <inttypes.h>

struct summing {
    struct reader *reader;
    struct functions *functions;
    struct functions_request request;
    struct idle_threads idle;
    struct hash_map row_of_function;
    /* A function, whether it was idle, a line, a library's function, and a system call. */
    struct time_tree places;
};

static void summing_free(struct summing *summing)
{
    idle_threads_free(&summing->idle);
    hash_map_free(&summing->row_of_function);
    time_tree_free(&summing->places);
}

static void keep_frame(struct summing *summing, const struct stack_frame *frame)
{
    struct stack_frame *kept =
        hash_map_put(&summing->functions->frames, MAP_KEY(frame->function_id, 0));
    if (sql_check_memory(&summing->reader->sql, kept))
        *kept = *frame;
}

static struct function_row *row_for(struct summing *summing, const struct stack_frame *frame)
{
    struct functions *functions = summing->functions;
    size_t *place = ARRAY_RESERVE(functions->rows, functions->capacity, functions->count + 1)
                        ? hash_map_put(&summing->row_of_function, MAP_KEY(frame->function_id, 0))
                        : NULL;
    if (!sql_check_memory(&summing->reader->sql, place))
        return NULL;
    if (*place == 0) {
        functions->rows[functions->count] = (struct function_row){*frame, .last_entry = SIZE_MAX};
        *place = ++functions->count;
    }
    return &functions->rows[*place - 1];
}

static void add_place(struct summing *summing, const struct profile_entry *entry,
                      const struct stack_owner *owner, bool is_idle)
{
    int64_t labels[] = {owner->frame.function_id, is_idle, owner->frame.line,
                        owner->call.function_id, entry->system_call_id};
    uint32_t node = 0;
    for (size_t level = 0; level < COUNT_OF(labels); level++)
        node = time_tree_add(&summing->places, node, labels[level], entry->time);
    if (owner->call.function_id != 0)
        keep_frame(summing, &owner->call);
}

/* A function that calls itself has the time once. */
static void add_totals(struct summing *summing, size_t entry, struct stack stack,
                       const struct stack_owner *owner)
{
    for (const struct stack_frame *frame = stack.frames + owner->first;
         frame < stack.frames + stack.depth; frame++) {
        bool has_row = summing->request.is_by_innermost ? frame->file.size > 0
                                                        : stack_owner_shares_code(owner, frame);
        struct function_row *row = has_row ? row_for(summing, frame) : NULL;
        if (!row || row->last_entry == entry)
            continue;
        row->last_entry = entry;
        row->total = saturating_add(row->total, summing->functions->profile.entries[entry].time);
    }
}

/* These come between every two modules or imports, and would triple a path's length. */
static bool is_plumbing(const struct stack_frame *frame)
{
    struct text name = function_bare_name(frame->function);
    return !frame->is_users && !frame_marks_collection(frame) &&
           (frame->file.size == 0 || frame->file.data[0] == '<' ||
            text_equal(name, text_of("_call_impl")) ||
            text_equal(name, text_of("_wrapped_call_impl")));
}

static void add_path(struct summing *summing, int64_t time, struct stack stack,
                     const struct stack_owner *owner)
{
    uint32_t node = 0;
    for (const struct stack_frame *frame = stack.frames + owner->first;
         frame < stack.frames + stack.depth; frame++) {
        if (is_plumbing(frame) && frame->function_id != owner->frame.function_id)
            continue;
        node = time_tree_add(&summing->functions->paths, node, frame->function_id, time);
        keep_frame(summing, frame);
    }
}

static void add_entry(struct summing *summing, size_t index)
{
    struct functions *functions = summing->functions;
    const struct profile_entry *entry = &functions->profile.entries[index];
    struct stack stack = profile_stack(&functions->profile, summing->reader, entry->stack);
    struct stack_owner owner =
        summing->request.is_by_innermost ? stack_innermost_owner(stack) : stack_owner_of(stack);
    if (owner.frame.function_id == 0)
        return;
    bool is_idle =
        thread_is_idle(&summing->idle, entry->thread_id, entry->state, entry->keeps_gil, &owner);
    functions->idle = saturating_add(functions->idle, is_idle ? entry->time : 0);
    struct function_row *row =
        !is_idle || owner.frame.is_users ? row_for(summing, &owner.frame) : NULL;
    if (!row)
        return;
    add_place(summing, entry, &owner, is_idle);
    if (is_idle) {
        row->idle = saturating_add(row->idle, entry->time);
        return;
    }
    row->self = saturating_add(row->self, entry->time);
    row->by_state[entry->state] = saturating_add(row->by_state[entry->state], entry->time);
    row->samples += entry->samples;
    functions->time = saturating_add(functions->time, entry->time);
    functions->samples += entry->samples;
    add_totals(summing, index, stack, &owner);
    if (summing->request.wants_paths)
        add_path(summing, entry->time, stack, &owner);
}

/* ---- The whole ---- */

/* Where it was idle matters only if it did nothing else. */
static void find_hottest_place(struct summing *summing, struct function_row *row)
{
    struct time_tree *tree = &summing->places;
    uint32_t function = time_tree_add(tree, 0, row->frame.function_id, 0);
    uint32_t part = time_tree_add(tree, function, row->self == 0, 0);
    if (tree->lacks_memory)
        return;
    const struct time_node *line = &tree->nodes[tree->nodes[part].heaviest];
    row->frame.line = line->label;
    if (line == tree->nodes)
        return;
    const struct time_node *call = &tree->nodes[line->heaviest];
    int64_t system_call = tree->nodes[call->heaviest].label;
    row->line_time = line->time;
    row->call_time = call->time;
    const struct stack_frame *frame = functions_frame(summing->functions, call->label);
    row->call = frame ? *frame : (struct stack_frame){0};
    utf8_copy_repaired(row->system_call.text, sizeof row->system_call.text,
                       system_call_name(summing->reader, system_call));
}

/* Those of Python and PyTorch, such as `Thread.run`, tell nothing about the program. */
static void drop_mere_callers(struct functions *functions)
{
    size_t kept = 0;
    for (size_t index = 0; index < functions->count; index++) {
        const struct function_row *row = &functions->rows[index];
        if (row->self > 0 || code_kind_of(&row->frame) >= CODE_OF_PACKAGE)
            functions->rows[kept++] = *row;
    }
    functions->count = kept;
}

/* 0 where the order is by something else. */
static int64_t sorted_time(const struct function_row *row, enum figure sort)
{
    switch (sort) {
    case FIGURE_TOTAL:
        return row->total;
    case SORT_BY_ON_CPU:
        return row->by_state[STATE_ON_CPU];
    case SORT_BY_NO_CPU:
    case SORT_BY_WAITING_FOR_CPU:
        return row->by_state[STATE_WAITING_FOR_CPU];
    case SORT_BY_NO_GIL:
    case SORT_BY_WAITING_FOR_GIL:
        return row->by_state[STATE_WAITING_FOR_GIL];
    case SORT_BY_BLOCKED:
        return row->by_state[STATE_BLOCKED];
    case SORT_BY_IDLE:
        return row->idle;
    default:
        return 0;
    }
}

static int compare_rows(const void *first, const void *second, void *sort)
{
    const struct function_row *a = first;
    const struct function_row *b = second;
    enum figure figure = *(enum figure *)sort;
    int by_name = text_compare(a->frame.function, b->frame.function);
    int orders[] = {
        figure == SORT_BY_NAME ? by_name : 0,
        COMPARE(sorted_time(b, figure), sorted_time(a, figure)),
        COMPARE(b->self, a->self),
        COMPARE(b->idle, a->idle),
        COMPARE(b->total, a->total),
        by_name,
    };
    for (size_t index = 0; index < COUNT_OF(orders); index++) {
        if (orders[index] != 0)
            return orders[index];
    }
    return text_compare(a->frame.file, b->frame.file);
}

void functions_sum_again(struct reader *reader, const struct selection *selection,
                         struct functions_request request, struct functions *functions)
{
    struct profile profile = functions->profile;
    functions->profile = (struct profile){0};
    functions_free(functions);
    *functions = (struct functions){.frames = HASH_MAP_OF(struct stack_frame), .profile = profile};
    CLEANUP(summing_free)
    struct summing summing = {reader, functions, request, {reader, selection}, HASH_MAP_OF(size_t)};
    for (size_t index = 0; index < profile.count && !reader->sql.error; index++)
        add_entry(&summing, index);
    if (!request.is_by_innermost)
        drop_mere_callers(functions);
    for (size_t index = 0; index < functions->count; index++)
        find_hottest_place(&summing, &functions->rows[index]);
    sql_check_memory(&reader->sql, !summing.places.lacks_memory && !functions->paths.lacks_memory);
    if (functions->count > 1)
        qsort_r(functions->rows, functions->count, sizeof *functions->rows, compare_rows,
                &request.sort);
}

void functions_find(struct reader *reader, const struct selection *selection,
                    struct functions_request request, struct functions *functions)
{
    profile_add(&functions->profile, reader, selection);
    functions_sum_again(reader, selection, request, functions);
}

void functions_free(struct functions *functions)
{
    free(functions->rows);
    time_tree_free(&functions->paths);
    hash_map_free(&functions->frames);
    profile_free(&functions->profile);
    *functions = (struct functions){0};
}

/* ---- In words ---- */

void function_describe_call(struct buffer *text, const struct function_row *row)
{
    const struct stack_frame *call = &row->call;
    if (call->function_id != 0) {
        struct text library = library_of_file(call->file);
        buffer_append(text, call->function.data, call->function.size);
        if (call->file.size > 0)
            buffer_printf(text, " (%.*s)", (int)library.size, library.data);
        buffer_append_string(text, row->system_call.text[0] ? ", " : "");
    }
    buffer_append_string(text, row->system_call.text);
}

void function_describe_place(struct buffer *text, const struct stack_frame *frame)
{
    struct text file = file_in_library(frame->file);
    const char *name = frame->is_users ? memrchr(file.data, '/', file.size) : NULL;
    const char *folder = name ? memrchr(file.data, '/', (size_t)(name - file.data)) : NULL;
    const char *start = folder && folder > file.data ? folder + 1 : file.data;
    buffer_append(text, start, (size_t)(file.data + file.size - start));
    if (frame->line > 0)
        buffer_printf(text, ":%" PRId64, frame->line);
}
