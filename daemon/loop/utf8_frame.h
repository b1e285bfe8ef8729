/* Most protobuf libraries refuse a whole message for one `string` that is not UTF-8. protobuf-c
 * packs any bytes, and the daemon passes on names that the kernel or a size limit has cut. */
#pragma once

#include "proto/wire/frame.h"

/* As frame_append, with U+FFFD for each byte of a `string` that is not part of a character. */
int utf8_frame_append(struct buffer *output, const ProtobufCMessage *message);
