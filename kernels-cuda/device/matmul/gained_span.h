// Quantized weights as FP16 numbers, at one multiply-add for every two.
//
// A byte in the low bits of an FP16 number is the subnormal number byte * 2^-24, which needs no
// conversion. So that the products keep their digits, a gain brings the largest scale of each row's
// chunk near 2^15. No weight can then overflow, and the gain is undone in F32.
#pragma once

#include "formats/all.h"
#include "matmul/skinny/ptx.h"

DEVICE u32 multiply_halves(u32 a, u32 b) {
    // Adding -0 changes no product, so the compiler drops it.
    return multiply_add_halves(a, b, 0x80008000);
}

// Keeps a gain finite.
constexpr float LEAST_UNIT = 0x1p-110f;

// One span of a row. The four lanes of the row make theirs together.
template <typename Format>
struct GainedSpan {
    // Whether `pair` gives neighbours.
    static constexpr bool pairs_neighbours = Format::is_interleaved;
    // What the gain is fitted to: the chunk's largest unit, or `least_unit` if that is greater.
    float unit;
    // Turns a sum over the dequantized values into one over the weights.
    float factor;

    DEVICE GainedSpan(const u8* row, float least_unit = LEAST_UNIT)
        : span(Format::decode(row, lane_index() % 4)) {
        // A multiple is at most 128.
        constexpr float gained_unit = has_one_unit ? 0x1p8f : 0x1p15f;
        unit = largest_unit(least_unit);
        const float gain = fast_divide(gained_unit, unit);
        factor = unit * (0x1p24f / gained_unit);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            scales[i] = gained(span.scales[i], span.scales[i + 2], gain);
            if constexpr (Format::has_minimum) {
                offsets[i] = subnormal(span.minimums[i], span.minimums[i + 2], -gain);
            }
            // The zero point is a subnormal number too, so that it cancels exactly.
            constexpr u32 zero = Format::zero_point + (Format::has_signs ? 128 : 0);
            if constexpr (zero != 0) {
                offsets[i] = multiply_add_halves((0x8000 | zero) * 0x10001, scales[i], offsets[i]);
            }
            if (is_high(4 * i + 8)) {
                constexpr u32 one = 0x3c00, sixteenth = 0x2c00;
                scales[i] = multiply_halves(scales[i],
                                            (is_high(4 * i) ? sixteenth : one) | sixteenth << 16);
            }
        }
    }

    // Weights 0 and 2 of a word of quants, or 1 and 3. If the format is interleaved, 0 and 1, or 2
    // and 3.
    DEVICE u32 pair(int word, int pair) const {
        const int group = word / 4;
        u32 bytes;
        if constexpr (Format::is_interleaved) {
            bytes = alternate(span.interleaved[word / 8 * 8 + 4 * pair + word % 4], group % 2);
        } else if constexpr (nibbles != 0) {
            // This is the word as it was loaded. High nibbles stay where they are.
            const u32 both = span.quants[word & ~nibbles] | span.quants[word | nibbles] << 4;
            bytes = alternate(both, pair) & (is_high(word) ? 0x00f000f0 : 0x000f000f);
        } else {
            bytes = alternate(span.quants[word] ^ (Format::has_signs ? 0x80808080 : 0), pair);
        }
        return multiply_add_halves(bytes, spread_half(scales[group % 2], group / 2),
                                   spread_half(offsets[group % 2], group / 2));
    }

  private:
    static constexpr bool has_one_unit = Format::block_elements == 4 * SPAN_WEIGHTS;
    static constexpr int nibbles = Format::nibble_distance;

    Span span;
    // Groups i and i + 2 share word i.
    u32 scales[2];
    u32 offsets[2] = {};

    static DEVICE constexpr bool is_high(int word) {
        return (word & nibbles) != 0;
    }

    // The even or the odd bytes of a word, each in its half.
    static DEVICE u32 alternate(u32 word, int is_odd) {
        return is_odd ? select_bytes(word, 0, 0x4341) : word & 0x00ff00ff;
    }

    static DEVICE u32 gained(Scale first, Scale second, float gain) {
        if constexpr (has_one_unit) {
            // An integer added to the bits of 1536 reads as that much more.
            const u32 biased =
                select_bytes(first.multiple + 0x6600, second.multiple + 0x6600, 0x5410);
            return multiply_halves(subtract_halves(biased, 0x66006600), twice(first.unit * gain));
        } else {
            return pack_halves(first.value() * gain, second.value() * gain);
        }
    }

    // As `gained`, times 2^-24. No minimum has a negative multiple.
    static DEVICE u32 subnormal(Scale first, Scale second, float gain) {
        if constexpr (has_one_unit) {
            return multiply_halves(select_bytes(first.multiple, second.multiple, 0x5410),
                                   twice(first.unit * gain));
        } else {
            return gained(first, second, gain * 0x1p-24f);
        }
    }

    static DEVICE u32 twice(float value) {
        return pack_halves(value, value);
    }

    // Of the row's chunk. The bounds keep the gain and the factor finite, and a gained minimum too.
    DEVICE float largest_unit(float least) const {
        float largest = least;
#pragma unroll
        for (int group = 0; group < (has_one_unit ? 1 : SPAN_GROUPS); ++group) {
            largest = fmaxf(largest, fabsf(span.scales[group].unit));
            if constexpr (Format::has_minimum) {
                largest = fmaxf(largest, fabsf(span.minimums[group].unit) * 0x1p-7f);
            }
        }
        if constexpr (!has_one_unit) {
            largest = reduce_lanes(largest, 4, [](float a, float b) { return fmaxf(a, b); });
        }
        return Format::unit_divisor == 0 ? fminf(largest, 0x1p118f) : largest;
    }
};

// An E2M1 number's sign and its other three bits, each moved to their place in FP16, are that
// number times 2^-14. Shifts are cheaper than looking it up, and most go to the multiplier's pipe.
template <>
struct GainedSpan<MXFP4> {
    static constexpr bool pairs_neighbours = false;
    float unit;
    float factor;

    DEVICE GainedSpan(const u8* row, float least_unit = LEAST_UNIT) {
        const u8* const first = row + lane_index() % 4 * 2 * MXFP4::block_bytes;
        float units[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            nibbles[half] = MXFP4::nibbles(first + half * MXFP4::block_bytes);
            units[half] = MXFP4::unit(first + half * MXFP4::block_bytes);
        }
        const float own = fmaxf(least_unit, fmaxf(units[0], units[1]));
        unit = fminf(reduce_lanes(own, 4, [](float a, float b) { return fmaxf(a, b); }), 0x1p118f);
        // The largest weight becomes 0.75. A quant is twice its E2M1 number.
        const float gain = fast_divide(0x1p11f, unit);
        factor = unit * 0x1p4f;
        scales = pack_halves(units[0] * gain, units[1] * gain);
    }

    DEVICE u32 pair(int word, int pair) const {
        const u32 packed = nibbles[word / 8].at[word % 4];
        const bool is_high = word % 8 >= 4;
        const u32 signs = is_high ? packed : packed << 4,
                  rest = is_high ? packed >> 3 : packed << 1;
        const u32 bytes = merge_bits(signs, rest, 0x80808080);
        return multiply_halves((pair == 0 ? bytes << 8 : bytes) & 0x8e008e00,
                               spread_half(scales, word / 8));
    }

  private:
    Words<4> nibbles[2];
    u32 scales;
};
