// Q8_0: 32 weights in 34 bytes.   | d: f16 | 32 signed bytes |   weight = d * q
#pragma once

#include "span.h"

struct Q8_0 : HalfSpanBlocks<Q8_0, 34> {
    static constexpr bool has_signs = true;

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        const auto quants = load_words<8, alignment>(block + 2);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            span.quants[8 * half + i] = quants.at[i];
        }
        span.set_half(half, {load_half(block)});
    }
};
