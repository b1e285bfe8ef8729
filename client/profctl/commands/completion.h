/*
 * `profctl --complete WORD... PREFIX`, which the shells' completions call. The words are those of
 * the command line between `profctl` and the one that is being typed.
 *
 * The first line says what the shell should add by itself: "nothing", "files", "folders", or
 * "command N" if another program's command line starts at word N, counted from 1. Each further line
 * is a candidate.
 */
#pragma once

#include "client/profctl/cli/options.h"

int completion_print(const struct command *const *commands, size_t command_count, char **words);
