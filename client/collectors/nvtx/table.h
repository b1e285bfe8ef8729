/*
 * The strings that the collector must remember. The table only grows, up to a fixed size, and takes
 * no lock, so a fork may come at any moment.
 */
#pragma once

#include "common/text.h"

struct entry {
    uint32_t next;
    uint32_t scope;
    uint32_t size;
    uint32_t value; /* the user's, 0 at first, to be read and written atomically */
    char text[];    /* ends in a NUL */
};

/* Scopes below these are domains' numbers. These keep some room when the others have none. */
enum {
    SCOPE_DOMAIN = 1 << 30,
    SCOPE_CATEGORY,
    SCOPE_CATEGORY_NAME,
};

/* NULL if it is not there. */
struct entry *table_find(uint32_t scope, struct text text);

/* NULL if the table is full. */
struct entry *table_intern(uint32_t scope, struct text text);

/* A number that is not 0, and the way back. */
uint32_t table_place_of(const struct entry *entry);
struct entry *table_at(uint32_t place);

/* NULL for a handle that points outside the table. */
struct entry *table_entry_of(const void *handle);
