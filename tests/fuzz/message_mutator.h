/* Changes a protobuf message field by field. Changing its bytes nearly always breaks a size, or
 * leaves columns of different lengths, and the input is then refused at the door. */
#pragma once

#include "proto/wire/frame.h"

/* libFuzzer's own mutations, in place. Returns the new size. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

/* What it adds to the message lasts until the next call. */
void message_mutate(ProtobufCMessage *message, unsigned *seed);
