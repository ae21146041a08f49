// IQ4_XS: 256 weights in 136 bytes, with a 6-bit scale s for each 32.
//
//     | d: f16 | 8 x top 2 bits of s | 8 x low 4 bits of s | 8 x 16 bytes of nibbles |
//
// weight = d * (s - 32) * codebook[q], with IQ4_NL's codebook.
#pragma once

#include "iq4_nl.h"

struct IQ4_XS : Blocks<256, 136> {
    static constexpr int zero_point = 128;
    static constexpr bool is_interleaved = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const u32 quarter = index % 4;
        const auto header = load_words<2, alignment>(block);
        const float d = half_to_float(header.at[0]);
        const u32 tops = header.at[0] >> (16 + 4 * quarter);
        const u32 lows = header.at[1] >> 8 * quarter;

        Span span;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const auto packed = load_words<4, alignment>(block + 8 + 32 * quarter + 16 * half);
            look_up_iq4(packed, span, 8 * half);
            const int scale = (lows >> 4 * half & 0xf) | (tops >> 2 * half & 3) << 4;
            span.set_half(half, {d, scale - 32});
        }
        return span;
    }
};
