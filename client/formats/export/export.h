/* Writing a view to a file. Each int is an exit status. */
#pragma once

#include "client/formats/files/file_type.h"
#include "client/formats/files/output.h"
#include "client/profctl/control/view.h"
#include "schema/session/gaps.h"

enum export_format {
    EXPORT_CHROME = FILE_CHROME,
    EXPORT_PERFETTO = FILE_PERFETTO,
    EXPORT_SQLITE = FILE_SQLITE,
};

/* Chooses the format from the arguments, and opens their output, before any long work. */
int export_prepare(const struct arguments *arguments, enum export_format *format,
                   struct output *output);

/* Writes the file, and says what it holds and what it misses. */
int export_view(struct view *view, enum export_format format, struct output *output);

/* series.c and ranks.c. Each is a whole export to several files, whose names it prints. */
int export_series(const struct arguments *arguments);
int export_ranks(const struct arguments *arguments, const char *path);

/* ---- The parts of an export ---- */

int export_choose_format(const struct arguments *arguments, enum export_format *format);

/* At once, so that a script can start on one file while the next is being written. */
void export_print_path(const char *path);

/* One file of an export by rank. All have the same base. */
struct rank_file {
    int64_t base;
    int64_t rank;
    int64_t world_size; /* 0 if it is not known */
};

/* What a format's writer hands back. A failure is left in the reader or the output. */
struct export_result {
    int64_t events;
    int64_t flows_left_out;
    int64_t samples_left_out;
    struct gap *gaps;
    size_t gap_count;
};

/* Zeroed memory may be discarded. */
struct draft {
    enum export_format format;
    const struct rank_file *rank_file; /* NULL for any other file */
    struct export_result result;
};

#define AUTO_DRAFT CLEANUP(draft_free) struct draft

/* export_view in two halves. Between them the file has its size, and can still be discarded. */
int draft_write(struct draft *draft, struct view *view, struct output *output);
int draft_publish(struct draft *draft, struct view *view, struct output *output);
void draft_free(struct draft *draft);

/* The `baseTimeNanoseconds` that a trace of the view would have. */
int64_t export_find_base(struct view *view);

struct encoding;
void export_timeline(struct view *view, const struct encoding *encoding,
                     const struct rank_file *rank_file, struct output *output,
                     struct export_result *result);
int export_sqlite(struct view *view, struct output *output, struct export_result *result);
