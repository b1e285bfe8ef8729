/* Each command is defined in the file of its name. */
#pragma once

#include "client/profctl/cli/messages.h"
#include "client/profctl/cli/options.h"

extern const struct command command_run;
extern const struct command command_start;
extern const struct command command_stop;
extern const struct command command_pause;
extern const struct command command_resume;
extern const struct command command_status;
extern const struct command command_jobs;
extern const struct command command_env;
extern const struct command command_relay;
extern const struct command command_list;
extern const struct command command_show;
extern const struct command command_path;
extern const struct command command_rm;
extern const struct command command_save;
extern const struct command command_import;
extern const struct command command_export;
extern const struct command command_query;
extern const struct command command_stats;
extern const struct command command_stacks;
extern const struct command command_shell;
extern const struct command command_open;
extern const struct command command_doctor;
extern const struct command command_diff;
extern const struct command command_top;
extern const struct command command_report;
