#include "client/profctl/commands/commands.h"

const struct command command_diff = {.name = "diff", .summary = ""};
