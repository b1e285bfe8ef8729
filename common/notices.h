/* What library code has to tell the user besides its result. The caller shows it. */
#pragma once

#include "common/buffer.h"

#include <errno.h>

/* Zeroed memory is empty. */
struct notices {
    struct buffer lines; /* each is a byte of `enum notice_kind`, its text and a NUL */

    /* May be NULL. A `total` of 0 is unknown. */
    void (*on_progress)(const char *what, uint64_t done, uint64_t total);
};

enum notice_kind {
    NOTICE_MAIN = 1,
    NOTICE_DETAIL, /* of the one before */
};

void notices_add(struct notices *notices, enum notice_kind kind, const char *format, ...)
    PRINTF_LIKE(3);

#define NOTICE(notices, ...) notices_add(notices, NOTICE_MAIN, __VA_ARGS__)
#define NOTICE_MORE(notices, ...) notices_add(notices, NOTICE_DETAIL, __VA_ARGS__)

/* Notes why a call fails, and gives `code`, a negative errno. -EINVAL means that the request itself
 * is at fault, and not the files. */
#define FAIL_WITH_NOTICE(notices, code, ...) (NOTICE(notices, __VA_ARGS__), (code))

static inline void notices_progress(const struct notices *notices, const char *what, uint64_t done,
                                    uint64_t total)
{
    if (notices->on_progress)
        notices->on_progress(what, done, total);
}

void notices_free(struct notices *notices);
