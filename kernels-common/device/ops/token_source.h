// How the kernels that convert a tiled product's activations find them. One block takes one line.
#pragma once

#include "ops/token_tiles.h"

// A line of a tile that holds a token.
struct TokenSource {
    u32 tile;
    u32 line;
    // The address of its activations.
    u64 activations;
    // With no expert, it counts as zeros.
    bool is_skipped;
    // What to write to its record.
    u32 row;
    Line* record;
};

// Calls `convert` with the block's line, unless that only pads a tile. Such lines are left as they
// are in scratch: their sums are never stored.
template <typename Convert>
DEVICE void with_token_source(const TensorCoreArgs& args, Convert convert) {
    const ProductArgs& product = args.product;
    admit_next_kernel();
    const u32 tile_index = block_index() / args.tile_tokens;
    const u32 line = block_index() % args.tile_tokens;
    await_inputs();
    // These loads are issued together. For a dead tile or line they read nonsense, which is
    // dropped.
    const u32 tiles = live_tiles(args);
    const TokenTile tile(args, tile_index);
    const u32 row = has_routes(product) ? sorted_planes(args, args.first_tile + tile_index)[line]
                                        : tile.first_token + line;
    if (tile_index >= tiles) {
        return;
    }
    Line* const record = global<Line>(args.lines) + block_index();
    if (line >= tile.lines) {
        if (thread_index() == 0) {
            *record = {0.0f, NO_ROW};
        }
        return;
    }

    const u64 address = has_routes(product) ? Plane::at(product, row).row(product.input, 0)
                                            : tile.plane.row(product.input, row);
    convert(TokenSource{tile_index, line, address, tile.plane.expert == NO_EXPERT, row, record});
}
