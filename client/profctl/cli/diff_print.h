/* A comparison in sections for reading, or as one table for programs. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/table.h"

/* `limit` is for each section. It gives an exit status. */
int diff_print(struct diff *diff, enum table_format format, size_t limit);
