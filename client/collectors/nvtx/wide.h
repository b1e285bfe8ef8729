/* Wide strings as UTF-8, whatever the program's locale. */
#pragma once

#include "common/base.h"

/* Just over libprofd's limit, so that it still cuts and marks a longer one. */
#define LONGEST_TEXT (64 * KIB + 1)

/* Room for one converted string, until the end of the block. */
struct narrowed {
    char *allocated;
    char small[256];
};

#define NARROWED(name)                                                                             \
    CLEANUP(narrowed_free) struct narrowed name;                                                   \
    (name).allocated = NULL

/* NULL for NULL. What is no character becomes U+FFFD. Both functions keep errno. */
const char *narrow(struct narrowed *room, const wchar_t *wide);
void narrowed_free(struct narrowed *room);
