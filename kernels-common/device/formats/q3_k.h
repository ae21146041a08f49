// Q3_K: 256 weights in 110 bytes, with a 6-bit scale s for each 16; weight = d * (s - 32) * (q -
// 4).
//
//     | 32 bytes of third bits | Q2_K's bit pairs | 16 x low 4 bits of s | 16 x top 2 bits | d: f16
//     |
//
// Bit j of byte i of the third bits belongs to weight 32j + i. Scale i has nibble i / 8 of byte i %
// 8 and bit pair i / 4 of byte i % 4.
#pragma once

#include "nibbles.h"
#include "q2_k.h"

struct Q3_K : Blocks<256, 110> {
    static constexpr int zero_point = 4;
    static constexpr bool scales_by_group = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const u32 quarter = index % 4;
        Span span;
        decode_bit_pairs<alignment>(block + 32, quarter, span);
        const auto thirds = load_words<8, alignment>(block, 2 * quarter);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            span.quants[i] |= thirds.at[i % 8] << (i < 8 ? 2 : 1) & 0x04040404;
        }

        const auto lows = load_words<1, alignment>(block + 96 + 4 * (quarter % 2), quarter / 2 * 4);
        const auto tops = load_words<1, alignment>(block + 104, 2 * quarter);
        const u32 scales = (lows.at[0] & LOW_NIBBLES) | (tops.at[0] << 4 & 0x30303030);
#pragma unroll
        for (int group = 0; group < SPAN_GROUPS; ++group) {
            span.scales[group] = {load_half(block + 108), i32(byte_of(scales, group)) - 32};
        }
        return span;
    }
};
