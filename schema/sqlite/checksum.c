#include "schema/sqlite/checksum.h"

#include <zlib.h>

#ifdef __x86_64__
#include <wmmintrin.h>

#define WITH_MULTIPLIER __attribute__((target("pclmul")))
#define LANE_BYTES sizeof(__m128i)
#define LANES ((size_t)4)

static inline __m128i lane_at(const uint8_t *bytes)
{
    return _mm_loadu_si128((const void *)bytes);
}

/* What the lane adds to one that comes later, for which `powers` has x to the distance in bits,
 * plus and minus 32, modulo the polynomial and reflected. */
WITH_MULTIPLIER static inline __m128i carry(__m128i lane, __m128i powers, __m128i later)
{
    return _mm_clmulepi64_si128(lane, powers, 0x00) ^ _mm_clmulepi64_si128(lane, powers, 0x11) ^
           later;
}

/* Folds the bytes into one lane that has the same remainder, and leaves that and the last few bytes
 * to zlib. */
WITH_MULTIPLIER static uint32_t fold(const uint8_t *bytes, size_t size)
{
    const __m128i to_next_block = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
    const __m128i to_next_lane = _mm_set_epi64x(0x0ccaa009e, 0x1751997d0);
    __m128i lanes[LANES];
    for (size_t lane = 0; lane < LANES; lane++)
        lanes[lane] = lane_at(bytes + lane * LANE_BYTES);
    lanes[0] ^= _mm_cvtsi32_si128(-1);
    size_t done = sizeof lanes;
    for (; done + sizeof lanes <= size; done += sizeof lanes) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] =
                carry(lanes[lane], to_next_block, lane_at(bytes + done + lane * LANE_BYTES));
    }
    __m128i all = lanes[0];
    for (size_t lane = 1; lane < LANES; lane++)
        all = carry(all, to_next_lane, lanes[lane]);
    for (; done + LANE_BYTES <= size; done += LANE_BYTES)
        all = carry(all, to_next_lane, lane_at(bytes + done));
    uLong folded = crc32_z(UINT32_MAX, (const uint8_t *)&all, sizeof all);
    return (uint32_t)crc32_z(folded, bytes + done, size - done);
}
#endif

uint32_t checksum_of(const uint8_t *bytes, size_t size)
{
#ifdef __x86_64__
    if (size >= LANES * LANE_BYTES && __builtin_cpu_supports("pclmul"))
        return fold(bytes, size);
#endif
    return (uint32_t)crc32_z(0, bytes, size);
}
