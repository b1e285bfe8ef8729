/* Writing a view to a file. Each int is an exit status. */
#pragma once

#include "client/profctl/export/output.h"
#include "client/profctl/view.h"

enum export_format {
    EXPORT_CHROME,
    EXPORT_SQLITE,
};

/* Chooses the format from the arguments, and opens their output, before any long work. */
int export_prepare(const struct arguments *arguments, enum export_format *format,
                   struct output *output);

/* Writes the file, and says what it holds and what it misses. */
int export_view(struct view *view, enum export_format format, struct output *output);

/* What a format's writer hands back. A failure is left in the reader or the output. */
struct export_result {
    int64_t events;
    int64_t flows_left_out;
    int64_t samples_left_out;
    struct gap *gaps;
    size_t gap_count;
};

void export_chrome(struct view *view, struct output *output, struct export_result *result);
int export_sqlite(struct view *view, struct output *output, struct export_result *result);
