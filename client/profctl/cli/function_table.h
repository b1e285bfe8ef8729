/* The functions of `stats`, for reading and as data. Each gives an exit status. */
#pragma once

#include "client/analysis/analysis.h"
#include "client/profctl/cli/options.h"

/* The title starts the line above the table. */
int function_table_print(const struct functions *functions, const char *title, size_t limit);

int function_table_print_data(const struct functions *functions, enum table_format format,
                              size_t limit);
