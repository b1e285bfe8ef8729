/*
 * Samples Python's stacks, on the sender's thread. The daemon extends each thread's last sample
 * until it hears otherwise, so every message that these calls return must go into the queue.
 *
 * All of them need the sender's lock, unless they say otherwise.
 */
#pragma once

#include "client/lib/stacks_message.h"

/* For the sender's thread, without its lock. True if the next round has news for the sampler. */
bool sampler_prepare(void);

/* Starts or stops it. A `daemon_version` of 0 is not known yet. */
struct stacks_message *sampler_obey(bool is_recording, uint32_t daemon_version);

/* Makes the next sample a whole set. */
void sampler_describe_all(void);

/* When the next sample is to be taken; INT64_MAX if none is. */
int64_t sampler_due(void);

/* NULL if nothing has changed. Without room, it ends all runs and counts the loss. */
struct stacks_message *sampler_take(bool has_room);

/* If slots have passed unobserved, ends the runs that may be wrong for them. Any thread that is
 * about to tell the daemon that time has gone on calls it first. */
struct stacks_message *sampler_catch_up(bool has_room);

struct stacks_message *sampler_end_runs(void);

/* Whether the latest sample found any thread alive. */
bool sampler_sees_threads(void);

/* For as long as the lock is held. It skips no thread. NULL while nothing is sampled. */
struct python_reader *sampler_lend_reader(void);

/* For a forked child. */
void sampler_drop(void);
