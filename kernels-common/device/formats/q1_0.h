// Q1_0: 128 weights in 18 bytes.   | d: f16 | 128 bits |   weight = bit ? d : -d
#pragma once

#include "nibbles.h"

struct Q1_0 : Blocks<128, 18> {
    static constexpr int zero_point = 1;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 2 * block_bytes;
        const auto bits = load_words<2, alignment>(block + 2 + 8 * (index % 2));
        Span span;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            span.quants[i] = 2 * spread_bits(bits.at[i / 8] >> 4 * (i % 8));
        }
        span.set_half(0, {load_half(block)});
        span.set_half(1, {load_half(block)});
        return span;
    }
};
