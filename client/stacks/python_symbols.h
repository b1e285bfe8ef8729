/* Finds the interpreter in a process. */
#pragma once

#include "client/stacks/python_memory.h"

enum python_symbol {
    PYTHON_INITIALIZE, /* any Python has it, and it marks the file that holds the interpreter */
    PYTHON_RUNTIME,
    PYTHON_VERSION, /* from 3.11 on */
    PYTHON_NEW_REF, /* from 3.10 on */
    PYTHON_CODE_TYPE,
    PYTHON_FRAME_TYPE,
    PYTHON_STRING_TYPE,
    PYTHON_SYMBOL_COUNT,
};

/* Fills in the addresses, with 0 for those that this Python lacks. -ENOENT if there is none. */
int python_symbols_find(struct python_memory *memory, uintptr_t symbols[PYTHON_SYMBOL_COUNT],
                        struct failure *failure);
