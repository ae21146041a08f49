// A chunk of 16 quantized rows times 8 tokens of 8-bit activations, on integer tensor cores.
//
// The instruction sums over the four lanes of a row, but each of them has decoded its own span,
// with its own scales. So B is block-diagonal: columns 2t and 2t + 1 hold two tokens at lane t's
// values of k, and zeros at the others'. Those two columns of D end in lane t, which scales them.
// That takes four times the instructions of a dense B, and spares dequantizing the weights.
#pragma once

#include "matmul/activation_span.h"
#include <sm80.h>

constexpr u32 TILE_TOKENS = 8;

// One span of two tokens.
template <typename Format>
struct SpanPair {
    // The runs of groups that share the weights' scale.
    static constexpr int runs = Format::scales_by_group ? SPAN_GROUPS : 2;

    // What turns the integer sums of 32 values of k into floats.
    struct alignas(16) Factors {
        float scale[2];
        // The sums of the quants, which carry the weights' zero point and minimum.
        float sum[runs / 2][2];
    };

    Vector<u32, 4> quants[2][SPAN_GROUPS];
    Factors halves[2];
    // An odd length in 16-byte units puts the spans of a chunk in different banks.
    Vector<u32, 4> padding;

    // Lanes 2i and 2i + 1 store the two groups of one scale.
    DEVICE void store(const QuantizedGroup& values, u32 token, u32 group) {
        quants[token][group] = values.quants;
        Factors& factors = halves[group / 2];
        const i32 sum = values.sum + (runs == 2 ? shuffle_xor(values.sum, 1) : 0);
        if (runs == SPAN_GROUPS || group % 2 == 0) {
            factors.sum[group % (runs / 2)][token] = sum;
        }
        if (group % 2 == 0) {
            factors.scale[token] = values.scale;
        }
    }
};

template <typename Format>
using TokenChunk = SpanPair<Format>[TILE_TOKENS / 2][4];

// A lane's sums: its own spans of one pair of rows, for every token.
template <typename Format>
struct ByteTile {
    Pair sums[TILE_TOKENS] = {};

    DEVICE void add(const Span (&weights)[2], const TokenChunk<Format>& activations) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
            for (u32 i = 0; i < TILE_TOKENS / 2; ++i) {
                add_half(weights, half, activations[i][lane_index() % 4],
                         b[Format::scales_by_group ? 0 : i % 2], sums + 2 * i);
            }
        }
    }

    // Adds up the sums of each pair's four lanes. Lane t keeps tokens 2t and 2t + 1, in sums[0]
    // and sums[1].
    DEVICE void gather() {
        halve<4>(2);
        halve<2>(1);
    }

  private:
    using Factors = typename SpanPair<Format>::Factors;
    static constexpr int half_runs = SpanPair<Format>::runs / 2;
    // Integers added to the bits of this number read as floats, with no conversion.
    static constexpr float ORIGIN = 0x1.8p23f;
    // That takes a register for each scale, which formats with many cannot spare.
    static constexpr bool has_origin = !Format::scales_by_group;

    // Values that ptxas can work out, it writes anew for every instruction.
    const Vector<i32, 4> origins = {hidden_origin(0), hidden_origin(1), hidden_origin(2),
                                    hidden_origin(3)};
    // Lanes off the diagonal never load, and so keep these zeros.
    Vector<u32, 4> b[2] = {};

    static DEVICE i32 hidden_origin(int lane) {
        return shuffle(in_register(float_bits(ORIGIN)), lane);
    }

    // 32 weights of each row, times two tokens.
    DEVICE void add_half(const Span (&weights)[2], int half, const SpanPair<Format>& tokens,
                         Vector<u32, 4>& loaded, Pair* totals) const {
        const Factors factors = tokens.halves[half];
        float scaled[4] = {};
#pragma unroll
        for (int run = 0; run < half_runs; ++run) {
            const int first = 2 * half + run;
            Vector<i32, 4> dots = has_origin ? origins : Vector<i32, 4>{};
#pragma unroll
            for (int word = 4 * first; word < 4 * first + 8 / half_runs; word += 2) {
                if (word % 4 == 0) {
                    load_shared_if(lane_index() / 8 == lane_index() % 4, loaded,
                                   &tokens.quants[lane_index() / 4 % 2][word / 4]);
                }
                const u32 a[4] = {weights[0].quants[word], weights[1].quants[word],
                                  weights[0].quants[word + 1], weights[1].quants[word + 1]};
                mma_bytes<Format::has_signs>(dots.at, a, loaded.at + word % 4);
            }
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                scaled[i] =
                    add_run(dots.at[i], weights[i / 2], first, factors.sum[run][i % 2], scaled[i]);
            }
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            float& total = totals[i % 2].at[i / 2];
            total = fmaf(scaled[i], factors.scale[i % 2], total);
        }
    }

    static DEVICE float add_run(i32 dot, const Span& span, int group, float quant_sum,
                                float earlier) {
        const float scale = span.scales[group].value(), minimum = span.minimums[group].value();
        const float term =
            has_origin ? fmaf(bits_float(dot), scale, -ORIGIN * scale) : fmaf(dot, scale, earlier);
        if constexpr (Format::zero_point == 0) {
            return Format::has_minimum ? fmaf(-minimum, quant_sum, term) : term;
        }
        const float shift = Format::zero_point * scale;
        return fmaf(Format::has_minimum ? -shift - minimum : -shift, quant_sum, term);
    }

    template <int Kept>
    DEVICE void halve(u32 distance) {
        const bool is_upper = (lane_index() & distance) != 0;
#pragma unroll
        for (int i = 0; i < 2 * Kept; ++i) {
            float& lower = sums[i / 2].at[i % 2];
            const float upper = sums[Kept + i / 2].at[i % 2];
            lower = (is_upper ? upper : lower) + shuffle_xor(is_upper ? lower : upper, distance);
        }
    }
};
