// Q4_0: 32 weights in 18 bytes.   | d: f16 | 16 bytes of nibbles |   weight = d * (q - 8)
#pragma once

#include "nibbles.h"

struct Q4_0 : HalfSpanBlocks<Q4_0, 18> {
    static constexpr int zero_point = 8;
    static constexpr int nibble_distance = 4;

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        split_nibbles(load_words<4, alignment>(block + 2), span.quants + 8 * half);
        span.set_half(half, {load_half(block)});
    }
};
