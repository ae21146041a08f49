// Activations in 8 bits, and their matmul with a span of quantized weights.
#pragma once

#include "formats/span.h"
#include "matmul/operands.h"
#include <dot.h>

// A group of 16 activations in 8 bits. Each aligned run of `lanes` lanes shares one scale.
struct QuantizedGroup {
    Vector<u32, 4> quants;
    i32 sum = 0;
    float scale;

    DEVICE explicit QuantizedGroup(const ActivationRuns& values, u32 lanes = 2) {
        u32 largest_bits = values.largest_bits();
#pragma unroll
        for (u32 distance = 1; distance < lanes; distance *= 2) {
            largest_bits = greater(largest_bits, shuffle_xor(largest_bits, distance));
        }
        const float largest = bits_float(largest_bits);
        scale = largest * (1.0f / 127.0f);
        // Near either end of F32's range the reciprocal would overflow or vanish.
        const float shift = largest > 1.0f ? 0x1p-60f : 0x1p60f;
        const float factor = fast_divide(127.0f, greater(largest * shift, 0x1p-100f));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            u32 rounded[4];
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
                rounded[j] = float_bits(fmaf(values.runs[i].at[j] * shift, factor, 0x1.8p23f));
            }
            quants.at[i] = select_bytes(select_bytes(rounded[0], rounded[1], 0x40),
                                        select_bytes(rounded[2], rounded[3], 0x40), 0x5410);
            sum = dot4(quants.at[i], 0x01010101, sum);
        }
    }
};

// 64 activations with a scale for each 32. An odd number of 16-byte units long, so that lanes
// which read neighbouring spans use different banks.
struct alignas(16) ActivationSpan {
    Vector<u32, 4> quants[SPAN_GROUPS];
    float scale[2];
    // The sum of each group's quants, which carries the weights' zero point and minimum.
    i16 sum[SPAN_GROUPS];

    DEVICE void store(const QuantizedGroup& values, u32 group) {
        quants[group] = values.quants;
        sum[group] = values.sum;
        if (group % 2 == 0) {
            scale[group / 2] = values.scale;
        }
    }
};

template <typename Format>
DEVICE float add_span_product(const Span& weights, const ActivationSpan& activations, float total) {
    constexpr int run = Format::scales_by_group ? 1 : 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        float scaled = 0.0f;
#pragma unroll
        for (int first = 2 * half; first < 2 * half + 2; first += run) {
            const i32 sum = activations.sum[first] + (run == 2 ? activations.sum[first + 1] : 0);
            // High nibbles are multiplied where they lie, which spares each word a shift.
            i32 dots[2] = {-Format::zero_point * sum, 0};
#pragma unroll
            for (int i = 4 * first; i < 4 * (first + run); ++i) {
                const u32 four = activations.quants[i / 4].at[i % 4];
                const int is_high = MIXES_SIGNS_IN_DOT && (i & Format::nibble_distance) != 0;
                const u32 quants = weights.quants[i] << 4 * is_high;
                i32& own = dots[is_high];
                own =
                    Format::has_signs ? dot4(quants, four, own) : dot4_unsigned(quants, four, own);
            }
            const i32 dot = dots[0] + (dots[1] >> 4);
            scaled = fmaf(weights.scales[first].value(), dot, scaled);
            if constexpr (Format::has_minimum) {
                scaled = fmaf(-weights.minimums[first].value(), sum, scaled);
            }
        }
        total = fmaf(scaled, activations.scale[half], total);
    }
    return total;
}
