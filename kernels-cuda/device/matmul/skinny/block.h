// How a launch of the skinny matmul is divided.
//
// Rows come in tiles of 8 pairs, which a matmul deals out to its groups in turn. A group is
// `splits` blocks, each with a slice of k, so that a block reads and converts only that slice of
// the activations. A block's units, one chunk of one tile each, are cut evenly among its warps:
//
//     units   | tile 0            | tile 1            | tile 2            |
//     warps   | 0            | 1            | 2            | 3            |
#pragma once

#include "common/items.h"
#include "matmul/part.h"
#include "matmul/skinny/args.h"

constexpr u32 SKINNY_PARTS = sizeof(SkinnyArgs::parts) / sizeof(SkinnyPartArgs);
constexpr u32 CHUNK_WEIGHTS = 256;

// A place in a warp's run of units.
struct Unit {
    u32 tile;
    u32 chunk;
    // This one and those after it.
    u32 left;
};

struct SkinnyBlock {
    const SkinnyArgs& args;
    // In the launch.
    const u32 index;
    const u32 group = quotient(index, args.splits);
    const u32 split = index - group * args.splits.length;
    const u32 part_index = find_part(args.first_groups, group);
    const SkinnyPartArgs& part = args.parts[part_index];
    // In its matmul.
    const u32 own_group = group - args.first_groups[part_index];
    const u32 tiles = part.tiles + (own_group < part.long_groups);
    const u32 chunks = args.chunks.length;
    const u32 first_chunk = split * chunks;
    // Passing through a shuffle shows the compiler that the whole warp has one value.
    const u32 warp = shuffle(warp_index(), 0);

    DEVICE SkinnyBlock(const SkinnyArgs& args, u32 index) : args(args), index(index) {}

    DEVICE u32 first_unit(u32 of_warp) const {
        return quotient(tiles * chunks * of_warp, args.warps);
    }

    DEVICE Unit own_units() const {
        const u32 first = first_unit(warp), tile = quotient(first, args.chunks);
        return {tile, first - tile * chunks, first_unit(warp + 1) - first};
    }

    // Of its record; see `Quad`.
    DEVICE u32 quads() const {
        return tiles * 4 * args.tokens.length;
    }

    DEVICE u32 first_pair(u32 tile) const {
        return 8 * (tile * part.groups + own_group);
    }

    DEVICE const HeadTargetArgs& target() const {
        return args.targets[part_index];
    }

    DEVICE MatmulArgs matmul() const {
        return as_matmul(part.matmul);
    }
};
