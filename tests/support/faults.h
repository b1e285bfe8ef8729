/* Faults for the programs that a test starts, and ways to see how those bear them. */
#pragma once

#include "tests/programs/fault_shim.h"
#include "tests/support/sandbox.h"

/* Programs started between these two have tests/programs/fault_shim.c, and obey the result. */
struct faults *shim_begin(void);
void shim_end(void);

struct faults *daemon_start_with_shim(void);

/* Like daemon_start, through a command that ends by executing its further arguments. */
void daemon_start_through(const char *const *wrapper);

/* What the running daemon has logged so far. */
const char *daemon_log(void);

size_t count_occurrences(const char *text, const char *part);

/* The most memory that it has had resident. */
int64_t peak_kib_of(pid_t pid);

/* Mounts a tmpfs on a new folder, for this test and its programs alone, or skips the test. The
 * suite's teardown must be small_disk_leave. */
void small_disk_mount(const char *folder, size_t size);
void small_disk_leave(void);

/* Takes all the room that is left, and gives it back. */
void small_disk_fill(void);
void small_disk_free(void);
