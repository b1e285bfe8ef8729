/* zlib's CRC-32, several times as fast where the CPU can multiply without carries. */
#pragma once

#include "common/base.h"

uint32_t checksum_of(const uint8_t *bytes, size_t size);
