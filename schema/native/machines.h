/* What unwinding must know of a kind of processor. */
#pragma once

#include "common/text.h"

struct call {
    bool is_call;
    bool is_direct;
    int64_t distance; /* of a direct one's target, from the return address */
};

struct machine {
    const char *name;
    unsigned stack_pointer; /* as DWARF numbers it */

    /* The call that ends where these bytes do. */
    struct call (*call_before)(const uint8_t bytes[8]);

    /* Whether these bytes only jump on, as those of a PLT do. */
    bool (*is_stub)(struct text code);

    /* The room that a function with a frame pointer takes below its saved registers; -1 if that
     * varies or is not known. */
    int64_t (*room_for_locals)(struct text function);
};

/* NULL if it is not known. */
const struct machine *machine_named(const char *name);
