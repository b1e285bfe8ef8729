/* The user's functions and their flame graph, from the stack samples. */
#include "client/web/report/parts.h"

#include <math.h>

enum {
    MOST_FUNCTIONS = 80,
    MOST_PATHS = 800,
    MOST_FRAME_SIZE = 100,
    MOST_FILE_SIZE = 160,
};

static void write_row(struct buffer *data, const struct function_row *row)
{
    AUTO_BUFFER place = {0};
    AUTO_BUFFER call = {0};
    function_describe_place(&place, &row->frame);
    function_describe_call(&call, row);
    data->failed |= place.failed || call.failed;
    data_open(data, NULL, '{');
    data_text(data, "name", row->frame.function, MOST_FRAME_SIZE);
    data_text(data, "file", row->frame.file, MOST_FILE_SIZE);
    data_text(data, "place", buffer_text(&place), MOST_FRAME_SIZE);
    data_text(data, "call", buffer_text(&call), MOST_FRAME_SIZE);
    data_integer(data, "self", row->self);
    data_integer(data, "total", row->total);
    data_integer(data, "idle", row->idle);
    data_open(data, "states", '[');
    for (int state = STATE_ON_CPU; state < STATE_END; state++)
        data_integer(data, NULL, row->by_state[state]);
    data_close(data, ']');
    data_close(data, '}');
}

/* A caller is no lighter than its callee and comes before it, so any front of this is a tree. */
static int compare_by_time(const void *first, const void *second, void *nodes)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    int order = COMPARE(((struct time_node *)nodes)[b].time, ((struct time_node *)nodes)[a].time);
    return order != 0 ? order : COMPARE(a, b);
}

static void write_path(struct buffer *data, const struct functions *functions, uint32_t index)
{
    const struct time_node *node = &functions->paths.nodes[index];
    struct stack_frame frame = *functions_frame(functions, node->label);
    frame.line = 0;
    AUTO_BUFFER name = {0};
    buffer_append(&name, frame.function.data, frame.function.size);
    if (frame.file.size > 0) {
        buffer_append_string(&name, " (");
        function_describe_place(&name, &frame);
        buffer_append_byte(&name, ')');
    }
    data->failed |= name.failed;
    data_open(data, NULL, '[');
    data_integer(data, NULL, index);
    data_integer(data, NULL, node->parent);
    data_text(data, NULL, buffer_text(&name), MOST_FRAME_SIZE);
    data_integer(data, NULL, node->time);
    data_integer(data, NULL, frame.is_users);
    data_close(data, ']');
}

static void write_paths(struct buffer *data, const struct functions *functions)
{
    size_t count = MAX(functions->paths.count, 1U) - 1;
    AUTO_FREE uint32_t *order = calloc(count + 1, sizeof *order);
    data->failed |= !order;
    if (!order)
        return;
    for (uint32_t index = 0; index < count; index++)
        order[index] = index + 1;
    qsort_r(order, count, sizeof *order, compare_by_time, functions->paths.nodes);
    data_integer(data, "pruned", count > MOST_PATHS);
    data_open(data, "paths", '[');
    for (size_t index = 0; index < MIN(count, MOST_PATHS); index++)
        write_path(data, functions, order[index]);
    data_close(data, ']');
}

void report_add_functions(struct report *report)
{
    struct buffer *data = &report->data;
    CLEANUP(functions_free) struct functions functions = {0};
    functions_find(report->reader, report->selection,
                   (struct functions_request){FIGURE_SELF, .wants_paths = true}, &functions);
    if (report->reader->sql.error)
        return;
    data_open(data, "functions", '{');
    data_integer(data, "count", (int64_t)functions.count);
    data_integer(data, "samples", llround(functions.samples));
    data_integer(data, "time", functions.time);
    data_integer(data, "idle", functions.idle);
    data_open(data, "rows", '[');
    for (size_t index = 0; index < MIN(functions.count, MOST_FUNCTIONS); index++)
        write_row(data, &functions.rows[index]);
    data_close(data, ']');
    write_paths(data, &functions);
    data_close(data, '}');
}
