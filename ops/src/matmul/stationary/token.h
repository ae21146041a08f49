// The token that `matvec_stationary` multiplies by, in 8 bits in shared memory.
#pragma once

#include "fused/grouped_matmul/input_norm.h"
#include "matmul/activation_span.h"
#include "matmul/stationary/args.h"

// The Hadamard transform of the groups of each run of `lanes` lanes, without its factor. Each bit
// of a value's index is a step of its own.
DEVICE void hadamard_groups(ActivationRuns& values, u32 lanes) {
    const auto at = [&](int i) -> float& { return values.runs[i / 4].at[i % 4]; };
#pragma unroll
    for (int bit = 1; bit < GROUP_WEIGHTS; bit *= 2) {
#pragma unroll
        for (int i = 0; i < GROUP_WEIGHTS; ++i) {
            if ((i & bit) == 0) {
                const float low = at(i), high = at(i | bit);
                at(i) = low + high;
                at(i | bit) = low - high;
            }
        }
    }
#pragma unroll 1
    for (u32 bit = 1; bit < lanes; bit *= 2) {
        const float sign = lane_index() & bit ? -1.0f : 1.0f;
#pragma unroll
        for (int i = 0; i < GROUP_WEIGHTS; ++i) {
            at(i) = fmaf(sign, at(i), shuffle_xor(at(i), bit));
        }
    }
}

// It may go through a norm or a Hadamard transform. The norm's weights are requested before all
// others, since they come from memory where the token comes from the cache.
struct StationaryToken {
    const StationaryArgs& args;
    const u32 groups = args.depth / GROUP_WEIGHTS;
    ActivationSpan* const spans = reinterpret_cast<ActivationSpan*>(shared_memory());
    // A word for each warp's worth of groups makes the sum the same for any size of block.
    float* const squares = reinterpret_cast<float*>(spans + args.depth / SPAN_WEIGHTS);
    ActivationRuns weights = load(args.norm.weights, thread_index());

    // A block barrier must follow.
    DEVICE void quantize() {
#pragma unroll 1
        for (u32 own = thread_index(); own - lane_index() < groups; own += thread_count()) {
            ActivationRuns values = load(args.input, own);
            if (args.norm.weights != 0) {
                publish_squares(weigh(values, weights), squares + own / WARP_SIZE);
                weights = load(args.norm.weights, own + thread_count());
            } else if (args.hadamard_lanes != 0) {
                // The factor comes first, so that no sum overflows unless its result does.
#pragma unroll
                for (int i = 0; i < GROUP_WEIGHTS; ++i) {
                    values.runs[i / 4].at[i % 4] *= args.hadamard_scale;
                }
                hadamard_groups(values, args.hadamard_lanes);
            }
            const QuantizedGroup quantized(values);
            if (own < groups) {
                spans[own / SPAN_GROUPS].store(quantized, own % SPAN_GROUPS);
            }
        }
    }

    // Turns sums over the spans into sums over the norm's result.
    DEVICE float factor() const {
        if (args.norm.weights == 0) {
            return 1.0f;
        }
        float total = 0.0f;
#pragma unroll 4
        for (u32 i = 0; i < divide_up<u32>(groups, WARP_SIZE); ++i) {
            total += squares[i];
        }
        return rms_scale(total, args.norm.share, args.norm.epsilon);
    }

    DEVICE ActivationRuns load(u64 row, u32 group) const {
        return load_vectors(row, row == 0 ? 0 : args.depth, group * GROUP_WEIGHTS, 4);
    }
};
