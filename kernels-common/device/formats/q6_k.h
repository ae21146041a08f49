// Q6_K: 256 weights in 210 bytes, with a signed byte s for each 16; weight = d * s * (q - 32).
//
//     | 2 x 64 bytes of low nibbles | 2 x 32 bytes of top 2 bits | 16 x s | d: f16 |
//
// In each 128 weights, weight i has nibble i / 64 of byte i % 64, and bit pair i / 32 of byte i
// % 32.
#pragma once

#include "nibbles.h"

struct Q6_K : Blocks<256, 210> {
    static constexpr int zero_point = 32;
    static constexpr bool scales_by_group = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const u32 quarter = index % 4;
        const u32 shift = 4 * (quarter % 2);
        const auto lows = load_words<16, alignment>(block, shift, 16 * (quarter / 2));
        const auto tops = load_words<8, alignment>(block, shift, 32 + 8 * (quarter / 2));
        const u32 scales = load_words<1, alignment>(block, 0, 48 + quarter).at[0];
        const float d = load_half(block + 208);

        Span span;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const u32 top = tops.at[i % 8] << (i < 8 ? 4 : 2);
            span.quants[i] = (lows.at[i] & LOW_NIBBLES) | (top & 0x30303030);
        }
#pragma unroll
        for (int group = 0; group < SPAN_GROUPS; ++group) {
            span.scales[group] = {d, static_cast<i8>(byte_of(scales, group))};
        }
        return span;
    }
};
