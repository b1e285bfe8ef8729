/* The command line that exports a window of what a view reads, for the user to run. */
#pragma once

#include "client/profctl/control/view.h"

/* Appends `profctl export`, the view's sessions, and the options that find, align and filter them.
 */
void export_command_begin(struct buffer *line, const struct view *view);

/* The same for another command that reads sessions. */
void view_command_begin(struct buffer *line, const char *command, const struct view *view);
