/* An export in a file that never has a name, and so vanishes however the process ends. */
#pragma once

#include "client/profctl/control/view.h"

struct trace_file {
    int file;
    int64_t size;
};

/* Returns an exit status. */
int trace_file_export(struct view *view, struct trace_file *trace);
