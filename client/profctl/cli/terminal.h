/* The whole screen of the terminal on standard output. However the process ends or is suspended,
 * short of SIGKILL or SIGSTOP, the terminal is first put back as it was. */
#pragma once

#include "client/profctl/cli/grid.h"

bool terminal_has_screen(void);

/* An empty page. Its size has no limit unless standard output is a terminal. */
struct page terminal_page(void);

void terminal_enter(void);
void terminal_leave(void);

void terminal_show(const struct page *page);

enum terminal_event {
    TERMINAL_TIME_IS_UP,
    TERMINAL_NEEDS_DRAWING,
    TERMINAL_QUIT,
};

/* The deadline is on the monotonic clock. */
enum terminal_event terminal_wait(int64_t deadline);
