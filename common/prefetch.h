/* Asking for memory ahead of a store. Any address will do. */
#pragma once

static inline void prefetch_to_write(const void *place)
{
    /* For x86-64 in general, compilers would ask for the memory only to read it. */
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(place));
#else
    __builtin_prefetch(place, 1);
#endif
}
