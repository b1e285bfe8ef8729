/* PyTorch's own functions, by their mangled names, which also fix the types of their parameters. */
#pragma once

#include "client/collectors/torch/collector.h"
#include "client/collectors/torch/returned_objects.h"

enum scope {
    SCOPE_OPERATOR = 0,
    SCOPE_BACKWARD = 1,
    SCOPE_SCRIPT = 2,
    SCOPE_RANGE = 7,
    SCOPE_COUNT = 10,
};

enum needs {
    NEEDS_NOTHING,
    NEEDS_INPUTS,
    NEEDS_INPUTS_AND_IDS,
};

/* An at::RecordFunctionCallback. */
struct callback {
    any_function *begin; /* takes a call, and returns a std::unique_ptr */
    void (*end)(const struct call *call, void *context);
    double probability;
    bool scopes[SCOPE_COUNT];
    bool needs_inputs;
    bool needs_outputs;
    bool needs_ids;
    char zeros_for_later_fields[91];
};

/* The std::vector at the start of an at::RecordFunctionTLS. */
struct callback_list {
    const char *start;
    const char *end;
};

struct pytorch {
    const char *(*name_of)(const struct call *call);
    uint64_t (*next_sequence)(void);
    uint64_t (*thread)(void);
    /* A processor takes the callback either by its address or on the stack, so it gets both. */
    uint64_t (*add_callback)(const struct callback *address, struct callback callback);
    uint64_t (*add_thread_callback)(const struct callback *address, struct callback callback);
    const struct callback_list *(*thread_callbacks)(void);
    void (*remove_callback)(uint64_t handle);
    void (*disable_callback)(uint64_t handle);
    void (*enable_callback)(uint64_t handle);
    bool (*shows_calls)(void);
    void (*show_calls)(bool shows);
    void (*make_call)(struct call *room, uint8_t scope);
    void (*make_async)(struct call *call);
    void (*begin_call)(struct call *call);
    void (*destroy_call)(struct call *call);
};

extern __attribute__((visibility("hidden"))) struct pytorch pytorch;

/* Fills in `pytorch`. NULL, or the reason why it cannot. */
const char *library_open(void);

/* A symbol of a library that the job has loaded, or of one that it needs. Else NULL. */
void *library_symbol_in(const char *library, const char *name);

static inline void *library_symbol(const char *name)
{
    return library_symbol_in("libtorch_cpu.so", name);
}

struct callback library_callback(any_function *begin, void (*end)(const struct call *, void *),
                                 enum needs needs);
