#include "schema/codec/stack_event.h"

#include "proto/wire/wire_limits.h"

enum {
    MOST_DIGITS = 18,
    GENERATOR_MARK = '*',
};

const char *sample_state_name(enum sample_state state)
{
    static const char *const names[STATE_END] = {[STATE_ON_CPU] = "on_cpu",
                                                 [STATE_WAITING_FOR_CPU] = "waiting_for_cpu",
                                                 [STATE_BLOCKED] = "blocked",
                                                 [STATE_WAITING_FOR_GIL] = "waiting_for_gil",
                                                 [STATE_UNKNOWN] = "unknown"};
    return names[state];
}

/* ---- Arguments ---- */

static struct arg *text_arg(const struct event_list *list, const struct event *event, size_t place)
{
    struct arg *arg = place < event->arg_count ? &list->args[event->first_arg + place] : NULL;
    return arg && arg->type == ARG_STRING ? arg : NULL;
}

static struct text text_of_arg(const struct event_list *list, const struct arg *arg)
{
    return arg ? string_table_get(&list->strings, (size_t)arg->value) : text_of("");
}

struct text event_stack(const struct event_list *list, const struct event *event)
{
    return text_of_arg(list, text_arg(list, event, 0));
}

struct text event_native_stack(const struct event_list *list, const struct event *event)
{
    return text_of_arg(list, text_arg(list, event, 1));
}

static bool set_text(struct event_list *list, const char *key, struct text text)
{
    int key_index = string_table_intern(&list->strings, text_of(key));
    int index = string_table_intern(&list->strings, text);
    return key_index >= 0 && index >= 0 &&
           event_list_set_arg(list, (struct arg){(uint32_t)key_index, ARG_STRING, index},
                              SIZE_MAX) == 0;
}

int64_t native_text_duration(struct text text, const char *word)
{
    size_t size = strlen(word);
    for (size_t at = 0; at + size < text.size;) {
        const char *line = text.data + at;
        const char *end = memchr(line, '\n', text.size - at);
        if (!end)
            break;
        if (memcmp(line, word, size) == 0) {
            char digits[24] = "";
            memcpy(digits, line + size, MIN((size_t)(end - line) - size, sizeof digits - 1));
            uint64_t duration = strtoull(digits, NULL, 16);
            return (int64_t)MIN(duration, (uint64_t)MAX_MONOTONIC_TIME);
        }
        at += (size_t)(end - line) + 1;
    }
    return -1;
}

bool event_list_set_stack(struct event_list *list, struct text stack)
{
    return set_text(list, "stack", stack);
}

bool event_list_set_native_stack(struct event_list *list, struct text native)
{
    return set_text(list, "native", native);
}

/* ---- A stack's text ---- */

static char *prepend_number(char *place, int64_t number, char separator)
{
    *--place = separator;
    uint64_t rest = (uint64_t)number;
    do
        *--place = (char)('0' + rest % 10);
    while ((rest /= 10) > 0);
    return place;
}

void stack_append_frame(struct buffer *stack, struct stored_frame frame)
{
    char text[2 * sizeof "18446744073709551615"];
    char *end = text + sizeof text;
    char *start = prepend_number(prepend_number(end, frame.line, ' '), frame.name_id,
                                 frame.is_generator ? GENERATOR_MARK : ':');
    buffer_append(stack, start, (size_t)(end - start));
}

/* A file may hold any text here, which then gives frames that have no name. */
static int64_t take_number(struct text *text)
{
    int64_t number = 0;
    size_t size = 0;
    while (size < MIN(text->size, MOST_DIGITS) && (unsigned)(text->data[size] - '0') <= 9)
        number = number * 10 + (text->data[size++] - '0');
    size = MIN(size + 1, text->size);
    *text = (struct text){text->data + size, text->size - size};
    return number;
}

bool stack_take_frame(struct text *stack, struct stored_frame *frame)
{
    if (stack->size == 0)
        return false;
    frame->name_id = take_number(stack);
    frame->is_generator = stack->data[-1] == GENERATOR_MARK;
    frame->line = take_number(stack);
    return true;
}

