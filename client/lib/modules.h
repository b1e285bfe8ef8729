/* The program and the libraries that it has loaded. */
#pragma once

#include "proto/profd.pb-c.h"

#include <stdbool.h>

/* Looks for libraries loaded since the last look. Takes the loader's lock, so hold no lock of
 * ours that a thread inside the loader could want. With `may_wait` false it gives up if another
 * thread is looking. */
void modules_scan(bool may_wait);

/* Every module seen so far, in the order of seeing. The list is only ever appended to. */
Profd__Module **modules_list(size_t *count);

/* The file that this copy of libprofd is in. */
const char *modules_own_path(void);

/* Keeps dlclose from unmapping a plug-in that has libprofd linked in. */
void modules_pin_library(void);

void modules_before_fork(void);
void modules_after_fork(void);
void modules_drop(void);
