/* The environment, for a helper thread. At any moment the program's setenv may free the array that
 * getenv walks. */
#pragma once

/* The variables and their array are one block for the caller to free. NULL if none could be made.
 */
char **environment_copy(void);
