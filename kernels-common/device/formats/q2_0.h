// Q2_0: 64 weights in 18 bytes.   | d: f16 | 64 x 2 bits |   weight = d * (q - 1)
#pragma once

#include "span.h"

struct Q2_0 : Blocks<64, 18> {
    static constexpr int zero_point = 1;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index * block_bytes;
        const auto packed = load_words<4, alignment>(block + 2);
        Span span;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            // The byte's nibbles go to the word's halves, and then each nibble's pairs to bytes.
            const u32 nibbles = byte_of(packed.at[i / 4], i % 4) * 0x1001 & 0x000f000f;
            span.quants[i] = nibbles * 0x41 & 0x03030303;
        }
        span.set_half(0, {load_half(block)});
        span.set_half(1, {load_half(block)});
        return span;
    }
};
