/* The one helper thread of a process, and the calls that do its work without waiting for it. */
#pragma once

#include "common/base.h"
#include "proto/profd.pb-c.h"

int sender_start(bool is_forked);

/* At most one system call for each time that the sender goes to sleep. */
void sender_wake(void);

/* Whether waiting for room in a ring could ever end. */
bool sender_is_draining(void);

int sender_flush(int64_t deadline);

/* Waits, if a daemon is there, until it has said what it wants. */
void sender_await_control(int64_t deadline);

/* Puts the report in the queue, with a batch. -ENOBUFS if there is no room by the deadline, and
 * -ENOTCONN if nothing records. */
int sender_send_gpu(Profd__Gpu *report, int64_t deadline);

/* Ends the thread, and starts it again. */
bool sender_dismiss(void);
void sender_recall(void);

void sender_at_exit(void);

void sender_lock(void);
void sender_unlock(void);

/* For a forked child, or a start that failed: there is no thread to stop. */
void sender_drop(void);
