// Encoders for the block formats of a KV cache. Each format's own header draws its layout.
//
// They pick the scales and round as ggml's x86 CPU backend does (MIT licence, the ggml authors), so
// a cache holds the same values whichever of the two filled it.
#pragma once

#include "iq4_nl.h"
#include "q4_0.h"
#include "q4_1.h"
#include "q5_0.h"
#include "q5_1.h"
#include "q8_0.h"

constexpr int ENCODED_VALUES = 32;
using BlockValues = float[ENCODED_VALUES];
using BlockQuants = u32[ENCODED_VALUES];

// The first value of the greatest magnitude, with its sign.
DEVICE float peak_of(const BlockValues& values) {
    const auto first_greatest = [](float a, float b) { return fabsf(b) > fabsf(a) ? b : a; };
    // Four short chains take less time than one.
    float peaks[4] = {};
#pragma unroll
    for (int i = 0; i < ENCODED_VALUES; ++i) {
        float& peak = peaks[i / (ENCODED_VALUES / 4)];
        peak = first_greatest(peak, values[i]);
    }
    return first_greatest(first_greatest(peaks[0], peaks[1]), first_greatest(peaks[2], peaks[3]));
}

DEVICE float reciprocal_or_zero(float value) {
    return value == 0.0f ? 0.0f : 1.0f / value;
}

// Writes the fifth bits, if there are any, and then the nibbles. Blocks are aligned to 2 bytes.
template <int Bits>
DEVICE void store_quants(const BlockQuants& quants, u16* out) {
    if constexpr (Bits == 5) {
        u32 fifth_bits = 0;
#pragma unroll
        for (int i = 0; i < ENCODED_VALUES; ++i) {
            fifth_bits |= (quants[i] >> 4 & 1) << i;
        }
        *out++ = fifth_bits;
        *out++ = fifth_bits >> 16;
    }
#pragma unroll
    for (int i = 0; i < ENCODED_VALUES / 2; i += 2) {
        out[i / 2] = (quants[i] & 15) | (quants[i + 16] & 15) << 4 | (quants[i + 1] & 15) << 8 |
                     (quants[i + 17] & 15) << 12;
    }
}

// Stores (value - origin) / scale + zero_point, rounded half up.
template <int Bits>
DEVICE void store_linear(const BlockValues& values, float origin, float scale, int zero_point,
                         u16* out) {
    const float inverse = reciprocal_or_zero(scale);
    BlockQuants quants;
#pragma unroll
    for (int i = 0; i < ENCODED_VALUES; ++i) {
        // Adding zero keeps the matmul from being fused with the sum, which would move ties, and
        // values that were BF16 tie often.
        const float level = fmaf(values[i] - origin, inverse, 0.0f) + (zero_point + 0.5f);
        quants[i] = static_cast<u32>(fminf(fmaxf(level, 0.0f), (1 << Bits) - 1));
    }
    store_quants<Bits>(quants, out);
}

// The peak becomes quant 0, which is the furthest from the zero point.
template <int Bits>
DEVICE void encode_centred(const BlockValues& values, u16* block) {
    constexpr int zero_point = 1 << (Bits - 1);
    const float scale = peak_of(values) / -zero_point;
    block[0] = float_to_half(scale);
    store_linear<Bits>(values, 0.0f, scale, zero_point, block + 1);
}

// The quants span the values from the least to the greatest.
template <int Bits>
DEVICE void encode_ranged(const BlockValues& values, u16* block) {
    float least = values[0], greatest = values[0];
#pragma unroll
    for (int i = 1; i < ENCODED_VALUES; ++i) {
        least = fminf(least, values[i]);
        greatest = fmaxf(greatest, values[i]);
    }
    const float scale = (greatest - least) / ((1 << Bits) - 1);
    block[0] = float_to_half(scale);
    block[1] = float_to_half(least);
    store_linear<Bits>(values, least, scale, 0, block + 2);
}

DEVICE void encode_block(Q4_0, const BlockValues& values, u16* block) {
    encode_centred<4>(values, block);
}
DEVICE void encode_block(Q5_0, const BlockValues& values, u16* block) {
    encode_centred<5>(values, block);
}
DEVICE void encode_block(Q4_1, const BlockValues& values, u16* block) {
    encode_ranged<4>(values, block);
}
DEVICE void encode_block(Q5_1, const BlockValues& values, u16* block) {
    encode_ranged<5>(values, block);
}

DEVICE void encode_block(Q8_0, const BlockValues& values, u16* block) {
    const float peak = fabsf(peak_of(values));
    const float inverse = peak == 0.0f ? 0.0f : 127 / peak;
    block[0] = float_to_half(peak / 127);
#pragma unroll
    for (int i = 0; i < ENCODED_VALUES; i += 2) {
        const u32 first = round_to_int(values[i] * inverse);
        const u32 second = round_to_int(values[i + 1] * inverse);
        block[1 + i / 2] = (first & 0xff) | second << 8;
    }
}

DEVICE float iq4_entry(int index) {
    Span span;
    look_up_iq4(Words<1>{{static_cast<u32>(index)}}, span, 0);
    return static_cast<int>(byte_of(span.quants[0], 0)) - IQ4_NL::zero_point;
}

// The peak becomes the first entry and each value its nearest. The scale is then refitted by least
// squares, with each value weighted by its square.
DEVICE void encode_block(IQ4_NL, const BlockValues& values, u16* block) {
    const float inverse = reciprocal_or_zero(peak_of(values) / iq4_entry(0));
    BlockQuants quants;
    float correlation = 0.0f, energy = 0.0f;
#pragma unroll
    for (int i = 0; i < ENCODED_VALUES; ++i) {
        float entry = iq4_entry(0);
        quants[i] = 0;
#pragma unroll
        for (int next = 1; next < 16; ++next) {
            if (values[i] * inverse >= 0.5f * (iq4_entry(next - 1) + iq4_entry(next))) {
                entry = iq4_entry(next);
                quants[i] = next;
            }
        }
        const float weighted = values[i] * values[i] * entry;
        correlation += weighted * values[i];
        energy += weighted * entry;
    }
    block[0] = float_to_half(energy > 0.0f ? correlation / energy : 0.0f);
    store_quants<4>(quants, block + 1);
}
