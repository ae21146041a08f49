// The IQ2 formats: 256 weights, each 8 of which are a codebook entry with signs.
//
//     IQ2_XXS  66 bytes  | d: f16 | for each 32: 4 indices, then 4 x 7 signs and a 4-bit s |
//     IQ2_XS   74 bytes  | d: f16 | 32 x (9-bit index, 7 signs) | 16 x 4-bit s |
//     IQ2_S    82 bytes  | d: f16 | 32 indices | 32 x 8 signs | 32 x 2 more index bits | 16 x 4-bit
//     s |
//
// weight = d * (s + 0.5) / 4 * level * sign
#pragma once

#include "grids/iq2.h"
#include "signs.h"

DEVICE void decode_iq2_entry(u32 entry, u32 signs, u32* quants) {
    constexpr ByteTable levels = {{8, 25, 43, 0, 256 - 8, 256 - 25, 256 - 43}};
    const u32 selectors = entry | sign_nibbles(signs);
    quants[0] = select_bytes(in_register(levels.low), levels.high, selectors);
    quants[1] = select_bytes(in_register(levels.low), levels.high, selectors >> 16);
}

// From the low four bits.
DEVICE Scale iq2_scale(const u8* block, u32 bits) {
    return {load_half(block) * 0.125f, 2 * i32(bits & 0xf) + 1};
}

DEVICE void decode_iq2_scales(const u8* block, const u8* scales, Span& span) {
#pragma unroll
    for (int group = 0; group < SPAN_GROUPS; ++group) {
        span.scales[group] = iq2_scale(block, load_u16(scales) >> 4 * group);
    }
}

struct IQ2_XXS : Blocks<256, 66> {
    static constexpr bool has_signs = true;
    static constexpr int unit_divisor = 8;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const auto words = load_words<4, alignment>(block + 2 + 16 * (index % 4));
        Span span;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            decode_iq2_entry(look_up(IQ2_XXS_GRID, words.at[i / 4 * 2], 4 << 8 * (i % 4)),
                             even_signs(words.at[i / 4 * 2 + 1] >> 7 * (i % 4)),
                             span.quants + 2 * i);
        }
        span.set_half(0, iq2_scale(block, words.at[1] >> 28));
        span.set_half(1, iq2_scale(block, words.at[3] >> 28));
        return span;
    }
};

struct IQ2_XS : Blocks<256, 74> {
    static constexpr bool has_signs = true;
    static constexpr int unit_divisor = 8;
    static constexpr bool scales_by_group = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const auto words = load_words<4, alignment>(block + 2 + 16 * (index % 4));
        Span span;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const u32 code = words.at[i / 2] >> 16 * (i % 2);
            decode_iq2_entry(IQ2_XS_GRID[code & 0x1ff], even_signs(code >> 9), span.quants + 2 * i);
        }
        decode_iq2_scales(block, block + 66 + 2 * (index % 4), span);
        return span;
    }
};

struct IQ2_S : Blocks<256, 82> {
    static constexpr bool has_signs = true;
    static constexpr int unit_divisor = 8;
    static constexpr bool scales_by_group = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const u32 quarter = index % 4;
        const auto lows = load_words<2, alignment>(block + 2 + 8 * quarter);
        const auto signs = load_words<2, alignment>(block + 34 + 8 * quarter);
        const u32 tops = load_u16(block + 66 + 2 * quarter);
        Span span;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            // Each two bits of a byte go to the top of a byte of their own.
            const u32 spread = (index_of(tops, i / 4) * 0x1001 & 0x000f000f) * 0x1040 & 0xc0c0c0c0;
            decode_iq2_entry(look_up_long<2>(IQ2_S_GRID, lows.at[i / 4], spread, i % 4),
                             index_of(signs.at[i / 4], i % 4), span.quants + 2 * i);
        }
        decode_iq2_scales(block, block + 74 + 2 * quarter, span);
        return span;
    }
};
