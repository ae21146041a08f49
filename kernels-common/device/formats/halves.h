// Weights as the 16-bit numbers that matrix instructions take.
#pragma once

#include "floats.h"
#include "span.h"

// Whether a format's weights are multiplied as BF16, and not as FP16.
template <typename Format>
constexpr bool IS_BF16 = false;
template <>
inline constexpr bool IS_BF16<BF16> = true;

template <typename Format>
constexpr bool IS_HALF = false;
template <>
inline constexpr bool IS_HALF<F16> = true;

template <typename Format>
constexpr bool HAS_FIXED_GAIN = true;
template <typename Format>
    requires(Format::unit_divisor == 0)
constexpr bool HAS_FIXED_GAIN<Format> = false;

// The power of two by which a row's weights are multiplied on their way to FP16, so that small ones
// keep their digits. FP16 holds every multiple of 2^-24, if the instruction reads subnormal
// numbers, and otherwise every multiple of 2^-14. Large weights may overflow: see
// matmul/exact_sums.h.
template <typename Format, bool DropsSubnormals = false>
DEVICE float half_gain(u64 row, u32 depth) {
    constexpr float to_normal = DropsSubnormals ? 0x1p10f : 1.0f;
    if constexpr (Format::block_elements == 1) {
        return IS_HALF<Format> ? to_normal : 1.0f;
    } else if constexpr (HAS_FIXED_GAIN<Format>) {
        return to_normal * Format::unit_divisor;
    } else {
        // The row's first scales are brought to 2^-6, with room for 2^18 more or less.
        const Span first = load_span<Format>(row, 0, depth);
        const float unit = fmaxf(first.scales[0].unit, first.scales[SPAN_GROUPS - 1].unit);
        const u32 exponent = lesser(float_bits(unit * (1.0f / to_normal)) >> 23, 247u);
        return bits_float((254 - 6 - exponent) << 23);
    }
}

DEVICE float inverse_gain(float gain) {
    return bits_float((254u << 23) - float_bits(gain));
}

// The scale and minimum of one group of a span, to be folded into the weights.
template <typename Format>
struct HalfScale {
    u32 scale;
    u32 lowest;

    DEVICE HalfScale(const Span& span, int group, float gain)
        : scale(twice(span.scales[group], gain)),
          lowest(Format::has_minimum ? twice(span.minimums[group], -gain) : 0) {}

    // Quants 0 and 1 of a word, or 2 and 3, as two FP16 weights.
    DEVICE u32 dequantize_pair(u32 word, int pair) const {
        return dequantize_bytes(word, pair ? 0x4342 : 0x4140);
    }

    // The same, for a word of a span.
    DEVICE u32 dequantize_pair(const Span& span, int word, int pair) const {
        if constexpr (Format::is_interleaved) {
            return dequantize_bytes(span.interleaved[word / 8 * 8 + 4 * pair + word % 4],
                                    word % 8 < 4 ? 0x4240 : 0x4341);
        } else {
            return dequantize_pair(span.quants[word], pair);
        }
    }

  private:
    static DEVICE u32 twice(Scale scale, float gain) {
        const float value = Scale{scale.unit * gain, scale.multiple}.value();
        return pack_halves(value, value);
    }

    DEVICE u32 dequantize_bytes(u32 word, u32 selector) const {
        // A byte below 0x64 is the FP16 number 1024 + byte, so one subtraction converts it exactly.
        constexpr u32 offset = 0x6400 + Format::zero_point + (Format::has_signs ? 128 : 0);
        const u32 quants = word ^ (Format::has_signs ? 0x80808080 : 0);
        const u32 two = select_bytes(quants, 0x64646464, selector);
        return multiply_add_halves(subtract_halves(two, offset * 0x10001), scale, lowest);
    }
};
