/* Session files in whatever state the last daemon or a power cut has left them. */
#pragma once

#include "schema/writer/writer.h"

/* As NAME.damaged. Only the latest of each name is kept, and it counts towards the budget. */
void damaged_file_set_aside(const char *folder, const char *name, const char *why);

/* `settings` are for a new file. Those of an old one replace them, but for the retention. */
int recent_file_open(const char *folder, const struct session_clock *clock,
                     struct session_settings *settings, struct writer **result,
                     struct failure *failure);

/* Unless there is a file, leaves one as if a daemon had stopped that long ago. */
void recent_file_create_earlier(const char *folder, struct session_clock clock,
                                struct session_settings settings, int64_t age);
