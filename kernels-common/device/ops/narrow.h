// Narrows a tensor-core product's activations to 16 bits.
//
// Tensor cores sum over 16 values of k at a time, and each of four lanes supplies 4 of them. Any
// order of k gives the same product, so the activations are stored in the order in which lanes
// decode weights. In step s of group g, lane t holds the weights at
//
//     k = chunk + t * 16 * Groups + g * 16 + s * 4 + (0 to 3)
//
// where a chunk has 4 groups if the weights are quantized, else 1. Scratch is laid out as the
// tensor cores read it, so a tile arrives in shared memory by a plain copy:
//
//     [token tile][group][token][128 bytes]
//
// The 16-byte piece 2s + h of a token holds the four lanes' weights 2h and 2h + 1 of step s, and is
// stored at position (2s + h) ^ (token % 8), which spreads a column of pieces over all banks.
#pragma once

#include "ops/token_source.h"

DEVICE u32 block_max(u32 value) {
    u32* const exchange = reinterpret_cast<u32*>(shared_memory());
    value = warp_max(value);
    if (lane_index() == 0) {
        exchange[warp_index()] = value;
    }
    block_barrier();
    return warp_max(lane_index() < warp_count() ? exchange[lane_index()] : 0);
}

// What a token is multiplied by before it is narrowed, and what undoes that.
struct Scaling {
    float factor;
    float inverse;

    // FP16 lacks the range of real activations, so a power of two brings the largest magnitude to
    // [2^14, 2^15). The bounds keep the factor and its inverse normal numbers.
    static DEVICE Scaling for_half(u32 largest_bits) {
        const u32 exponent = lesser(greater(largest_bits >> 23, 15u), 254u);
        return {bits_float((254 + 14 - exponent) << 23), bits_float((exponent - 14) << 23)};
    }

    // BF16 has the range, but few digits. Making the largest magnitude a power of two keeps it
    // exact, as 8-bit blocks do, and no other value errs by more than it would in those.
    static DEVICE Scaling for_brain(u32 largest_bits) {
        const float mantissa = bits_float((largest_bits & 0x7fffff) | float_bits(1.0f));
        return {fast_divide(1.0f, mantissa), mantissa};
    }
};

template <int Groups, int ChunkGroups, bool Brain>
DEVICE void narrow_token(const TensorCoreArgs& args, const TokenSource& token) {
    const ProductArgs& product = args.product;
    const u32 steps = args.chunks * ChunkGroups * 4;
    const auto load = [&](u32 step) {
        ActivationRuns values = {};
        if (step < steps && !token.is_skipped) {
            const u32 k = step / (4 * Groups) * (64 * Groups) + step % (4 * Groups) * 4;
            values.load(product, token.activations, k, 16 * Groups);
        }
        return values;
    };

    // Most tokens fit the block's registers, and are read once.
    ActivationRuns values = load(thread_index());
    u32 largest = values.largest_bits();
    for (u32 step = thread_index() + thread_count(); step < steps; step += thread_count()) {
        largest = greater(largest, load(step).largest_bits());
    }
    largest = block_max(largest);
    const Scaling scaling = Brain ? Scaling::for_brain(largest) : Scaling::for_half(largest);
    if (thread_index() == 0) {
        *token.record = {scaling.inverse, token.row};
    }

    for (u32 step = thread_index(); step < steps; values = load(step += thread_count())) {
        const u64 index =
            (u64{token.tile} * (steps / 4) + step / 4) * args.tile_tokens + token.line;
        auto* const pieces = global<Vector<u32, 4>>(args.narrowed + index * GROUP_LINE_BYTES);
#pragma unroll
        for (u32 h = 0; h < 2; ++h) {
            Vector<u32, 4> piece;
#pragma unroll
            for (u32 t = 0; t < 4; ++t) {
                const float first = values.runs[t].at[2 * h] * scaling.factor;
                const float second = values.runs[t].at[2 * h + 1] * scaling.factor;
                piece.at[t] = Brain ? BF16::narrow(first) | u32{BF16::narrow(second)} << 16
                                    : pack_halves(first, second);
            }
            pieces[(step % 4 * 2 + h) ^ token.line % 8] = piece;
        }
    }
}

template <int Groups, int ChunkGroups, bool Brain>
DEVICE void narrow_activations(const TensorCoreArgs& args) {
    with_token_source(args, [&](const TokenSource& token) {
        narrow_token<Groups, ChunkGroups, Brain>(args, token);
    });
}
