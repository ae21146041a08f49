// The formats that hold one floating-point number per element.
#pragma once

#include "common.h"

struct F32 {
    using Storage = float;
    static constexpr int block_elements = 1;
    static constexpr int block_bytes = 4;

    static DEVICE float dequantize(float stored) {
        return stored;
    }
    static DEVICE float convert(float value) {
        return value;
    }
};

struct F16 {
    using Storage = u16;
    static constexpr int block_elements = 1;
    static constexpr int block_bytes = 2;

    static DEVICE float dequantize(u16 stored) {
        return half_to_float(stored);
    }
    static DEVICE u16 convert(float value) {
        return float_to_half(value);
    }
};

// The upper half of an F32.
struct BF16 {
    using Storage = u16;
    static constexpr int block_elements = 1;
    static constexpr int block_bytes = 2;

    static DEVICE float dequantize(u16 stored) {
        return bits_float(static_cast<u32>(stored) << 16);
    }
    static DEVICE u16 convert(float value) {
        const u32 bits = float_bits(value);
        // Rounding could carry a NaN's payload away and leave an infinity.
        const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
        return is_nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

// Reads an element whose format is known only at run time.
DEVICE float load_float(ElementFormat format, u64 address) {
    if (format == ElementFormat::F32) {
        return *global<const float>(address);
    }
    const u16 stored = *global<const u16>(address);
    return format == ElementFormat::F16 ? F16::dequantize(stored) : BF16::dequantize(stored);
}
