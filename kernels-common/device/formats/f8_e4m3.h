// F8_E4M3: a sign, four bits of exponent with a bias of 7, and three of mantissa. There is no
// infinity, and a magnitude of 0x7f is NaN (the OCP 8-bit floating point format).
#pragma once

#include "common.h"

struct F8_E4M3 {
    using Storage = u8;
    static constexpr int block_elements = 1;
    static constexpr int block_bytes = 1;

    // Laid in an FP16, whose bias is 8 higher, it is 256 times too small, subnormal or not.
    static DEVICE float widen(u8 stored) {
        const u32 magnitude = stored & 0x7f;
        const u32 half = magnitude == 0x7f ? 0x7e00 : (stored & 0x80) << 8 | magnitude << 7;
        return 256.0f * half_to_float(half);
    }

    // Rounds to nearest even, and saturates at 448.
    static DEVICE u8 narrow(float value) {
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
