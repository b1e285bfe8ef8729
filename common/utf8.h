/* Checking, repairing, cutting and showing text that came from a user. */
#pragma once

#include "common/buffer.h"

/* Ends a string that was cut. */
#define UTF8_CUT_MARK "\xe2\x80\xa6[cut]"
#define UTF8_CUT_MARK_SIZE (sizeof UTF8_CUT_MARK - 1)

/* The size of the well-formed character that starts `text`, or 0. */
size_t utf8_character_size(struct text text);

bool utf8_is_valid(struct text text);

/* Appends the text with U+FFFD in place of each byte that is not part of a character. */
void utf8_append_repaired(struct buffer *output, struct text text);

/* The same into `size` bytes with a NUL, cut and marked if it does not fit. */
void utf8_copy_repaired(char *destination, size_t size, struct text text);

/* Appends the text with escapes for whatever a terminal would act on instead of showing. */
void utf8_append_printable(struct buffer *output, struct text text);

/* A string on its way into at most `limit` bytes: what is kept, and whether the mark follows. */
struct cut_text {
    struct text kept;
    size_t size;
};

struct cut_text utf8_cut(struct text text, size_t limit);

/* The same for a C string, of which no more is read than is needed. */
static inline struct cut_text utf8_cut_string(const char *string, size_t limit)
{
    struct text text = {string, strnlen(string, limit + 1)};
    return LIKELY(text.size <= limit) ? (struct cut_text){text, text.size} : utf8_cut(text, limit);
}

static inline void utf8_copy_cut(char *destination, struct cut_text text)
{
    if (text.kept.size > 0)
        memcpy(destination, text.kept.data, text.kept.size);
    if (UNLIKELY(text.size > text.kept.size))
        memcpy(destination + text.kept.size, UTF8_CUT_MARK, UTF8_CUT_MARK_SIZE);
}