/* ---- All stacks of a list ---- */

/* For each of its strings, whether that is a stack. */
static bool *find_stacks(const struct event_list *list)
{
    bool *is_stack = calloc(list->strings.count + 1, sizeof *is_stack);
    for (size_t index = 0; is_stack && index < list->count; index++) {
        const struct arg *arg = text_arg(list, &list->events[index], 0);
        if (arg)
            is_stack[arg->value] = true;
    }
    return is_stack;
}

bool event_list_visit_frames(const struct event_list *list,
                             void (*visit)(void *context, int64_t name_id), void *context)
{
    AUTO_FREE bool *is_stack = find_stacks(list);
    for (size_t index = 0; is_stack && index < list->strings.count; index++) {
        struct text stack = string_table_get(&list->strings, index);
        for (struct stored_frame frame; is_stack[index] && stack_take_frame(&stack, &frame);) {
            if (frame.name_id != FRAMES_LEFT_OUT)
                visit(context, frame.name_id);
        }
    }
    return is_stack != NULL;
}

bool event_list_rename_frames(struct event_list *list,
                              int64_t (*rename)(const void *context, int64_t name_id),
                              const void *context)
{
    AUTO_FREE bool *is_stack = find_stacks(list);
    AUTO_FREE int *places = calloc(list->strings.count + 1, sizeof *places);
    CLEANUP(string_table_free) struct string_table strings = {0};
    AUTO_BUFFER renamed = {0};
    if (!is_stack || !places)
        return false;
    for (size_t index = 0; index < list->strings.count; index++) {
        struct text text = string_table_get(&list->strings, index);
        buffer_clear(&renamed);
        for (struct stored_frame frame; is_stack[index] && stack_take_frame(&text, &frame);) {
            frame.name_id = rename(context, frame.name_id);
            stack_append_frame(&renamed, frame);
        }
        places[index] =
            string_table_intern(&strings, is_stack[index] ? buffer_text(&renamed) : text);
        if (places[index] < 0 || renamed.failed)
            return false;
    }
    for (struct arg *arg = list->args; arg < list->args + list->arg_count; arg++) {
        arg->key = (uint32_t)places[arg->key];
        arg->value = arg_is_text(arg->type) ? places[arg->value] : arg->value;
    }
    struct string_table old = list->strings;
    list->strings = strings;
    strings = old;
    return true;
}

/* ---- A frame's name ---- */

struct text frame_function(struct text name)
{
    const char *end = memchr(name.data, '\n', name.size);
    return (struct text){name.data, end ? (size_t)(end - name.data) : name.size};
}

struct text frame_file(struct text name)
{
    size_t start = MIN(frame_function(name).size + 1, name.size);
    return (struct text){name.data + start, name.size - start};
}

static bool contains_any(struct text text, const char *const *parts)
{
    while (*parts && !memmem(text.data, text.size, *parts, strlen(*parts)))
        parts++;
    return *parts != NULL;
}

/* Such as bin/torchrun, which only calls a package. */
static bool is_installed_command(struct text file)
{
    const char *slash = memrchr(file.data, '/', file.size);
    size_t folder = slash ? (size_t)(slash - file.data) : 0;
    return folder >= strlen("/bin") &&
           memcmp(slash - strlen("/bin"), "/bin", strlen("/bin")) == 0 &&
           !memchr(slash, '.', file.size - folder);
}

bool file_is_users(struct text file)
{
    static const char *const typed[] = {"<stdin", "<python-input", "<ipython-input", NULL};
    static const char *const installed[] = {
        "/site-packages/",    "/dist-packages/",  "/lib/python3.",   "/lib64/python3.",
        "/lib/profd/python/", "/profd/autoload/", "/torchinductor_", NULL};
    if (file.size == 0 || file.data[0] == '<')
        return contains_any(file, typed);
    return !contains_any(file, installed) && !is_installed_command(file);
}
