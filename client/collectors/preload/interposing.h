/* Standing between a program and a function of the C library. */
#pragma once

#include "common/base.h"

#include <dlfcn.h>

#define EXPORTED __attribute__((visibility("default")))

static inline void *find_next(void **known, const char *name)
{
    if (!LOAD_RELAXED(*known))
        STORE_RELAXED(*known, dlsym(RTLD_NEXT, name));
    return LOAD_RELAXED(*known);
}

/* The function that the program would have called without this library. */
#define NEXT(name) ((__typeof__(name) *)find_next(&next_##name, #name))

/* Declares one. It is found as the library loads: later, dlsym could wait for a dlopen that waits
 * for the caller. */
#define INTERPOSES(name)                                                                           \
    static void *next_##name;                                                                      \
    __attribute__((constructor)) static void find_next_##name(void)                                \
    {                                                                                              \
        find_next(&next_##name, #name);                                                            \
    }
