// What the quantized and floating-point matrix-vector kernels share.
#pragma once

#include "matmul/args.h"
#include "matmul/epilogue.h"

// One of `pairs`, or the first if there is no such one, without indexing registers.
template <int Count>
DEVICE Pair select_pair(const Pair (&pairs)[Count], u32 index) {
    Pair chosen = pairs[0];
#pragma unroll
    for (u32 i = 1; i < Count; ++i) {
        chosen.at[0] = index == i ? pairs[i].at[0] : chosen.at[0];
        chosen.at[1] = index == i ? pairs[i].at[1] : chosen.at[1];
    }
    return chosen;
}

// The plane and the run of tokens that a block works on. With routes it reads memory.
template <int Tokens>
struct MatVecGroup {
    Plane plane;
    u32 first_token;
    // This block's place among those of the group.
    u32 block;
    u64 weights_offset;

    DEVICE MatVecGroup(const MatVecArgs& args)
        : MatVecGroup(args, block_index() / args.blocks_per_group,
                      divide_up<u32>(args.matmul.tokens, Tokens)) {}

    // For a matmul that has only one group.
    DEVICE explicit MatVecGroup(u32 block) : first_token(0), block(block), weights_offset(0) {}

    // Tokens past the end repeat the last one.
    DEVICE u64 token_row(const MatmulArgs& matmul, u32 token) const {
        return plane.row(matmul.input, lesser(first_token + token, matmul.tokens - 1));
    }

    // Every member of the team holds all its sums. Member i stores those of token i.
    DEVICE void store(const MatmulArgs& matmul, u32 pair, u32 member,
                      const Pair (&sums)[Tokens]) const {
        const Pair own = select_pair(sums, member);
        if (member < Tokens) {
            store_pair(matmul, plane, pair, first_token + member, own);
        }
    }

  private:
    DEVICE MatVecGroup(const MatVecArgs& args, u32 group, u32 plane_groups)
        : plane(Plane::routed(args.matmul, group / plane_groups)),
          first_token(group % plane_groups * Tokens),
          block(block_index() - group * args.blocks_per_group),
          weights_offset(plane.weights_offset(args.matmul)) {}
};

// Adds up the sums of each aligned run of `lanes` lanes, in all of them.
template <int Tokens>
DEVICE void sum_over_lanes(Pair (&sums)[Tokens], u32 lanes) {
#pragma unroll
    for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
        if (distance < lanes) {
#pragma unroll
            for (Pair& pair : sums) {
                pair.at[0] += shuffle_xor(pair.at[0], distance);
                pair.at[1] += shuffle_xor(pair.at[1], distance);
            }
        }
    }
}
