/* A snapshot as people read it, and as programs do. */
#pragma once

#include "client/profctl/cli/grid.h"
#include "client/profctl/control/top_watch.h"

void frame_draw(const struct watch *watch, struct page *page);

/* A row for each process. Beginning gives an exit status. */
int frame_begin_table(struct table *table, enum table_format format);
void frame_add_to_table(const struct snapshot *snapshot, struct table *table);
