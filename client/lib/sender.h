/* The one helper thread of a process, and the calls that do its work without waiting for it. */
#pragma once

#include "common/base.h"

int sender_start(bool is_forked);

/* At most one system call for each time that the sender goes to sleep. */
void sender_wake(void);

/* Whether waiting for room in a ring could ever end. */
bool sender_is_draining(void);

int sender_flush(int64_t deadline);
void sender_at_exit(void);

void sender_lock(void);
void sender_unlock(void);

/* For a forked child, or a start that failed: there is no thread to stop. */
void sender_drop(void);
