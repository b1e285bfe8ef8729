/* A file's call frame information for one place, applied to a dump. */
#pragma once

#include "schema/native/code_file.h"
#include "schema/native/native_dump.h"

enum {
    REGISTER_COUNT = 32
};

/* In the terms of a dump's words, so 0 is unknown. */
struct registers {
    uint64_t values[REGISTER_COUNT];
};

struct frame_rules {
    struct Dwarf_Frame_s *frame;
    int return_register;
    bool is_signal; /* the frame before it was interrupted, and made no call */
};

/* False if the file says nothing of the address. */
bool frame_rules_find(struct frame_rules *rules, const struct code_file *file, uint64_t address);
void frame_rules_free(struct frame_rules *rules);

/* The frame's base, which is the caller's stack pointer; 0 if the registers do not tell. */
uint64_t frame_rules_base(const struct frame_rules *rules, const struct native_dump *dump,
                          const struct registers *registers);

/* The caller's registers, but for its stack pointer. */
struct registers frame_rules_restore(const struct frame_rules *rules,
                                     const struct native_dump *dump,
                                     const struct registers *registers, uint64_t base);

/* How far below the base a register is saved; 0 if it is not, or by a rule that is not that plain.
 */
uint64_t frame_rules_depth_of(const struct frame_rules *rules, int number);

/* Whether it is a thread's first frame. */
bool frame_rules_have_no_caller(const struct frame_rules *rules);
