// How a launch of `matmul_few` is divided.
//
// Each matmul has a run of blocks. A block takes a few tokens of one matrix and `row_warps` tiles
// of 8 pairs of rows. A tile's chunks are dealt in turn to `parts` warps, so that a matrix with few
// rows still keeps many loads in flight:
//
//     chunk            0  1  2  3  4  5 ...
//     tile 0's warps   0  1  2  0  1  2
//     tile 1's warps   3  4  5  3  4  5
#pragma once

#include "matmul/few/args.h"
#include "matmul/operands.h"
#include <hints.h>

constexpr u32 FEW_TOKENS = 16;
constexpr u32 TILE_PAIRS = 8;
constexpr u32 CHUNK_WEIGHTS = 256;
constexpr u32 MOST_ROUTES = 512;

struct FewToken {
    u64 input;
    Plane plane;
    // In its plane.
    u32 index;
};

// The start of shared memory.
struct alignas(16) FewRoster {
    // The quants of a span, for a tile that needs padding.
    Vector<u32, 4> zeros[4];
    FewToken tokens[FEW_TOKENS];
    // What each token's sums are multiplied by, if there is a norm.
    float factors[FEW_TOKENS];
    // A bit for each plane that has the block's expert.
    LaneMask shares_expert[MOST_ROUTES / WARP_SIZE + 1];

    // How many of those come before `plane`.
    DEVICE u32 rank(u32 plane) const {
        u32 count = count_ones(shares_expert[plane / WARP_SIZE] & ((1u << plane % WARP_SIZE) - 1));
        for (u32 word = 0; word < plane / WARP_SIZE; ++word) {
            count += count_ones(shares_expert[word]);
        }
        return count;
    }
};

static_assert(sizeof(FewRoster) == 592, "ROSTER_BYTES in few/mod.rs");

DEVICE FewRoster& roster() {
    return *reinterpret_cast<FewRoster*>(shared_memory());
}

struct FewBlock {
    const FewArgs& args;
    const FewPartArgs& part = block_index() >= args.fourth.first_block   ? args.fourth
                              : block_index() >= args.third.first_block  ? args.third
                              : block_index() >= args.second.first_block ? args.second
                                                                         : args.first;
    const MatmulArgs& matmul = part.matmul;
    // A run of one plane's tokens. With routes it is a plane.
    const u32 group = (block_index() - part.first_block) / part.row_blocks;
    const u32 first_pair =
        (block_index() - part.first_block - group * part.row_blocks) * args.row_warps * TILE_PAIRS;
    const Plane plane = Plane::routed(matmul, group / args.plane_groups);
    // Its tokens, which are in the roster. With none it has nothing to do.
    const u32 tokens = uniform(has_routes(matmul) ? gather_routes() : list_run());
    const u32 warp = uniform(warp_index());

    DEVICE explicit FewBlock(const FewArgs& args) : args(args) {}

  private:
    DEVICE void enrol(u32 place, Plane own, u32 index) const {
        roster().tokens[place] = {own.row(matmul.input, index), own, index};
    }

    DEVICE u32 list_run() const {
        const u32 first = group % args.plane_groups * args.tokens;
        const u32 count = lesser(args.tokens, matmul.tokens - first);
        if (thread_index() < count) {
            enrol(thread_index(), plane, first + thread_index());
        }
        block_barrier();
        return count;
    }

    // The planes of one expert are cut into runs, and the first of each takes the others too. So
    // the expert's weights are read once, with no launch to sort the routes.
    DEVICE u32 gather_routes() const {
        for (u32 own = thread_index(); own - lane_index() <= matmul.planes; own += thread_count()) {
            const LaneMask mask = warp_ballot(own < matmul.planes &&
                                              Plane::routed(matmul, own).expert == plane.expert);
            if (lane_index() == 0) {
                roster().shares_expert[own / WARP_SIZE] = mask;
            }
        }
        block_barrier();
        const u32 first = roster().rank(group);
        if (first % args.tokens != 0) {
            return 0;
        }
        for (u32 own = group + thread_index(); own < matmul.planes; own += thread_count()) {
            const u32 place = roster().rank(own) - first;
            if (roster().shares_expert[own / WARP_SIZE] >> own % WARP_SIZE & 1 &&
                place < args.tokens) {
                const Plane at = Plane::at(matmul, own);
                enrol(place, {at.channel, at.sample, plane.expert}, 0);
            }
        }
        block_barrier();
        return lesser(args.tokens, roster().rank(matmul.planes) - first);
    }
};
