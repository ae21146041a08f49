// Q5_0: 32 weights in 22 bytes; weight = d * (q - 16).
//
//     | d: f16 | 32 fifth bits | 16 bytes of nibbles |
#pragma once

#include "nibbles.h"

struct Q5_0 : HalfSpanBlocks<Q5_0, 22> {
    static constexpr int zero_point = 16;

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        split_nibbles(load_words<4, alignment>(block + 6), span.quants + 8 * half);
        add_fifth_bits(load_words<1, alignment>(block + 2).at[0], span.quants + 8 * half);
        span.set_half(half, {load_half(block)});
    }
};
