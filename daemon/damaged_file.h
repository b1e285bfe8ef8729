/* Keeping a session's damaged file out of the way, as NAME.damaged. */
#pragma once

/* Only the latest of each name is kept, and it counts towards the folder's budget. */
void damaged_file_set_aside(const char *folder, const char *name, const char *why);
