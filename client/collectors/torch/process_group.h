/* Reading a c10d::ProcessGroup, and the dispatcher's state that decides whether a call reaches it.
 */
#pragma once

#include "client/collectors/torch/values.h"

struct process_group;

/* NULL unless the value holds a group that has a backend. */
const struct process_group *process_group_in(const struct value *value);

const char *process_group_name(const struct process_group *group);
int64_t process_group_size(const struct process_group *group);

/* Whether a call that this thread makes now with these inputs will send anything. */
bool process_group_is_reached(struct values inputs);
