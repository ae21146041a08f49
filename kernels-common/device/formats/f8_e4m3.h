// F8_E4M3: a sign, four bits of exponent with a bias of 7, and three of mantissa. There is no
// infinity, and a magnitude of 0x7f is NaN (the OCP 8-bit floating point format).
#pragma once

#include "common.h"

struct F8_E4M3 {
    using Storage = u8;
    static constexpr int block_elements = 1;
    static constexpr int block_bytes = 1;

    // Laid in an FP16, whose bias is 8 higher, it is 256 times too small, subnormal or not.
    static DEVICE float dequantize(u8 stored) {
        const u32 magnitude = stored & 0x7f;
        const u32 half = magnitude == 0x7f ? 0x7e00 : (stored & 0x80) << 8 | magnitude << 7;
        return 256.0f * half_to_float(half);
    }

    // Bytes 0 and 1 of a word, or 2 and 3, as two FP16 values.
    static DEVICE u32 dequantize_pair(u32 word, int pair) {
        const u32 high_bytes = select_bytes(word, 0, pair ? 0x3424 : 0x1404);
        const u32 magnitudes = high_bytes >> 1 & 0x3f803f80;
        // Only a NaN's magnitude carries into the exponent's top bit.
        const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
        constexpr u32 factors = 0x5c005c00;
        return multiply_add_halves((high_bytes & 0x80008000) | magnitudes | nans, factors, 0);
    }

    // Rounds to nearest even, and saturates at 448.
    static DEVICE u8 convert(float value) {
        const u32 bits = float_bits(value) & 0x7fffffff;
        if (bits > 0x7f800000) {
            return 0x7f;
        }
        const u32 sign = float_bits(value) >> 24 & 0x80;
        if (bits_float(bits) < 0x1p-6f) {
            return sign | round_to_int(bits_float(bits) * 0x1p9f);
        }
        const u32 rounded = (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
        return sign | lesser(rounded - ((127 - 7) << 3), 0x7eu);
    }
};
