/* Folded stacks, as flame graph tools read them: "outermost;...;innermost MICROSECONDS". */
#include "client/formats/export/profile/sums.h"

#include "common/utf8.h"

#include <inttypes.h>

struct folded {
    const struct export_job *job;
    struct buffer frame;
};

/* The format has no quoting. A semicolon ends a frame, a line that starts with # is a comment, and
 * the tools trim spaces. */
static void append_escaped(struct buffer *line, struct text frame)
{
    if (frame.size > 0 && (frame.data[0] == '#' || frame.data[0] == ' ')) {
        buffer_printf(line, "\\x%02x", frame.data[0]);
        frame = (struct text){frame.data + 1, frame.size - 1};
    }
    for (const char *end; frame.size > 0 && (end = memchr(frame.data, ';', frame.size));) {
        size_t size = (size_t)(end - frame.data);
        utf8_append_printable(line, (struct text){frame.data, size});
        buffer_append_string(line, "\\x3b");
        frame = (struct text){end + 1, frame.size - size - 1};
    }
    utf8_append_printable(line, frame);
}

static void append_frame(struct folded *folded, struct buffer *line,
                         const struct stack_frame *frame)
{
    buffer_clear(&folded->frame);
    stack_frame_describe(&folded->frame, frame);
    /* A name that ends in a number would pass for a second count. */
    struct text name = frame->function;
    if (frame->file.size == 0 && (name.size == 0 || name.data[name.size - 1] != ')'))
        buffer_append_string(&folded->frame, " ()");
    line->failed |= folded->frame.failed;
    append_escaped(line, buffer_text(&folded->frame));
}

static void write_line(struct folded *folded, struct stack stack, int64_t microseconds)
{
    struct buffer *line = &folded->job->output->pending;
    for (size_t index = 0; index < stack.depth; index++) {
        buffer_append_string(line, index > 0 ? ";" : "");
        append_frame(folded, line, &stack.frames[index]);
    }
    buffer_printf(line, "%s %" PRId64 "\n", stack.depth == 0 ? NO_FRAMES_NAME : "", microseconds);
    output_drain(folded->job->output);
}

static void write_part(void *context, struct profile *part)
{
    struct folded *folded = context;
    struct reader *reader = &folded->job->session->reader;
    AUTO_FREE int64_t *times = calloc(part->stacks.count + 1, sizeof *times);
    if (!sql_check_memory(&reader->sql, times))
        return;
    for (size_t index = 0; index < part->count; index++) {
        const struct profile_entry *entry = &part->entries[index];
        times[entry->stack] = saturating_add(times[entry->stack], entry->time);
    }
    for (size_t stack = 0; stack < part->stacks.count; stack++)
        write_line(folded, profile_stack(part, reader, (int64_t)stack),
                   MAX(saturating_add(times[stack], MICROSECOND / 2) / MICROSECOND, 1));
}

static int write_folded(const struct export_job *job)
{
    struct folded folded = {job};
    profile_export_parts(job, write_part, &folded);
    buffer_free(&folded.frame);
    return 0;
}

const struct export_format folded_format = {
    .name = "folded",
    .file = {".folded .collapsed ", "folded stacks", "profctl export -o stacks.folded"},
    .is_profile = true,
    .write = write_folded,
};
