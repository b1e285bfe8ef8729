/* What libprofd offers collectors of ranges, such as NVTX's, beyond profd.h. It is not installed.
 */
#pragma once

#include "client/include/profd.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * A range is a span that profd_end passes over, and that only a pop with its key ends. A key is not
 * 0, and differs from those of the thread's other open ranges. Returns whether the range is being
 * recorded, and so may be given arguments.
 */
PROFD_FUNCTION_ bool profd_collector_push(uint64_t key, profd_name_t name);
PROFD_FUNCTION_ bool profd_collector_push_text(uint64_t key, const char *category,
                                               const char *name);

/* Does nothing for a range that was too deep, or that a forked child's parent pushed. */
PROFD_FUNCTION_ void profd_collector_pop(uint64_t key);

/* Counts the end of something that never began. */
PROFD_FUNCTION_ void profd_collector_stray_end(void);

/* An instant for which no handle is kept. */
PROFD_FUNCTION_ void profd_collector_mark(const char *category, const char *name);

/* Names any living thread of the process for profd alone: the kernel's name for it stays. */
PROFD_FUNCTION_ void profd_collector_name_thread(uint32_t tid, profd_name_t name);

#ifdef __cplusplus
}
#endif
