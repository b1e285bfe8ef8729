/* Keeping passwords and tokens out of what is stored and shared. */
#pragma once

#include "common/buffer.h"

/* It needs no quotes in a shell, and no escapes in JSON. */
#define REDACTED "REDACTED"

enum text_form {
    FORM_TEXT,
    FORM_ARGUMENTS,      /* with a NUL after each */
    FORM_COMMAND,        /* arguments for a shell, each bare or in single quotes */
    FORM_JSON_ARGUMENTS, /* an array of them */
    FORM_JSON,           /* each of its strings is a text */
};

/* Appends the text, still in its form, with REDACTED for each secret. Tells whether that changed
 * it. If memory runs out, `output` has failed. */
bool redact(struct buffer *output, struct text text, enum text_form form);
