#include "common/command_line.h"

#include "common/redact.h"
#include "common/utf8.h"

#include <stdio.h>

void command_line_read(struct buffer *arguments, pid_t pid, size_t limit)
{
    char path[64] = "/proc/self/cmdline";
    if (pid != 0)
        snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    /* More is read than is kept, as only the @ after a password may show that it is one. */
    AUTO_BUFFER whole = {0};
    buffer_read_file(&whole, path, 2 * limit);
    redact(arguments, buffer_text(&whole), FORM_ARGUMENTS);
    struct cut_text cut = utf8_cut(buffer_text(arguments), limit);
    arguments->size = cut.kept.size;
    if (cut.size > cut.kept.size || whole.size == 2 * limit)
        buffer_append_string(arguments, UTF8_CUT_MARK);
}
