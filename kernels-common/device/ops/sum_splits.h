// Finishes a tensor-core product whose rows were cut into splits.
#pragma once

#include "ops/epilogue.h"
#include "ops/token_tiles.h"

// One thread adds up one pair's splits in order, so that every run gives the same bits. Routed
// products are never split.
DEVICE void sum_splits(const TensorCoreArgs& args) {
    const ProductArgs& product = args.product;
    admit_next_kernel();
    const u32 line_blocks = divide_up(product.pairs, thread_count());
    const u32 line = block_index() / line_blocks;
    const u32 pair = block_index() % line_blocks * thread_count() + thread_index();
    const TokenTile tile(args, line / args.tile_tokens);
    await_inputs();
    if (pair >= product.pairs || line % args.tile_tokens >= tile.lines) {
        return;
    }

    Pair sums = {};
#pragma unroll 4
    for (u32 split = 0; split < args.splits; ++split) {
        sums = sums + *global<const Pair>(partial_sum(args, split, line, pair));
    }
    store_pair(product, tile.plane, pair, tile.first_token + line % args.tile_tokens, sums);
}
