// Some chunks of a block's tokens, in 8 bits in shared memory: [span][token].
#pragma once

#include "fused/grouped_matmul/input_norm.h"
#include "matmul/activation_span.h"
#include "matmul/few/block.h"

// A number below 2^24. Knowing that, the compiler multiplies it four times as fast.
DEVICE u32 short_factor(u32 value) {
    return value & 0xffffff;
}

// For each 32 activations.
struct HalfTerms {
    float scale;
    // Of the quants, which carries the weights' minimum: a float, or an FP16 number for each group.
    u32 sum;
};

template <typename Format>
constexpr bool NEEDS_GROUP_SUMS = Format::has_minimum && Format::scales_by_group;

// As ActivationSpan, with sums that need no conversion.
struct alignas(16) TokenSpan {
    Vector<u32, 4> quants[SPAN_GROUPS];
    Vector<HalfTerms, 2> halves;
};

// A span of weights as signed bytes. With their zero point taken off, no token pays for it.
template <typename Format>
struct CentredSpan : Span {
    // The groups that have one scale.
    static constexpr u32 run = Format::scales_by_group ? 1 : 2;

    DEVICE CentredSpan(u64 row, u32 span, u32 depth)
        : Span(load_span<Format>(row, span, short_factor(depth))) {
        constexpr u32 rise = (128 - Format::zero_point) * 0x01010101u;
#pragma unroll
        for (u32& four : quants) {
            four = Format::zero_point == 0 ? four : (four + rise) ^ 0x80808080;
        }
    }

    // Adds its product with one token to `total`. `dot(i)` is that of the quants of run i.
    template <typename Dot>
    DEVICE float add_product(Dot dot, Vector<HalfTerms, 2> halves, float total) const {
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
            float scaled = scales[2 * half].value() * dot(2 * half / run);
            if constexpr (Format::scales_by_group) {
                scaled = fmaf(scales[2 * half + 1].value(), dot(2 * half + 1), scaled);
            }
            const u32 sum = halves.at[half].sum;
            if constexpr (NEEDS_GROUP_SUMS<Format>) {
                scaled = fmaf(-minimums[2 * half].value(), half_to_float(sum), scaled);
                scaled = fmaf(-minimums[2 * half + 1].value(), half_to_float(sum >> 16), scaled);
            } else if constexpr (Format::has_minimum) {
                scaled = fmaf(-minimums[2 * half].value(), bits_float(sum), scaled);
            }
            total = fmaf(scaled, halves.at[half].scale, total);
        }
        return total;
    }
};

template <typename Format>
struct TwoSpans {
    CentredSpan<Format> at[2];
};

struct Window {
    static constexpr u32 chunk_lanes = CHUNK_WEIGHTS / GROUP_WEIGHTS;
    const FewBlock& block;

    // Of its first token.
    DEVICE TokenSpan* span(u32 index) const {
        const u32 offset = short_factor(index) * short_factor(block.args.span_bytes);
        return reinterpret_cast<TokenSpan*>(shared_memory() + block.args.window_offset + offset);
    }

    // For the whole block. Sixteen lanes convert one chunk of one token.
    DEVICE void fill(u32 first_chunk, u32 chunks, bool has_group_sums) const {
        const FewArgs& args = block.args;
        const u32 thread = opaque(thread_index());
        const u32 teams = thread_count() / chunk_lanes, team = thread / chunk_lanes;
        const u32 group = thread % chunk_lanes;
        u32 chunk = team / block.tokens, token = team % block.tokens;
#pragma unroll 1
        for (u32 first = block.warp * (WARP_SIZE / chunk_lanes); first < chunks * block.tokens;
             first += teams) {
            // A team past the end keeps its warp company in the shuffles.
            const u32 row_chunk = first_chunk + lesser(chunk, chunks - 1);
            const u32 k = row_chunk * CHUNK_WEIGHTS + group * GROUP_WEIGHTS;
            ActivationRuns values = {};
            values.load(block.matmul, roster().tokens[token].input, k, 4);
            if (args.norm.weights != 0) {
                const float own =
                    weigh(values, load_vectors(args.norm.weights, block.matmul.depth, k, 4));
                const float sum = sum_lanes(own, chunk_lanes);
                if (chunk < chunks && group == 0) {
                    squares()[row_chunk * args.tokens + token] = sum;
                }
            }
            const QuantizedGroup quantized(values);
            const float first_sum = quantized.sum, second_sum = shuffle_xor(first_sum, 1);
            const u32 sum = has_group_sums ? pack_halves(first_sum, second_sum)
                                           : float_bits(first_sum + second_sum);
            if (chunk < chunks) {
                TokenSpan& own = span(4 * chunk + group / SPAN_GROUPS)[token];
                own.quants[group % SPAN_GROUPS] = quantized.quants;
                if (group % 2 == 0) {
                    own.halves.at[group / 2 % 2] = {quantized.scale, sum};
                }
            }
            token += teams % block.tokens;
            chunk += teams / block.tokens + (token >= block.tokens);
            token -= token >= block.tokens ? block.tokens : 0;
        }
    }

    // What the norm multiplies a token by, once all its chunks have passed through.
    DEVICE float norm_factor(u32 token) const {
        const FewArgs& args = block.args;
        float sum = 0.0f;
        for (u32 chunk = 0; chunk < args.chunks; ++chunk) {
            sum += squares()[chunk * args.tokens + token];
        }
        return rms_scale(sum, args.norm.share, args.norm.epsilon);
    }

  private:
    // [chunk of the row][token]
    DEVICE float* squares() const {
        return reinterpret_cast<float*>(&roster() + 1);
    }
};
