/* The names of operators and backward nodes, each with what follows from it. */
#pragma once

#include "client/include/profd.h"
#include "common/base.h"

struct operator_name {
    profd_name_t handle;
    bool is_nested; /* it ends where it began, inside whatever was open then */
    bool is_collective;
    bool is_builtin; /* so that its schema, and the name in that, are never freed */
    char text[];
};

/* NULL if there is no room for it. */
const struct operator_name *names_find(const char *text, bool is_backward);
