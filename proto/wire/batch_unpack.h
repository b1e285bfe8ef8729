/*
 * Unpacks the frames that carry batches, which are nearly all that a daemon receives. protobuf-c
 * reads each packed column twice, a byte at a time, which would be a sixth of the daemon's work.
 */
#pragma once

#include "proto/wire/frame.h"

/* Gives what frame_unpack would, but that strings may point into `body`. The arena must be empty.
 */
Profd__ToDaemon *batch_unpack(struct message_arena *arena, struct text body);

/* A glance at `commit_now`, which sees it only if the fields are in order. */
bool batch_is_urgent(struct text body);
