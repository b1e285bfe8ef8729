#include "common/notices.h"

#include <stdarg.h>
#include <stdio.h>

void notices_add(struct notices *notices, enum notice_kind kind, const char *format, ...)
{
    char line[4096] = {(char)kind};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + 1, sizeof line - 1, format, arguments);
    va_end(arguments);
    buffer_append(&notices->lines, line, strlen(line) + 1);
}

void notices_free(struct notices *notices)
{
    buffer_free(&notices->lines);
}
