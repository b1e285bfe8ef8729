/* The names of records. Equal names have equal addresses. */
#pragma once

#include "client/collectors/cupti/library.h"

/* Demangled. It lasts until names_forget_kernels. */
const char *names_of_kernel(const char *mangled);

bool names_are_too_many(void);
void names_forget_kernels(void);

/* Without its version, and for good. NULL for a call that is noise. */
const char *names_of_call(CUpti_CallbackDomain domain, uint32_t id);

/* No id of a call is this large, with room for later versions. */
enum {
    CALL_ID_LIMIT = 2048
};

/* These are spelt as PyTorch does, and last for good. */
const char *names_of_copy(unsigned copy_kind, unsigned source_kind, unsigned target_kind);
const char *names_of_memset(unsigned memory_kind);
const char *names_of_sync(unsigned type);
const char *names_of_overhead(unsigned kind);
const char *names_of_pool(unsigned memory_kind, unsigned device);
