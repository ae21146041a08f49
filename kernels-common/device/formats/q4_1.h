// Q4_1: 32 weights in 20 bytes.   | d: f16 | m: f16 | 16 bytes of nibbles |   weight = d * q + m
#pragma once

#include "nibbles.h"

struct Q4_1 : HalfSpanBlocks<Q4_1, 20> {
    static constexpr bool has_minimum = true;
    static constexpr int nibble_distance = 4;

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        const u32 header = load_words<1, alignment>(block).at[0];
        split_nibbles(load_words<4, alignment>(block + 4), span.quants + 8 * half);
        span.set_half(half, {half_to_float(header)}, {-half_to_float(header >> 16)});
    }
};
