/* The names of operators and backward nodes, each with what follows from it. */
#pragma once

#include "client/include/profd.h"
#include "common/base.h"

#include <string.h>

/* It never changes and is never freed, so that threads share it without a lock. */
struct operator_name {
    const char *lasting; /* the text in a schema that is never freed; if NULL, `text` has it */
    profd_name_t handle;
    bool is_nested; /* it ends where it began, inside whatever was open then */
    bool is_collective;
    _Alignas(8) char text[];
};

/* A name's place in the store. The one at 0 is all zeros, and no name. */
typedef uint16_t name_id;

enum {
    NAME_UNIT = sizeof(struct operator_name),
    NAME_UNITS = UINT16_MAX + 1,
};

extern __attribute__((visibility("hidden"))) char names_store[NAME_UNITS * NAME_UNIT];

static inline const struct operator_name *name_at(name_id id)
{
    return (const void *)&names_store[(size_t)id * NAME_UNIT];
}

static inline bool name_is(name_id id, const char *text)
{
    const struct operator_name *name = name_at(id);
    return name->lasting == text || (!name->lasting && id != 0 && strcmp(name->text, text) == 0);
}

/* 0 if there is no room for it. */
name_id names_find(const char *text, bool is_in_schema, bool is_backward);
