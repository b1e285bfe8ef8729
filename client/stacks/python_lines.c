#include "client/stacks/python_lines.h"

/* The forms of an entry from 3.11 on. Those below FORM_SAME_LINE stay on the line too. */
enum {
    FORM_SAME_LINE = 10,
    FORM_NO_COLUMNS = 13,
    FORM_LONG = 14,
    FORM_NO_LINE = 15,
    ENTRY_START = 0x80,
    NUMBER_GOES_ON = 0x40,
};

static uint32_t line_number(int64_t line)
{
    return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}

/* 3.10 has pairs: how many bytes of code, and how far the line moves. */
static struct python_line find_in_pairs(struct text table, int64_t line, size_t instruction)
{
    size_t end = 0;
    for (size_t at = 0; at + 2 <= table.size; at += 2) {
        int8_t move = (int8_t)table.data[at + 1];
        bool has_line = move != INT8_MIN;
        end += (uint8_t)table.data[at];
        line += has_line ? move : 0;
        if (instruction * 2 < end)
            return (struct python_line){has_line ? line_number(line) : 0, false, true, at + 2};
    }
    return (struct python_line){.used = table.size};
}

/* Six bits in each byte, lowest first, and the very lowest is the sign. */
static int64_t signed_number(const uint8_t *bytes, size_t size)
{
    int64_t value = 0;
    for (size_t index = 0; index < MIN(size, 6); index++) {
        value |= (int64_t)(bytes[index] % NUMBER_GOES_ON) << (6 * index);
        if (!(bytes[index] & NUMBER_GOES_ON))
            break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

static struct python_line find_in_entries(struct text table, int64_t line, size_t instruction)
{
    const uint8_t *bytes = (const uint8_t *)table.data;
    size_t end = 0;
    bool is_prologue = true;
    for (size_t at = 0; at < table.size;) {
        int form = bytes[at] >> 3 & 0xf;
        end += (bytes[at] & 7U) + 1;
        at++;
        if (form == FORM_NO_COLUMNS || form == FORM_LONG)
            line += signed_number(bytes + at, table.size - at);
        else if (form > FORM_SAME_LINE && form != FORM_NO_LINE)
            line += form - FORM_SAME_LINE;
        is_prologue &= form == FORM_NO_LINE;
        while (at < table.size && !(bytes[at] & ENTRY_START))
            at++;
        if (instruction < end)
            return (struct python_line){form == FORM_NO_LINE ? 0 : line_number(line), is_prologue,
                                        true, at};
    }
    return (struct python_line){.used = table.size};
}

struct python_line python_line_find(int minor, struct text table, int first_line,
                                    size_t instruction)
{
    return minor == 10 ? find_in_pairs(table, first_line, instruction)
                       : find_in_entries(table, first_line, instruction);
}
