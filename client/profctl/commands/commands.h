/* Each command is defined in the file of its name, and listed in main.c. */
#pragma once

#include "client/profctl/cli/messages.h"
#include "client/profctl/cli/options.h"

/* `profctl --complete`, for the shells; see completion.c. */
int completion_print(const struct command *const *commands, size_t command_count, char **words);
