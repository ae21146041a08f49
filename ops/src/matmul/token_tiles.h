// The tiles of tokens that a tensor-core matmul works on, and its records in scratch.
//
// A tile's tokens share their weights. Without routes they are neighbours in one plane. With routes
// they are planes with one expert, which sort_routes has gathered.
#pragma once

#include "matmul/operands.h"

// One token's 64 converted activations.
constexpr u32 GROUP_LINE_BYTES = 128;

constexpr u32 NO_ROW = ~0u;

// One token of a tile.
struct alignas(8) Line {
    // Undoes the scaling of its activations.
    float scale;
    // Its row in the tile's plane of the output, or NO_ROW if it only pads the tile.
    u32 row;
};

struct alignas(8) ExpertTile {
    u32 expert;
    u32 lines;
};

// These count tiles and lines through the whole matmul.
DEVICE u32* expert_tile_count(const TensorCoreArgs& args) {
    return global<u32>(args.expert_tiles);
}
// The planes that name no expert come last.
DEVICE u32* first_skipped_line(const TensorCoreArgs& args) {
    return global<u32>(args.expert_tiles) + 1;
}
DEVICE ExpertTile* expert_tile(const TensorCoreArgs& args, u32 tile) {
    return global<ExpertTile>(args.expert_tiles) + 1 + tile;
}
DEVICE u32* plane_line(const TensorCoreArgs& args, u32 plane) {
    return global<u32>(args.plane_lines) + plane;
}

// The tiles of this launch that have tokens. A launch is sized for the least even routing.
DEVICE u32 live_tiles(const TensorCoreArgs& args) {
    if (!has_routes(args.matmul)) {
        return args.token_tiles;
    }
    const u32 total = *expert_tile_count(args);
    return lesser(greater(total, args.first_tile) - args.first_tile, args.token_tiles);
}

// A live tile, from its index in the launch. With routes its plane is the first, whose rows then
// run on through all the others.
struct TokenTile {
    Plane plane;
    u32 first_token = 0;
    u32 lines;

    DEVICE TokenTile(const TensorCoreArgs& args, u32 index) {
        const u32 tile = args.first_tile + index;
        if (has_routes(args.matmul)) {
            const ExpertTile record = *expert_tile(args, tile);
            plane.expert = record.expert;
            lines = record.lines;
        } else {
            plane = Plane::at(args.matmul, tile / args.plane_tiles);
            first_token = tile % args.plane_tiles * args.tile_tokens;
            lines = lesser(args.matmul.tokens - first_token, args.tile_tokens);
        }
    }
};

// A tile of the output, or one split of it.
struct WorkItem {
    u32 token_tile;
    u32 row_tile;
    u32 split;
    u32 first_chunk;
    u32 chunks;

    // A band of token tiles sweeps all the rows before the next starts, so that the blocks which
    // run together share both operands in the cache.
    DEVICE WorkItem(const TensorCoreArgs& args, u32 index) {
        const u32 tile = index / args.splits;
        const u32 band_start = tile / (args.band_tiles * args.row_tiles) * args.band_tiles;
        const u32 width = lesser(args.band_tiles, args.token_tiles - band_start);
        const u32 in_band = tile - band_start * args.row_tiles;
        token_tile = band_start + in_band % width;
        row_tile = in_band / width;
        split = index % args.splits;
        first_chunk = split * args.split_chunks;
        chunks = lesser(args.split_chunks, args.chunks - first_chunk);
    }
};

// The address of a pair's sums over one split, for line `line` of the launch.
DEVICE u64 partial_sum(const TensorCoreArgs& args, u32 split, u32 line, u32 pair) {
    const u64 index = u64{split} * args.token_tiles * args.tile_tokens + line;
    return args.partial_sums + (index * args.matmul.pairs + pair) * sizeof(Pair);
}
