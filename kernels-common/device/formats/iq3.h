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
        const auto entries = load_words<4, alignment>(block + 2 + 16 * (index % 4));
        const auto extras = load_words<2, alignment>(block + 66 + 8 * (index % 4));
        Span span;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const auto entry = [&](int at) -> u32 {
                return IQ3_XXS_GRID[index_of(entries.at[at / 4], at % 4)];
            };
            signed_levels(levels, entry(2 * i), entry(2 * i + 1),
                          even_signs(extras.at[i / 4] >> 7 * (i % 4)), span.quants + 2 * i);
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
        const auto lows = load_words<4, alignment>(block + 2 + 16 * quarter);
        const u32 tops = load_u16(block + 66 + 2 * quarter);
        const auto signs = load_words<2, alignment>(block + 74 + 8 * quarter);
        const i32 scales = block[106 + quarter];
        Span span;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            // Each index's ninth bit goes to the byte beside it, four indices at a time.
            const auto entry = [&](int at) -> u32 {
                const u32 ninths = spread_bits(tops >> at / 4 * 4);
                const u32 two = select_bytes(lows.at[at / 4], ninths, at % 4 < 2 ? 0x5140 : 0x7362);
                return IQ3_S_GRID[select_bytes(two, 0, at % 2 == 0 ? 0x4410 : 0x4432)];
            };
            signed_levels(levels, entry(2 * i), entry(2 * i + 1), index_of(signs.at[i / 4], i % 4),
                          span.quants + 2 * i);
        }
        span.set_half(0, {load_half(block), 2 * (scales & 0xf) + 1});
        span.set_half(1, {load_half(block), 2 * (scales >> 4) + 1});
        return span;
    }
};
