/* The user's browser: what it is to show, how it reaches this host, and starting it. */
#pragma once

#include "common/notices.h"

#include <sys/types.h>

/* ui_address.c. The Perfetto UI that was typed, which may be NULL; else PROFD_UI, else the public
 * one. */
int ui_address_choose(const char *typed, const char **address, struct notices *notices);

/* forward.c. Under SSH, and without a display, since sudo and containers drop the signs of SSH. */
bool forward_is_likely_needed(void);

/* How a browser on another machine reaches a port on this one's loopback. */
void forward_explain(uint16_t port, struct notices *notices);

bool browser_has_display(void);

/* Whether BROWSER names one, or there is a display for xdg-open. */
bool browser_exists(void);

/* Gives its pid, or 0. A failure is only a notice, as the address can be opened by hand. The
 * address must hold nothing that a shell would act on. */
pid_t browser_start(const char *address, struct notices *notices);

/* Once it has ended, sets the pid to 0, and gives a notice if it failed. */
bool browser_is_running(pid_t *browser, struct notices *notices);
