// Q5_K: 256 weights in 176 bytes. It is Q4_K with a fifth bit for each weight:
//
//     | Q4_K's 16-byte header | 32 bytes of fifth bits | 4 x 32 bytes of nibbles |
//
// Bit j of byte i of the fifth bits belongs to weight 32j + i.
#pragma once

#include "q4_k.h"

struct Q5_K : Blocks<256, 176> {
    static constexpr bool has_minimum = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const u32 quarter = index % 4;
        Span span;
        decode_k_header(block, quarter, span);
        split_nibbles(load_words<8, alignment>(block + 48 + 32 * quarter), span.quants);
        const auto fifths = load_words<8, alignment>(block + 16, 2 * quarter);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            span.quants[i] |= fifths.at[i] << 4 & 0x10101010;
            span.quants[8 + i] |= fifths.at[i] << 3 & 0x10101010;
        }
        return span;
    }
};
