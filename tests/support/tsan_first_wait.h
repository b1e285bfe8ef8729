/* Put before every file of a ThreadSanitizer build. GCC 12's runtime sets up a thread's record of
 * signals at its first wait, and loses a signal that comes during that. So the main thread waits
 * once before it has any handlers. */
#pragma once

#include <poll.h>

__attribute__((constructor)) static void tsan_first_wait(void)
{
    poll((struct pollfd *)0, 0, 0);
}
