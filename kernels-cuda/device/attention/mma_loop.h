// The main loop of the kernels that use mma.sync for many rows or long heads.
// The block goes through tiles of keys with a ring of stages.
#pragma once

#include "attention/tiles.h"
#include "attention/warp_rows.h"

template <typename Tiles, typename Rows, int Count>
DEVICE void multiply_keys(const Rows& rows, const u8* tile, float (&scores)[Count]) {
    const u32 own = Tiles::offset(lane_index() / 16 * 8 + lane_index() % 8,
                                  rows.first_column / 8 + lane_index() / 8 % 2);
#pragma unroll
    for (int step = 0; step < Rows::key_size / 16; ++step) {
        const u32* const a = rows.queries.words + 4 * step;
#pragma unroll
        for (int group = 0; group < Count / 8; ++group) {
            u32 b[4];
            load_matrices(b, tile + Tiles::stepped(own, 16 * group, 2 * Rows::parts * step));
            mma<SIXTEEN_BITS<Rows::is_bf16>>(scores + 8 * group, a, b);
            mma<SIXTEEN_BITS<Rows::is_bf16>>(scores + 8 * group + 4, a, b + 2);
        }
    }
}

// Takes the softmax of the scores, and adds up the values with those weights.
template <typename Tiles, typename Rows, int Count>
DEVICE void add_values(const AttentionArgs& args, Rows& rows, KeyTile keys, const u8* tile,
                       float (&scores)[Count]) {
    rows.softmax.weigh(args, keys, scores);
    rows.sums.correct(rows.softmax.corrections);
    u32 weights[Count / 2];
    pack_weights<Rows::is_bf16>(scores, weights);
    const u32 own = Tiles::offset(lane_index() % 16, rows.first_column / 8 + lane_index() / 16);
#pragma unroll
    for (int step = 0; step < Count / 8; ++step) {
#pragma unroll
        for (int group = 0; group < Rows::value_size / 16; ++group) {
            u32 b[4];
            load_transposed(b, tile + Tiles::stepped(own, 16 * step, 2 * Rows::parts * group));
            mma<SIXTEEN_BITS<Rows::is_bf16>>(rows.sums.at + 8 * group, weights + 4 * step, b);
            mma<SIXTEEN_BITS<Rows::is_bf16>>(rows.sums.at + 8 * group + 4, weights + 4 * step,
                                             b + 2);
        }
    }
}

// Loads the queries, and calls `step(keys, stage)` for each tile of the walk.
template <int Stages, typename Tiles, typename Rows, typename Walk, typename Step>
DEVICE void attend(const Tiles& tiles, Rows& rows, Walk walk, Step step) {
    const AttentionArgs& args = tiles.args;
    u8* const stages = shared_memory();
    // What the stages hold, oldest first.
    KeyTile queue[Stages];
    u32 oldest = 0;
    const auto refill = [&] {
        shift_down<1>(queue);
        queue[Stages - 1] = walk.next(args);
        tiles.request(queue[Stages - 1], stages + oldest * tiles.stage_bytes);
        commit_copies();
        oldest = next_in_ring(oldest, Stages);
    };

    rows.load_queries(args, tiles.rows.rows, [&] {
#pragma unroll 1
        for (int i = 0; i < Stages; ++i) {
            refill();
        }
    });
    while (queue[0].exists()) {
        await_copies<Stages - 1>();
        block_barrier();
        step(queue[0], stages + oldest * tiles.stage_bytes);
        block_barrier();
        refill();
    }
}
