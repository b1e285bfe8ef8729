#include "client/lib/stacks_message.h"

#include "proto/shm/batch_builder.h"

/* What each item can pack to at worst. */
enum {
    PACKED_HEAD = 64,
    PACKED_THREAD = 64,
    PACKED_STRING = 3,
    NUMBERS_PER_FRAME = 3, /* and one more for a generator's */
    MAX_TEXT_SIZE = 1024,
};

/* Past this, no stack is added. One more stack and the ends of all other threads still fit. */
#define FULL_SIZE (2 * MIB)
_Static_assert(FULL_SIZE + (size_t)MAX_SAMPLED_THREADS * PACKED_THREAD +
                       (size_t)MAX_STACK_DEPTH * 2 * (MAX_TEXT_SIZE + 16) <
                   BATCH_MAX_PACKED_SIZE,
               "a message fits in a batch");

bool stacks_message_begin(struct stacks_message *message, size_t most_threads)
{
    profd__stacks__init(&message->stacks);
    if (message->strings.count > 0)
        memset(message->cache, 0, sizeof message->cache);
    string_table_clear(&message->strings);
    message->number_count = message->numbers_size = 0;
    return ARRAY_RESERVE(message->entries, message->entry_capacity, most_threads + 1) &&
           ARRAY_RESERVE(message->pointers, message->pointer_capacity, most_threads + 1);
}

size_t stacks_message_size(const struct stacks_message *message)
{
    return PACKED_HEAD + message->stacks.n_samples * PACKED_THREAD + message->numbers_size +
           message->strings.count * PACKED_STRING + message->strings.bytes.size;
}

Profd__ThreadStack *stacks_message_add(struct stacks_message *message, pid_t tid)
{
    struct stacks_entry *entry = &message->entries[message->stacks.n_samples];
    *entry = (struct stacks_entry){PROFD__THREAD_STACK__INIT};
    entry->message.tid = (uint32_t)tid;
    message->pointers[message->stacks.n_samples++] = &entry->message;
    return &entry->message;
}

/* 0 if memory ran out. */
static uint32_t index_plus_one(struct stacks_message *message, struct text text)
{
    if (!ARRAY_RESERVE(message->texts, message->text_capacity, message->strings.count + 1))
        return 0;
    int index = string_table_intern(&message->strings, text);
    return index < 0 ? 0 : (uint32_t)index + 1;
}

static bool translate(struct stacks_message *message, const struct python_reader *reader,
                      uint32_t number, uint32_t *index)
{
    __auto_type cached = &message->cache[number % STACKS_TEXT_CACHE_SIZE];
    if (cached->number != number || cached->index_plus_one == 0) {
        cached->number = number;
        cached->index_plus_one = index_plus_one(message, python_reader_text(reader, number));
    }
    *index = cached->index_plus_one - 1;
    return cached->index_plus_one != 0;
}

static size_t packed_size(uint32_t number)
{
    return number < 1 << 7 ? 1 : number < 1 << 14 ? 2 : 5;
}

static bool add_frames(struct stacks_message *message, const struct python_reader *reader,
                       const struct python_thread *thread)
{
    size_t depth = thread->frame_count;
    size_t count = message->number_count + NUMBERS_PER_FRAME * depth;
    if (!ARRAY_RESERVE(message->numbers, message->number_capacity, count + depth + 1))
        return false;
    uint32_t *numbers = message->numbers + message->number_count;
    for (size_t index = 0; index < depth; index++) {
        const struct python_frame *frame = &thread->frames[index];
        if (!translate(message, reader, frame->function, &numbers[index]) ||
            !translate(message, reader, frame->file, &numbers[depth + index]))
            return false;
        numbers[2 * depth + index] = frame->line;
        if (frame->is_generator)
            message->numbers[count++] = (uint32_t)index;
    }
    for (; message->number_count < count; message->number_count++)
        message->numbers_size += packed_size(message->numbers[message->number_count]);
    return true;
}

Profd__ThreadStack *stacks_message_add_stack(struct stacks_message *message,
                                             const struct python_reader *reader,
                                             const struct python_thread *thread, const char *name,
                                             const char *system_call)
{
    size_t first_number = message->number_count;
    if (stacks_message_size(message) > FULL_SIZE || !add_frames(message, reader, thread))
        return NULL;
    Profd__ThreadStack *stack = stacks_message_add(message, thread->tid);
    struct stacks_entry *entry = CONTAINER_OF(stack, struct stacks_entry, message);
    entry->first_number = first_number;
    memcpy(entry->name, name, sizeof entry->name);
    stack->name = bytes_of_text(text_of(entry->name));
    stack->system_call = system_call ? index_plus_one(message, text_of(system_call)) : 0;
    stack->n_function = stack->n_file = stack->n_line = thread->frame_count;
    stack->n_generators =
        message->number_count - first_number - NUMBERS_PER_FRAME * stack->n_function;
    return stack;
}

Profd__Stacks *stacks_message_finish(struct stacks_message *message)
{
    Profd__Stacks *stacks = &message->stacks;
    for (size_t index = 0; index < stacks->n_samples; index++) {
        Profd__ThreadStack *stack = &message->entries[index].message;
        if (stack->n_function == 0)
            continue;
        stack->function = message->numbers + message->entries[index].first_number;
        stack->file = stack->function + stack->n_function;
        stack->line = stack->file + stack->n_file;
        stack->generators = stack->line + stack->n_line;
    }
    for (size_t index = 0; index < message->strings.count; index++)
        message->texts[index] = bytes_of_text(string_table_get(&message->strings, index));
    stacks->samples = message->pointers;
    stacks->strings = message->texts;
    stacks->n_strings = message->strings.count;
    return stacks;
}

void stacks_message_free(struct stacks_message *message)
{
    free(message->entries);
    free(message->pointers);
    free(message->numbers);
    free(message->texts);
    string_table_free(&message->strings);
    *message = (struct stacks_message){0};
}
