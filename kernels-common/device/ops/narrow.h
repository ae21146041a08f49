// The kernels before and after a tensor-core product.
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

#include "ops/product.h"

constexpr u32 GROUP_LINE_BYTES = 128;

// A token tile, from its index in the launch.
struct TokenTile {
    Plane plane;
    u32 first_token;

    DEVICE TokenTile(const TensorCoreArgs& args, u32 index)
        : plane(args.product, (args.first_tile + index) / args.plane_tiles),
          first_token((args.first_tile + index) % args.plane_tiles * args.tile_tokens) {}
};

DEVICE u32 block_max(u32 value) {
    u32* const exchange = reinterpret_cast<u32*>(shared_memory());
    value = warp_max(value);
    if (lane_index() == 0) {
        exchange[warp_index()] = value;
    }
    block_barrier();
    return warp_max(lane_index() < warp_count() ? exchange[lane_index()] : 0);
}

// One block narrows one token. FP16 lacks the range of real activations, so a power of two first
// brings the token's largest magnitude to [2^14, 2^15). Tokens that pad a tile are left as they
// are: their sums are never stored.
template <int Groups, int ChunkGroups, bool Brain>
DEVICE void narrow_activations(const TensorCoreArgs& args) {
    const ProductArgs& product = args.product;
    admit_next_kernel();
    const u32 tile_index = block_index() / args.tile_tokens;
    const u32 line = block_index() % args.tile_tokens;
    const TokenTile tile(args, tile_index);
    const u64 token_row = tile.plane.row(product.input, tile.first_token + line);
    await_inputs();
    if (tile.first_token + line >= product.tokens) {
        return;
    }

    const u32 groups = args.chunks * ChunkGroups;
    const auto load = [&](u32 step) {
        ActivationRuns values;
        const u32 k = step / (4 * Groups) * (64 * Groups) + step % (4 * Groups) * 4;
        values.load(product, token_row, k, 16 * Groups);
        return values;
    };

    u32 exponent = 127 + 14;
    if constexpr (!Brain) {
        u32 largest = 0;
        for (u32 step = thread_index(); step < 4 * groups; step += thread_count()) {
            largest = greater(largest, load(step).largest_bits());
        }
        // The bounds keep the factor and its inverse normal numbers.
        exponent = lesser(greater(block_max(largest) >> 23, 15u), 254u);
    }
    const float factor = bits_float((254 + 14 - exponent) << 23);
    if (thread_index() == 0) {
        global<float>(args.token_scales)[block_index()] = bits_float((exponent - 14) << 23);
    }

    for (u32 step = thread_index(); step < 4 * groups; step += thread_count()) {
        const ActivationRuns values = load(step);
        const u64 index = (u64{tile_index} * groups + step / 4) * args.tile_tokens + line;
        auto* const pieces = global<Vector<u32, 4>>(args.narrowed + index * GROUP_LINE_BYTES);
#pragma unroll
        for (u32 h = 0; h < 2; ++h) {
            Vector<u32, 4> piece;
#pragma unroll
            for (u32 t = 0; t < 4; ++t) {
                const float* const two = values.runs[t].at + 2 * h;
                piece.at[t] = Brain ? BF16::narrow(two[0]) | u32{BF16::narrow(two[1])} << 16
                                    : pack_halves(two[0] * factor, two[1] * factor);
            }
            pieces[(step % 4 * 2 + h) ^ line % 8] = piece;
        }
    }
}

// The address of a pair's sums over one split, for token `line` of the launch.
DEVICE u64 partial_sum(const TensorCoreArgs& args, u32 split, u32 line, u32 pair) {
    const u64 index = u64{split} * args.token_tiles * args.tile_tokens + line;
    return args.partial_sums + (index * args.product.pairs + pair) * sizeof(Pair);
}

// Adds up the splits in order, so that every run gives the same bits. One thread, one pair.
DEVICE void sum_splits(const TensorCoreArgs& args) {
    const ProductArgs& product = args.product;
    admit_next_kernel();
    const u32 line_blocks = divide_up(product.pairs, thread_count());
    const u32 line = block_index() / line_blocks;
    const u32 pair = block_index() % line_blocks * thread_count() + thread_index();
    const TokenTile tile(args, line / args.tile_tokens);
    const u32 token = tile.first_token + line % args.tile_tokens;
    await_inputs();
    if (pair >= product.pairs || token >= product.tokens) {
        return;
    }

    Pair sums = {};
#pragma unroll 4
    for (u32 split = 0; split < args.splits; ++split) {
        sums = sums + *global<const Pair>(partial_sum(args, split, line, pair));
    }
    store_pair(product, tile.plane, pair, token, sums);
}
