/* Starting the user's browser. A failure is only a notice, as the address can be opened by hand. */
#pragma once

#include "common/notices.h"

#include <sys/types.h>

struct browser {
    pid_t pid; /* 0 if it is not running */
};

bool browser_has_display(void);

/* Whether BROWSER names one, or there is a display for xdg-open. */
bool browser_exists(void);

/* The address must hold nothing that a shell would act on. */
void browser_start(struct browser *browser, const char *address, struct notices *notices);

/* Gives a notice, once, if it has failed. */
bool browser_is_running(struct browser *browser, struct notices *notices);
