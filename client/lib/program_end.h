/* A process lives for as long as any thread does, so the library's must not outlast the program's,
 * nor change how it ends. */
#pragma once

#include "common/base.h"

/* For a helper thread: whether only such threads are left. If the main thread did not end well, as
 * when a seccomp filter has killed it, the process then ends likewise, and this does not return. */
bool program_end_follow(void);
