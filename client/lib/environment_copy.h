/* The environment, for a helper thread. At any moment the program's setenv may free the array that
 * getenv walks. A copy's variables and their array are one block, for the caller to free. */
#pragma once

/* For one of the program's threads. NULL if there is no memory. */
char **environment_copy_directly(void);

/* For any thread. -EAGAIN if it changed meanwhile, and -EPERM if a sandbox forbids the copying. */
int environment_copy(char ***copy);
