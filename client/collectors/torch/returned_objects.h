/* Functions that return a C++ object. Their caller has room for it, and passes its address in a way
 * that C cannot express for an object of unknown size. Here it is the first parameter. */
#pragma once

#include "common/base.h"

#if defined(__x86_64__) || defined(__aarch64__)
#define CAN_RETURN_OBJECTS true
#else
#define CAN_RETURN_OBJECTS false
#endif

typedef void any_function(void);

#ifdef __aarch64__

/* The address is in x8. `hint 34` marks the target of an indirect call. */
#define DEFINE_ENTRY_(name, instructions)                                                          \
    __asm__(".pushsection .text." #name ",\"ax\"\n.balign 4\n.globl " #name "\n.hidden " #name     \
            "\n.type " #name ",%function\n" #name ":\nhint 34\n" instructions "\n.popsection")

#define RETURNS_OBJECT(function)                                                                   \
    __attribute__((used, visibility("hidden"))) extern __typeof__(function) function##_body        \
        __attribute__((alias(#function)));                                                         \
    __attribute__((visibility("hidden"))) any_function function##_entry;                           \
    DEFINE_ENTRY_(function##_entry, "mov x2, x1\nmov x1, x0\nmov x0, x8\nb " #function "_body")

#define ENTRY_OF(function) function##_entry

#else

/* Follows a function of at most three parameters, which returns the first. */
#define RETURNS_OBJECT(function) _Static_assert(true, #function)

/* What C++ may call in place of that function. */
#define ENTRY_OF(function) ((any_function *)(function))

#endif

void call_returning_object(void *result, void *self, size_t argument, any_function *method);
