// The IQ3 formats: 256 weights, each 4 of which are a codebook entry with signs, and a 4-bit scale
// s for each 32.
//
//     IQ3_XXS   98 bytes  | d: f16 | 64 indices | for each 32: 4 x 7 signs, then s |
//                         weight = d * (s + 0.5) / 2 * level * sign
//     IQ3_S    110 bytes  | d: f16 | 64 indices | 64 ninth index bits | 256 signs | 8 x s |
//                         weight = d * (2s + 1) * level * sign
#pragma once

#include "grids/iq3.h"
#include "signs.h"

struct IQ3_XXS : Blocks<256, 98> {
    static constexpr bool has_signs = true;
    static constexpr int unit_divisor = 4;

    static DEVICE Span decode(const u8* row, u32 index) {
        constexpr ByteTable levels = {{4, 12, 20, 28, 36, 44, 52, 62}};
        const u8* block = row + index / 4 * block_bytes;
        const auto entries = load_words<4, alignment>(block + 2, 0, 4 * (index % 4));
        const auto extras = load_words<2, alignment>(block + 2, 0, 16 + 2 * (index % 4));
        Span span;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const u32 entry = look_up(IQ3_XXS_GRID, entries.at[i / 4], 2 << 8 * (i % 4));
            const u32 plus = select_bytes(in_register(levels.low), levels.high, entry);
            const u32 mask = sign_masks(four_even_signs(extras.at[i / 8])).at[i % 8];
            // No level is zero, so every byte borrows.
            span.quants[i] = (plus & ~mask) | ((0x01010100 - plus) & mask);
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            span.set_half(half, {load_half(block) * 0.25f, 2 * i32(extras.at[half] >> 28) + 1});
        }
        return span;
    }
};

struct IQ3_S : Blocks<256, 110> {
    static constexpr bool has_signs = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        constexpr ByteTable levels = {{1, 3, 5, 7, 9, 11, 13, 15}};
        const u8* block = row + index / 4 * block_bytes;
        const u32 quarter = index % 4;
        const auto lows = load_words<4, alignment>(block + 2, 0, 4 * quarter);
        const u32 tops = load_u16(block + 66 + 2 * quarter);
        const auto signs = load_words<2, alignment>(block + 2, 0, 18 + 2 * quarter);
        const i32 scales = block[106 + quarter];
        Span span;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const u32 ninths = (tops >> i / 4 * 4 & 0xf) * 0x10204080 & 0x80808080;
            const u32 entry = look_up_long<1>(IQ3_S_GRID, lows.at[i / 4], ninths, i % 4);
            const u32 plus = select_bytes(in_register(levels.low), levels.high, entry);
            // Negating an odd number flips all its bits but the lowest.
            span.quants[i] = plus ^ (sign_masks(signs.at[i / 8]).at[i % 8] & 0xfefefefe);
        }
        span.set_half(0, {load_half(block), 2 * (scales & 0xf) + 1});
        span.set_half(1, {load_half(block), 2 * (scales >> 4) + 1});
        return span;
    }
};
