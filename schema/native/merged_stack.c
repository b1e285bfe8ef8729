#include "schema/native/merged_stack.h"

#include "common/utf8.h"

uint32_t frame_text_number(struct string_table *texts, struct text text, bool *failed)
{
    if (text.size == 0)
        return 0;
    AUTO_BUFFER repaired = {0};
    utf8_append_repaired(&repaired, text);
    int index = repaired.failed ? -1 : string_table_intern(texts, buffer_text(&repaired));
    *failed |= index < 0;
    return index < 0 ? 0 : (uint32_t)index + 1;
}

struct text frame_text(const struct string_table *texts, uint32_t number)
{
    return number ? string_table_get(texts, number - 1) : text_of("");
}

void merged_stack_add_python(struct merged_stack *stack, struct string_table *texts,
                             struct text function, struct text file, int64_t line)
{
    struct merged_frame frame = {FRAME_PYTHON, .line = (uint32_t)line};
    frame.function = frame_text_number(texts, function, &stack->failed);
    frame.file = frame_text_number(texts, file, &stack->failed);
    merged_stack_add(stack, frame);
}

static void append_text(struct buffer *line, const struct string_table *texts, uint32_t number)
{
    struct text text = frame_text(texts, number);
    buffer_append(line, text.data, text.size);
}

void merged_frame_describe(struct buffer *line, const struct string_table *texts,
                           struct merged_frame frame)
{
    append_text(line, texts, frame.function);
    if (!frame.module && !frame.file)
        return;
    buffer_append_string(line, " (");
    append_text(line, texts, frame.module);
    buffer_append_string(line, frame.module && frame.file ? ", " : "");
    append_text(line, texts, frame.file);
    if (frame.file && frame.line)
        buffer_printf(line, ":%u", frame.line);
    buffer_append_byte(line, ')');
}
