/* Collects one Stacks message, of bounded size. Zeroed memory is ready for the first. */
#pragma once

#include "client/stacks/thread_state.h"
#include "common/string_table.h"

enum {
    STACKS_TEXT_CACHE_SIZE = 256
};

struct stacks_entry {
    Profd__ThreadStack message;
    char name[TASK_NAME_SIZE];
    size_t first_number;
};

struct stacks_message {
    Profd__Stacks stacks;
    struct stacks_entry *entries;
    size_t entry_capacity;
    Profd__ThreadStack **pointers;
    size_t pointer_capacity;
    uint32_t *numbers; /* of each thread in turn: functions, files, lines and generators */
    size_t number_count;
    size_t number_capacity;
    size_t numbers_size; /* when packed, at most */
    struct string_table strings;
    ProtobufCBinaryData *texts;
    size_t text_capacity;
    struct {
        uint32_t number;
        uint32_t index_plus_one;
    } cache[STACKS_TEXT_CACHE_SIZE];
};

/* False if there is no memory for so many threads. It can always be finished without any. */
bool stacks_message_begin(struct stacks_message *message, size_t most_threads);

/* The entry says NOT_SAMPLED until the caller fills it in. */
Profd__ThreadStack *stacks_message_add(struct stacks_message *message, pid_t tid);

/* Like that, with the thread's frames. NULL if the message has no room for them. */
Profd__ThreadStack *stacks_message_add_stack(struct stacks_message *message,
                                             const struct python_reader *reader,
                                             const struct python_thread *thread, const char *name,
                                             const char *system_call);

/* It packs to less than BATCH_MAX_PACKED_SIZE, and to no more than the second says. */
Profd__Stacks *stacks_message_finish(struct stacks_message *message);
size_t stacks_message_size(const struct stacks_message *message);

void stacks_message_free(struct stacks_message *message);
