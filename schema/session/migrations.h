/* The .sql files of this folder, built into the program. */
#pragma once

/* Entry N takes a file from format version N to N + 1. NULL ends the list. */
extern const char *const schema_migrations[];
