/* Packs a batch as frame_append does, but with its threads' columns written in one pass. */
#pragma once

#include "proto/wire/frame.h"

/* Packing needs this much room beyond the frame itself. */
#define BATCH_PACK_SLACK (512 * KIB)

/* Appends a ToDaemon frame. */
void batch_pack(struct buffer *frame, const Profd__Batch *batch);
