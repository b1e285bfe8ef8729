/* Reading an at::RecordFunction. */
#pragma once

#include "client/collectors/torch/layout.h"
#include "client/collectors/torch/library.h"

static inline enum scope call_scope(const struct call *call)
{
    return FIELD_AT(uint8_t, call, layout.call_scope);
}

static inline bool call_is_async(const struct call *call)
{
    return FIELD_AT(bool, call, layout.call_is_async);
}

/* That of the autograd node that it is, or that it would make. Else -1. */
static inline int64_t call_sequence(const struct call *call)
{
    return FIELD_AT(int64_t, call, layout.call_sequence);
}

/* PyTorch's number for the thread that made the call, which need not be the one that begins it. */
static inline uint64_t call_thread(const struct call *call)
{
    return FIELD_AT(uint64_t, call, layout.call_thread);
}

/* For a backward node, the thread that made the node. Else 0. */
static inline uint64_t call_forward_thread(const struct call *call)
{
    return FIELD_AT(uint64_t, call, layout.call_forward_thread);
}

/* Whether its name lies in an operator's schema, and not in the call. */
static inline bool call_has_schema(const struct call *call)
{
    return FIELD_AT(uint8_t, call, layout.call_has_schema) == 1;
}

/* It rises from call to call, while a callback needs ids. */
static inline uint64_t call_handle(const struct call *call)
{
    return FIELD_AT(uint64_t, call, layout.call_handle);
}
