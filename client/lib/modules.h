/* The program and the libraries that it has loaded. */
#pragma once

#include "common/buffer.h"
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

/* Between these two a thread may be in the loader, and no fork catches it there. The first returns
 * a number that changes whenever a library is loaded. */
uint64_t modules_lock(void);
void modules_unlock(void);

/* Outside all modules, the texts are empty and the offset is the address. */
struct module_place {
    uintptr_t offset;
    struct buffer path;
    struct buffer build_id;
};

/* Call it with the lock, and free the places' texts. */
void modules_locate(const uintptr_t *addresses, struct module_place *places, size_t count);
