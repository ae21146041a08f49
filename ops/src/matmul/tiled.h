// The matmul of last resort: any format, strides and device, with nothing converted.
//
// A block computes 64 rows by 64 tokens, each thread 4 by 4. Four threads fetch each row and each
// token: in every round, thread t of the four supplies 16 values of k, which for quantized weights
// are one group of its span.
//
//     shared memory   | weights [64 k][64 rows] | activations [64 k][64 tokens] | staged blocks |
#pragma once

#include "formats/all.h"
#include "matmul/epilogue.h"
#include "matmul/staging.h"

constexpr u32 TILE = 64;
using TileLine = Vector<float, 4>[TILE / 4];

struct TileProduct {
    TileLine* weights = reinterpret_cast<TileLine*>(shared_memory());
    TileLine* activations = weights + TILE;
    float sums[4][4] = {};

    // One round. `weight(i)` is this thread's weight k + i.
    template <typename Weight>
    DEVICE void add(const MatmulArgs& matmul, u64 token_row, u32 k, Weight weight) {
        const u32 line = thread_index() % 4 * GROUP_WEIGHTS;
        const u32 column = thread_index() / 4;
        ActivationRuns values;
        values.load(matmul, token_row, k, 4);
        block_barrier();
#pragma unroll
        for (u32 i = 0; i < GROUP_WEIGHTS; ++i) {
            weights[line + i][column / 4].at[column % 4] = weight(i);
            activations[line + i][column / 4].at[column % 4] = values.runs[i / 4].at[i % 4];
        }
        block_barrier();
#pragma unroll 4
        for (u32 i = 0; i < TILE; ++i) {
            const auto rows = weights[i][thread_index() % 16];
            const auto tokens = activations[i][thread_index() / 16];
#pragma unroll
            for (u32 j = 0; j < 16; ++j) {
                sums[j / 4][j % 4] = fmaf(tokens.at[j / 4], rows.at[j % 4], sums[j / 4][j % 4]);
            }
        }
    }
};

template <typename Format>
DEVICE void matmul_tiled(const TiledArgs& args) {
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    pdl_wait();

    const u32 plane_tiles = divide_up(matmul.tokens, TILE);
    const u32 token_tile = block_index() / args.row_tiles;
    const Plane plane = Plane::routed(matmul, token_tile / plane_tiles);
    const u32 first_token = token_tile % plane_tiles * TILE;
    const u32 first_pair = block_index() % args.row_tiles * (TILE / 2);

    const u32 column = thread_index() / 4;
    const u32 member = thread_index() % 4;
    const u64 row =
        weight_row(matmul, plane.weights_offset(matmul), first_pair + column / 2, column % 2);
    const u64 token_row = plane.row(matmul.input, lesser(first_token + column, matmul.tokens - 1));

    TileProduct tile;
    if constexpr (Format::block_elements == 1) {
        for (u32 first = 0; first < matmul.depth; first += TILE) {
            const u32 k = first + member * GROUP_WEIGHTS;
            tile.add(matmul, token_row, k, [&](u32 i) {
                const u64 address = row + (k + i) * matmul.weights.strides[0];
                using Storage = const typename Format::Storage;
                return k + i < matmul.depth ? Format::dequantize(*global<Storage>(address)) : 0.0f;
            });
        }
    } else {
        u8* const slot = reinterpret_cast<u8*>(tile.activations + TILE) + column * args.slot_bytes;
        for (u32 chunk = 0; chunk * Chunk<Format>::elements < matmul.depth; ++chunk) {
            Chunk<Format>::stage(slot, 0, {row}, matmul.depth, chunk, 4, member);
            commit_copies();
            await_stage(1);
            const Span span = Format::decode(slot + Chunk<Format>::skew(row, chunk), member);
#pragma unroll
            for (u32 first = 0; first < SPAN_WEIGHTS; first += GROUP_WEIGHTS) {
                tile.add(matmul, token_row, (4 * chunk + member) * SPAN_WEIGHTS + first,
                         [&](u32 i) { return span_weight<Format>(span, first + i); });
            }
        }
    }

#pragma unroll
    for (u32 i = 0; i < 8; ++i) {
        const float* const sums = tile.sums[i / 2] + 2 * (i % 2);
        store_pair(matmul, plane, first_pair + thread_index() % 16 * 2 + i % 2,
                   first_token + thread_index() / 16 * 4 + i / 2, {sums[0], sums[1]});
    }
}
