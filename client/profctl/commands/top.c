#include "client/profctl/commands/commands.h"

const struct command command_top = {.name = "top", .summary = ""};
