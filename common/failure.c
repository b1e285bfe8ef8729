#include "common/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void failure_describe(struct failure *failure, const char *format, ...)
{
    /* Formatting into a copy lets a caller quote the earlier message. */
    struct failure described;
    int saved_errno = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(described.message, sizeof described.message, format, arguments);
    va_end(arguments);
    *failure = described;
    errno = saved_errno;
}
