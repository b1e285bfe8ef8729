/* Reading a call's inputs. Nothing here runs PyTorch's code, which could throw, or the job's. */
#pragma once

#include "client/collectors/torch/call.h"

/* A c10::TensorImpl. */
struct tensor;

/* A c10::IValue. */
struct value {
    union {
        int64_t integer;
        const struct tensor *tensor;
        const void *pointer;
    };
    uint32_t tag;
};

struct values {
    const struct value *items;
    size_t count;
};

struct sizes {
    const int64_t *items;
    size_t count;
};

enum {
    TYPE_FLOAT = 6
};

struct element_type {
    const char *name;
    int64_t size;
};

extern __attribute__((visibility("hidden"))) const struct tensor *undefined_tensor;

/* Only while the call begins. There are none unless a callback needs them. */
static inline struct values call_inputs(const struct call *call)
{
    return FIELD_AT(struct values, call, layout.call_inputs);
}

static inline struct values values_of_vector(const void *owner, size_t offset)
{
    const struct value *const *ends = &FIELD_AT(const struct value *, owner, offset);
    return (struct values){ends[0], (size_t)(ends[1] - ends[0])};
}

/* None unless it is a list. */
static inline struct values value_items(const struct value *value)
{
    return value->tag == layout.tag_list ? values_of_vector(value->pointer, layout.list_items)
                                         : (struct values){0};
}

static inline bool value_is_tensor(const struct value *value)
{
    return value->tag == layout.tag_tensor;
}

/* NULL unless it is a tensor that is defined. */
static inline const struct tensor *value_tensor(const struct value *value)
{
    return value_is_tensor(value) && value->tensor != undefined_tensor ? value->tensor : NULL;
}

static inline uint64_t tensor_keys(const struct tensor *tensor)
{
    return FIELD_AT(uint64_t, tensor, layout.tensor_keys);
}

/* A nested tensor has no plain sizes, and a symbolic one keeps them among its extras. Others that
 * compute their sizes, as functional and lazy ones do, also keep them in the usual place. */
static inline bool tensor_lacks_sizes(const struct tensor *tensor)
{
    uint64_t bit = layout.tensor_computes_sizes;
    if (!(FIELD_AT(uint8_t, tensor, bit / 8) >> bit % 8 & 1))
        return false;
    return tensor_keys(tensor) & layout.key_nested ||
           FIELD_AT(const void *, tensor, layout.tensor_extras);
}

static inline struct sizes tensor_sizes(const struct tensor *tensor)
{
    enum {
        MOST_INLINE = 5
    };
    size_t count = FIELD_AT(size_t, tensor, layout.tensor_sizes);
    size_t after = layout.tensor_sizes + sizeof count;
    return (struct sizes){count <= MOST_INLINE ? &FIELD_AT(int64_t, tensor, after)
                                               : FIELD_AT(const int64_t *, tensor, after),
                          count};
}

/* NULL for a type that is newer than the collector. */
const struct element_type *tensor_type(const struct tensor *tensor);
