/* The blocks whose allocation was recorded. Freeing any other would look like a fault. */
#pragma once

#include "common/base.h"

bool blocks_are_noted(void);
void blocks_note_alloc(const char *pool, const void *address, size_t size);
void blocks_note_free(const char *pool, const void *address);
