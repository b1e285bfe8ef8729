/* Decodes a code object's table of lines. */
#pragma once

#include "common/text.h"

struct python_line {
    uint32_t number;  /* 0 if the instruction has none */
    bool is_prologue; /* neither it nor any before it has a line, so Python hides the frame */
    bool is_found;    /* or else the table ended first */
    size_t used;      /* how many of the table's bytes led to this */
};

/* `instruction` counts units of two bytes. */
struct python_line python_line_find(int minor, struct text table, int first_line,
                                    size_t instruction);
