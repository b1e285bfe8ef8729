/* Writing the page's data: JSON that can stand in a script element, with every text of bounded
 * size. A NULL key is for an item of a list. */
#pragma once

#include "common/buffer.h"

/* In bytes of the page, after escaping. */
enum {
    MOST_NAME_SIZE = 300,
    MOST_LABEL_SIZE = 80,
};

void data_open(struct buffer *data, const char *key, char bracket);
void data_close(struct buffer *data, char bracket);
void data_integer(struct buffer *data, const char *key, int64_t value);

/* A list, as an item of a list. */
void data_integers(struct buffer *data, const int64_t *values, size_t count);

/* Cut and marked if it would take more than `most_size`. */
void data_text(struct buffer *data, const char *key, struct text text, size_t most_size);
