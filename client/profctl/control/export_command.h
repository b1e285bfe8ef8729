/* The command line that exports a window of what a view reads, for the user to run. */
#pragma once

#include "client/profctl/control/view.h"

/* Appends a word so that a POSIX shell reads it back as it is. */
void shell_append_word(struct buffer *line, const char *word);

/* Appends `profctl export`, the view's sessions, and the options that find, align and filter them.
 */
void export_command_begin(struct buffer *line, const struct view *view);

/* The whole of it. The window is cut to the session. */
void export_command_append(struct buffer *line, const struct view *view, struct time_range window,
                           const char *file);
