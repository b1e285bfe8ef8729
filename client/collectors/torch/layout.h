/* Where this PyTorch keeps what the collector reads. profd/torch/_layout.py finds each value by
 * looking into objects whose contents it knows, before the part that needs it is switched on. */
#pragma once

#include "common/base.h"

/* Those that every operator needs come first, in one cache line. */
#define LAYOUT_FIELDS(FIELD)                                                                       \
    /* Offsets in an at::RecordFunction */                                                         \
    FIELD(call_scope)                                                                              \
    FIELD(call_is_async)                                                                           \
    FIELD(call_sequence)                                                                           \
    FIELD(call_thread)                                                                             \
    FIELD(call_forward_thread)                                                                     \
    FIELD(call_has_schema)                                                                         \
    FIELD(call_inputs)                                                                             \
    FIELD(call_handle)                                                                             \
    /* Tags of a c10::IValue, and the offsets of the vectors in a list and an object */            \
    FIELD(tag_tensor)                                                                              \
    FIELD(tag_integer)                                                                             \
    FIELD(tag_list)                                                                                \
    FIELD(tag_object)                                                                              \
    FIELD(tag_capsule)                                                                             \
    FIELD(list_items)                                                                              \
    FIELD(object_slots)                                                                            \
    /* Offsets in a c10::TensorImpl, the last in bits */                                           \
    FIELD(tensor_sizes)                                                                            \
    FIELD(tensor_type)                                                                             \
    FIELD(tensor_keys)                                                                             \
    FIELD(tensor_extras)                                                                           \
    FIELD(tensor_computes_sizes)                                                                   \
    /* Masks for a c10::DispatchKeySet */                                                          \
    FIELD(key_nested)                                                                              \
    FIELD(key_python)                                                                              \
    FIELD(key_meta)                                                                                \
    FIELD(key_cpu)                                                                                 \
    /* For a loss: all keys of a plain tensor on the CPU, the offset of the c10::TensorImpl in a   \
     * torch.Tensor, and offsets in that and in its c10::StorageImpl */                            \
    FIELD(keys_plain)                                                                              \
    FIELD(python_tensor)                                                                           \
    FIELD(tensor_count)                                                                            \
    FIELD(tensor_start)                                                                            \
    FIELD(tensor_storage)                                                                          \
    FIELD(storage_items)                                                                           \
    FIELD(storage_size)                                                                            \
    /* Offsets in a c10d::ProcessGroup */                                                          \
    FIELD(group_size)                                                                              \
    FIELD(group_devices)

struct layout {
#define DECLARE_FIELD(name) uint64_t name;
    LAYOUT_FIELDS(DECLARE_FIELD)
#undef DECLARE_FIELD
};

extern __attribute__((visibility("hidden"))) struct layout layout;

#define FIELD_AT(type, object, offset)                                                             \
    (*(const __typeof__(type) *)(const void *)((const char *)(object) + (offset)))
