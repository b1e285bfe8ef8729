/* One process's interpreter: where it is, and where its version keeps what. */
#pragma once

#include "client/stacks/python_symbols.h"

/* Offsets and sizes in bytes. scripts/python_layouts.py says what each is in each version. */
struct python_layout {
    uint32_t runtime_interpreters;
    uint32_t runtime_gil;

    uint32_t interpreter_next;
    uint32_t interpreter_threads;
    uint32_t interpreter_runtime;
    uint32_t interpreter_gil;
    uint32_t interpreter_garbage;

    uint32_t garbage_is_collecting;
    uint32_t garbage_totals_size; /* they end where that flag is, and grow with each collection */

    uint32_t gil_interval;
    uint32_t gil_holder;
    uint32_t gil_locked;
    uint32_t gil_switches;
    uint32_t gil_condition;

    uint32_t thread_previous;
    uint32_t thread_next;
    uint32_t thread_interpreter;
    uint32_t thread_top;  /* the innermost frame, or in 3.11 and 3.12 the loop that knows it */
    uint32_t thread_loop; /* the innermost call of the interpreter's loop, on the C stack */
    uint32_t thread_pthread;
    uint32_t thread_identity;   /* the tid, or in 3.10 a serial number */
    uint32_t thread_attachment; /* without a GIL, this says whether it runs Python */
    uint32_t loop_frame;

    uint32_t frame_previous;
    uint32_t frame_code;
    uint32_t frame_instruction;
    uint32_t frame_state;
    uint32_t frame_is_entry;
    uint32_t frame_owner;
    uint32_t frame_copy; /* without a GIL, each thread runs a copy of the instructions */
    uint32_t frame_size;
    uint32_t frame_object_size;

    uint32_t code_name;
    uint32_t code_file;
    uint32_t code_lines;
    uint32_t code_first_line;
    uint32_t code_flags;
    uint32_t code_copies;
    uint32_t code_size; /* from 3.11 on, the instructions follow */

    uint32_t object_type;
    uint32_t object_length;
    uint32_t type_name;
    uint32_t bytes_data;
    uint32_t string_state;
    uint32_t string_kind_shift;
    uint32_t string_ascii_size;
    uint32_t string_size;
};

/* No part of a thread, a frame or an object that is read reaches further. */
enum {
    PYTHON_MAX_HEADER_SIZE = 512
};

struct python_target {
    struct python_memory memory;
    uintptr_t symbols[PYTHON_SYMBOL_COUNT];
    int minor; /* of Python 3 */
    bool is_free_threaded;
    struct python_layout at;
};

/* Fails as python_reader_open does. Close its memory in any case. */
int python_target_open(struct python_target *target, pid_t pid, struct failure *failure);

/* Says that the interpreter is not laid out as its version should be, and gives -ENOTSUP. */
int python_target_refuse(const struct python_target *target, struct failure *failure);
