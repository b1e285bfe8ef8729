#include "client/profctl/commands/commands.h"

const struct command command_report = {.name = "report", .summary = ""};
