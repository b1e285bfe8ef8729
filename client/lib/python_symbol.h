/* The library links with no Python, and calls whichever the process has. */
#pragma once

#include <dlfcn.h>

/* NULL if there is none. The program's own dlerror does not find that failure. */
static inline void *python_symbol(const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);
    while (dlerror())
        continue;
    return symbol;
}
