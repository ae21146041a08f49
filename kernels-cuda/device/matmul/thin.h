// Few rows of F32 weights, such as a router's, times many tokens, in one launch.
//
// Converting the activations would take longer than multiplying them, so both operands go from
// global memory straight to TF32 tensor cores. A warp takes 32 rows, 32 tokens and every `parts`th
// step of its block's slice of k. Warps that have the same rows or tokens share them through the
// SM's cache.
//
// The parts' sums meet in shared memory. With several splits, each block then leaves a record in
// scratch, and the last block of a tile adds up all of them, in order.
#pragma once

#include "common/float_items.h"
#include "matmul/epilogue.h"
#include "matmul/last_block.h"
#include "matmul/thin/args.h"
#include "operand_types.h"
#include <sm75.h>

// `thin::SIDE`: the rows and the tokens of a warp, and the values of k in a step.
constexpr u32 THIN_SIDE = 32;
constexpr u32 WARP_PAIRS = THIN_SIDE / 2;

// Lane 4g + t has rows and tokens g, g + 8, g + 16 and g + 24. Any order of k gives the same sums,
// so it takes two runs of four, 16 apart.
struct ThinWarp {
    // Both sides of two pairs, and then four tokens.
    u64 lines[8];
    float sums[2][4][4] = {};

    DEVICE void add_step(u32 first, u32 depth) {
        u32 values[8][8];
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const u32 k = first + i % 2 * 16 + lane_index() % 4 * 4;
            const Item<4> run =
                k < depth ? *global<const Item<4>>(lines[i / 2] + 4 * k) : Item<4>{};
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                values[i / 2][i % 2 * 4 + j] = float_bits(run.at[j]);
            }
        }
#pragma unroll
        for (int k = 0; k < 8; k += 2) {
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                u32& value = values[i / 2][k + i % 2];
                value = round_to_tf32(bits_float(value));
            }
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const u32 *const upper = values[i / 4 * 2] + k, *const lower = upper + 8;
                const u32 a[4] = {upper[0], lower[0], upper[1], lower[1]};
                mma<ElementFormat::F32>(sums[i / 4][i % 4], a, values[4 + i % 4] + k);
            }
        }
    }

    // `pairs` is [token][pair], with `width` pairs for each token.
    DEVICE void store(Pair* pairs, u32 width) const {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const u32 token = i / 2 % 4 * 8 + lane_index() % 4 * 2 + i % 2;
            const float* const own = sums[i / 8][i / 2 % 4] + i % 2;
            pairs[token * width + i / 8 * 8 + lane_index() / 4] = {own[0], own[2]};
        }
    }
};

DEVICE void matmul_thin(const ThinArgs& args) {
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    const u32 tile = quotient(block_index(), args.splits),
              split = modulo(block_index(), args.splits);
    const u32 width = args.width.length, tile_pairs = width * args.tile_tokens;
    const u32 first_pair = modulo(tile, args.row_tiles) * width;
    const u32 first_token = quotient(tile, args.row_tiles) * args.tile_tokens;
    const u32 part = modulo(warp_index(), args.parts);
    const u32 place = quotient(warp_index(), args.parts) * WARP_PAIRS;
    const u32 own_pair = modulo(place, args.width);
    const u32 own_token = quotient(place, args.width) * THIN_SIDE;
    ThinWarp warp;
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
        const u32 pair = first_pair + own_pair + i / 2 * 8 + lane_index() / 4;
        const u32 token = first_token + own_token + 8 * i + lane_index() / 4;
        warp.lines[i] = weight_row(matmul, 0, pair, i % 2);
        warp.lines[4 + i] = Plane{}.row(matmul.input, lesser(token, matmul.tokens - 1));
    }
    const u32 end = lesser((split + 1) * args.split_depth, matmul.depth);
    pdl_wait();
#pragma unroll 1
    for (u32 k = split * args.split_depth + part * THIN_SIDE; k < end;
         k += args.parts.length * THIN_SIDE) {
        warp.add_step(k, end);
    }
    Pair* const parts = reinterpret_cast<Pair*>(shared_memory());
    warp.store(parts + part * tile_pairs + own_token * width + own_pair, width);
    block_barrier();

    const auto add_up = [&](const Pair* terms, u32 count, auto finish) {
#pragma unroll 1
        for (u32 index = thread_index(); index < tile_pairs; index += thread_count()) {
            Pair total = {};
#pragma unroll 8
            for (u32 term = 0; term < count; ++term) {
                total = total + terms[term * tile_pairs + index];
            }
            finish(index, total);
        }
    };
    const auto store = [&](u32 index, Pair total) {
        store_pair(matmul, {}, first_pair + modulo(index, args.width),
                   first_token + quotient(index, args.width), total);
    };
    if (args.splits.length == 1) {
        add_up(parts, args.parts.length, store);
        return;
    }
    Pair* const records = global<Pair>(args.records) + tile * args.splits.length * tile_pairs;
    add_up(parts, args.parts.length,
           [&](u32 index, Pair total) { records[split * tile_pairs + index] = total; });
    if (is_last_block(global<u32>(args.counters) + tile, args.splits.length)) {
        add_up(records, args.splits.length, store);
    }
}
