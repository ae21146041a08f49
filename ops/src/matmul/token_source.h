// How the kernels that convert a tiled matmul's activations find them, and where they put them.
//
// One block takes one row of the input. Without routes that is one line of a tile. With routes it
// is a line for each plane that reads the row.
#pragma once

#include "matmul/token_tiles.h"

// A line of a tile that holds a token.
struct TokenLine {
    u32 tile;
    u32 line;
    // With no expert, it counts as zeros.
    bool is_skipped;
    // What to write to its record.
    u32 row;
};

struct TokenSource {
    const TensorCoreArgs& args;
    // The address of the activations.
    u64 activations;
    // Its rows of the output.
    u32 first_row;
    u32 rows;

    // Visits those of its lines that are in this launch.
    template <typename Visit>
    DEVICE void for_lines(Visit visit) const {
        const bool is_routed = has_routes(args.matmul);
        const u32 first_skipped = is_routed ? *first_skipped_line(args) : 0;
#pragma unroll 1
        for (u32 row = first_row; row < first_row + rows; ++row) {
            const u32 line = is_routed ? *plane_line(args, row) : block_index();
            const u32 tile = line / args.tile_tokens - (is_routed ? args.first_tile : 0);
            if (tile < args.token_tiles) {
                visit(TokenLine{tile, line % args.tile_tokens, is_routed && line >= first_skipped,
                                row});
            }
        }
    }

    DEVICE void write_records(float scale) const {
        if (thread_index() == 0) {
            for_lines([&](const TokenLine& token) {
                global<Line>(args.lines)[token.tile * args.tile_tokens + token.line] = {
                    token.is_skipped ? 0.0f : scale, token.row};
            });
        }
    }
};

// Reads a token as it lies in memory. `NormedReader` is its counterpart.
struct PlainReader {
    // Whether a block barrier must lie between `finish_reading` and `factor`.
    static constexpr bool needs_barrier = false;

    DEVICE ActivationRuns load(const MatmulArgs& matmul, u64 token_row, u32 k, u32 spacing) {
        ActivationRuns values = {};
        values.load(matmul, token_row, k, spacing);
        return values;
    }

    // Every thread calls this when the block has loaded each value once.
    DEVICE void finish_reading() const {}

    // What the values have yet to be multiplied by.
    DEVICE float factor() const {
        return 1.0f;
    }
};

// The activations of lines that only pad a tile are left as they are: their sums are never stored.
DEVICE void mark_padding(const TensorCoreArgs& args, u32 blocks) {
    const u32 tiles = live_tiles(args);
    for (u32 tile = block_index(); tile < tiles; tile += blocks) {
        for (u32 line = TokenTile(args, tile).lines + thread_index(); line < args.tile_tokens;
             line += thread_count()) {
            global<Line>(args.lines)[tile * args.tile_tokens + line] = {0.0f, NO_ROW};
        }
    }
}

// Calls `convert` with the block's row of the input, if it has one.
template <typename Convert>
DEVICE void with_token_source(const TensorCoreArgs& args, Convert convert) {
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    TokenSource source = {args};
    u32 blocks = args.token_tiles * args.tile_tokens;
    if (has_routes(matmul)) {
        source.rows = matmul.input.strides[2] == 0 ? matmul.channels : 1;
        blocks = matmul.planes / source.rows;
        source.first_row = block_index() * source.rows;
        source.activations = Plane::at(matmul, source.first_row).row(matmul.input, 0);
    } else {
        const TokenTile tile(args, block_index() / args.tile_tokens);
        source.rows = block_index() % args.tile_tokens < tile.lines;
        source.first_row = tile.first_token + block_index() % args.tile_tokens;
        source.activations = tile.plane.row(matmul.input, source.first_row);
    }
    pdl_wait();
    if (source.rows > 0) {
        convert(source);
    }
    mark_padding(args, blocks);
}
