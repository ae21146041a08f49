// Q2_K: 256 weights in 84 bytes, with a 4-bit scale s and minimum m for each 16.
//
//     | 16 x (m, s) | 2 x 32 bytes of 2-bit quants | d: f16 | dmin: f16 |
//
// weight = d * s * q - dmin * m. In each 128 weights, weight i has bit pair i / 32 of byte i % 32.
#pragma once

#include "span.h"

// Sets a span's quants from the 64 bytes of bit pairs in a Q2_K or Q3_K block.
template <int Alignment>
DEVICE void decode_bit_pairs(const u8* pairs, u32 quarter, Span& span) {
    const auto packed = load_words<8, Alignment>(pairs + 32 * (quarter / 2), 4 * (quarter % 2));
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        span.quants[i] = packed.at[i % 8] >> 2 * (i / 8) & 0x03030303;
    }
}

struct Q2_K : Blocks<256, 84> {
    static constexpr bool has_minimum = true;
    static constexpr bool scales_by_group = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const u32 scales = load_words<1, alignment>(block + 4 * (index % 4)).at[0];
        const u32 factors = load_words<1, alignment>(block + 80).at[0];
        Span span;
        decode_bit_pairs<alignment>(block + 16, index % 4, span);
#pragma unroll
        for (int group = 0; group < SPAN_GROUPS; ++group) {
            const i32 both = byte_of(scales, group);
            span.scales[group] = {half_to_float(factors), both & 0xf};
            span.minimums[group] = {half_to_float(factors >> 16), both >> 4};
        }
        return span;
    }
};
