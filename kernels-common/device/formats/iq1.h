// The IQ1 formats: 256 weights, each 8 of which are a codebook entry with an 11-bit index.
//
//     IQ1_S  50 bytes  | d: f16 | 32 x low 8 bits | for each 32: 4 x top 3 bits, s, shift's sign |
//     IQ1_M  56 bytes  | 32 x low 8 bits | 32 x (top 3 bits, shift's sign) | 4 x (4 x s, 4 bits of
//     d) |
//
// weight = d * (2s + 1) * (level + shift), with a 3-bit s and a shift of 1/8 or -1/8. The quants
// count eighths.
#pragma once

#include "grids/iq1.h"
#include "span.h"

template <int Bytes>
struct Iq1Blocks : Blocks<256, Bytes> {
    static constexpr int zero_point = 9;
    static constexpr int unit_divisor = 8;

    static DEVICE void decode_entry(u32 low, u32 top, bool shifts_down, u32* quants) {
        const u32 entry = IQ1_GRID[low | (top & 7) << 8];
        const u32 levels = shifts_down ? 0x100800 : 0x120a02;
        quants[0] = select_bytes(levels, 0, entry);
        quants[1] = select_bytes(levels, 0, entry >> 16);
    }

    // From the low three bits.
    static DEVICE Scale scale(float d, u32 bits) {
        return {d * 0.125f, 2 * i32(bits & 7) + 1};
    }
};

struct IQ1_S : Iq1Blocks<50> {
    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const auto lows = load_words<2, alignment>(block + 2 + 8 * (index % 4));
        Span span;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const u32 extra = load_u16(block + 34 + 4 * (index % 4) + 2 * half);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                decode_entry(byte_of(lows.at[half], i), extra >> 3 * i, extra >> 15,
                             span.quants + 8 * half + 2 * i);
            }
            span.set_half(half, scale(load_half(block), extra >> 12));
        }
        return span;
    }
};

struct IQ1_M : Iq1Blocks<56> {
    static constexpr bool scales_by_group = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index / 4 * block_bytes;
        const u32 quarter = index % 4;
        const auto lows = load_words<2, alignment>(block + 8 * quarter);
        const u32 extra = load_words<1, alignment>(block + 32 + 4 * quarter).at[0];
        Span span;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            decode_entry(byte_of(lows.at[i / 4], i % 4), extra >> 4 * i, extra >> 4 * i & 8,
                         span.quants + 2 * i);
        }

        const auto tail = load_words<2, alignment>(block + 48);
        const float d = half_to_float((tail.at[0] >> 12 & 0xf) | (tail.at[0] >> 24 & 0xf0) |
                                      (tail.at[1] >> 4 & 0xf00) | (tail.at[1] >> 16 & 0xf000));
#pragma unroll
        for (int group = 0; group < SPAN_GROUPS; ++group) {
            span.scales[group] = scale(d, load_u16(block + 48 + 2 * quarter) >> 3 * group);
        }
        return span;
    }
};
