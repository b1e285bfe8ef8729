/* The table behind profd_name. It is private memory, so a forked child inherits it; the region
 * holds a copy for the reader. */
#pragma once

#include "proto/shm/region.h"

/* Starts or, with NULL, stops copying names into a region. */
void names_copy_to(struct region_header *header);

void names_lock(void);
void names_unlock(void);

void names_before_fork(void);
void names_drop_copy(void); /* in the child, before the next */
void names_after_fork(void);

/* Holds the table to this many bytes, or to those that it has if they are more. Returns which. */
size_t names_limit(size_t most);
