/* A snapshot as people read it, and as programs do. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/grid.h"

/* `problem` is why the snapshot is not up to date, or empty. */
void frame_draw(const struct snapshot *snapshot, const char *state, const char *problem,
                struct page *page);

/* A row for each process. */
struct table frame_new_table(enum table_format format);
void frame_add_to_table(const struct snapshot *snapshot, struct table *table);
