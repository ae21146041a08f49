// Q5_1: 32 weights in 24 bytes; weight = d * q + m.
//
//     | d: f16 | m: f16 | 32 fifth bits | 16 bytes of nibbles |
#pragma once

#include "nibbles.h"

struct Q5_1 : HalfSpanBlocks<Q5_1, 24> {
    static constexpr bool has_minimum = true;

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        const auto header = load_words<2, alignment>(block);
        split_nibbles(load_words<4, alignment>(block + 8), span.quants + 8 * half);
        add_fifth_bits(header.at[1], span.quants + 8 * half);
        span.set_half(half, {half_to_float(header.at[0])}, {-half_to_float(header.at[0] >> 16)});
    }
};
