// Q4_K: 256 weights in 144 bytes, with a 6-bit scale s and minimum m for each 32.
//
//     | d: f16 | dmin: f16 | 12 bytes of s and m | 4 x 32 bytes of nibbles |
//
// weight = d * s * q - dmin * m. Byte i of each of the three words of s and m holds, high bits
// first:
//
//     word 0   top 2 bits of s[i + 4]   s[i]
//     word 1   top 2 bits of m[i + 4]   m[i]
//     word 2   low 4 bits of m[i + 4]   low 4 bits of s[i + 4]
#pragma once

#include "nibbles.h"

// Sets a span's scales and minimums from the 16 bytes that start a Q4_K or Q5_K block.
DEVICE void decode_k_header(const u8* block, u32 quarter, Span& span) {
    const auto header = load_words<4, 16>(block);
    // The bytes of the span's two scales, and then of its two minimums.
    const u32 selector = 0x5410 + 0x2222 * (quarter % 2);
    const u32 own = select_bytes(header.at[1], header.at[2], selector);
    const u32 lows = select_bytes(header.at[3], header.at[3] >> 4, selector);
    const u32 four =
        quarter < 2 ? own & 0x3f3f3f3f : (lows & LOW_NIBBLES) | (own >> 2 & 0x30303030);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        span.set_half(half, {half_to_float(header.at[0]), i32(index_of(four, half))},
                      {half_to_float(header.at[0] >> 16), i32(index_of(four, 2 + half))});
    }
}

struct Q4_K : Blocks<256, 144> {
    static constexpr bool has_minimum = true;
    static constexpr int nibble_distance = 8;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        Span span;
        decode_k_header(block, index % 4, span);
        split_nibbles(load_words<8, alignment>(block + 16 + 32 * (index % 4)), span.quants);
        return span;
    }
};
