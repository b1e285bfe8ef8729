#include "client/collectors/torch/process_group.h"

#include "client/collectors/torch/trial.h"

#include <string.h>

/* The std::type_info of a class with one base. */
struct class_info {
    const void *methods;
    const char *name;
    const struct class_info *base;
};

struct named_group {
    const void *group;
    const char *name;
};

static const struct class_info *group_class;
static const void *(*dynamic_cast_to)(const void *object, const struct class_info *from,
                                      const struct class_info *to, ptrdiff_t offset);
/* Both of libstdc++'s kinds of std::string begin with the address of their text. */
static const char *const *(*name_of_group)(const struct process_group *group);
static bool (*has_dispatch_mode)(void);
/* A c10::DispatchKeySet is passed as its one word. */
static bool (*thread_includes)(uint64_t keys);
static bool (*thread_excludes)(uint64_t keys);

/* Asking a group without a backend for its name would throw. */
static const struct process_group *as_group(const void *custom_object)
{
    const void *group = dynamic_cast_to(custom_object, group_class->base, group_class, 0);
    return group && FIELD_AT(size_t, group, layout.group_devices) > 0 ? group : NULL;
}

const struct process_group *process_group_in(const struct value *value)
{
    if (value->tag != layout.tag_object)
        return NULL;
    struct values slots = values_of_vector(value->pointer, layout.object_slots);
    bool is_custom = slots.count == 1 && slots.items[0].tag == layout.tag_capsule &&
                     slots.items[0].pointer != undefined_tensor;
    return is_custom ? as_group(slots.items[0].pointer) : NULL;
}

const char *process_group_name(const struct process_group *group)
{
    return *name_of_group(group);
}

int64_t process_group_size(const struct process_group *group)
{
    return FIELD_AT(int32_t, group, layout.group_size);
}

static bool has_subclass(struct values values)
{
    for (size_t index = 0; index < values.count; index++) {
        const struct tensor *tensor = value_tensor(&values.items[index]);
        if (tensor ? tensor_keys(tensor) & layout.key_python
                   : has_subclass(value_items(&values.items[index])))
            return true;
    }
    return false;
}

/* A dispatch mode or a tensor subclass takes the call in Python, and makes it again if anything is
 * to be sent. Fake tensors, as while torch.compile traces, send nothing even then. */
bool process_group_is_reached(struct values inputs)
{
    if (thread_includes(layout.key_meta))
        return false;
    return thread_excludes(layout.key_python) || (!has_dispatch_mode() && !has_subclass(inputs));
}

static bool has_its_name(const void *subject)
{
    const struct named_group *known = subject;
    const struct process_group *group = known->group ? as_group(known->group) : NULL;
    has_dispatch_mode();
    return !known->group || (group && strcmp(process_group_name(group), known->name) == 0);
}

const char *profd_torch_open_collectives(bool rehearses, const void *group, const char *name)
{
    group_class = library_symbol("_ZTIN4c10d12ProcessGroupE");
    dynamic_cast_to = library_symbol("__dynamic_cast");
    has_dispatch_mode = library_symbol("_ZN3c104impl21dispatch_mode_enabledEv");
    thread_includes =
        library_symbol("_ZN3c104impl31tls_is_dispatch_keyset_includedENS_14DispatchKeySetE");
    thread_excludes =
        library_symbol("_ZN3c104impl31tls_is_dispatch_keyset_excludedENS_14DispatchKeySetE");
    name_of_group = library_symbol("_ZNK4c10d12ProcessGroup12getGroupNameB5cxx11Ev");
    if (!name_of_group)
        name_of_group = library_symbol("_ZNK4c10d12ProcessGroup12getGroupNameEv");
    if (!group_class || !dynamic_cast_to || !has_dispatch_mode || !name_of_group ||
        !thread_includes || !thread_excludes)
        return "libtorch_cpu.so lacks a symbol for process groups";
    struct named_group known = {group, name};
    const char *failure = "a process group did not give its name";
    const char *reason = rehearses ? trial_in_child(has_its_name, &known, failure) : NULL;
    return reason || has_its_name(&known) ? reason : failure;
}
