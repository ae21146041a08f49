// Finishes a tensor-core matmul whose rows were cut into splits.
#pragma once

#include "matmul/epilogue.h"
#include "matmul/token_tiles.h"

// One thread adds up one pair's splits in order, so that every run gives the same bits. Routed
// matmuls are never split.
DEVICE void sum_splits(const TensorCoreArgs& args) {
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    const u32 line_blocks = divide_up(matmul.pairs, thread_count());
    const u32 line = block_index() / line_blocks;
    const u32 pair = block_index() % line_blocks * thread_count() + thread_index();
    const TokenTile tile(args, line / args.tile_tokens);
    pdl_wait();
    if (pair >= matmul.pairs || line % args.tile_tokens >= tile.lines) {
        return;
    }

    Pair sums = {};
#pragma unroll 4
    for (u32 split = 0; split < args.splits; ++split) {
        sums = sums + *global<const Pair>(partial_sum(args, split, line, pair));
    }
    store_pair(matmul, tile.plane, pair, tile.first_token + line % args.tile_tokens, sums);
}
