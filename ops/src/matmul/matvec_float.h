// Floating-point weights times a few tokens, in F32 throughout, with any strides.
//
// A team of threads, from four to a whole block, takes one pair of rows. Large teams keep a short
// matrix of long rows, such as a router's, from waiting on a few warps.
#pragma once

#include "formats/f8_e4m3.h"
#include "matmul/matvec_common.h"

template <typename Format, int Words>
DEVICE float piece_weight(const Vector<u32, Words>& piece, u32 index) {
    const u32 word = piece.at[index * Format::block_bytes / 4];
    if constexpr (Format::block_bytes == 1) {
        return half_to_float(Format::dequantize_pair(word, index / 2 % 2) >> 16 * (index % 2));
    } else if constexpr (Format::block_bytes == 2) {
        return Format::dequantize(word >> 16 * (index % 2));
    } else {
        return bits_float(word);
    }
}

// Adds this thread's share of the whole pieces of up to 16 bytes, and returns the elements that
// they cover.
template <typename Format, int Tokens>
DEVICE u32 add_wide_products(const MatmulArgs& matmul, const u64 (&rows)[2],
                             const u64 (&tokens)[Tokens], u32 team, u32 member,
                             Pair (&sums)[Tokens]) {
    constexpr u32 width = lesser(16 / Format::block_bytes, 8);
    constexpr u32 in_flight = 4;
    using Piece = Vector<u32, width * Format::block_bytes / 4>;
    const u32 pieces = matmul.depth / width;

    for (u32 first = member; first < pieces; first += in_flight * team) {
        Piece weights[in_flight][2];
#pragma unroll
        for (u32 i = 0; i < in_flight; ++i) {
            const u32 piece = lesser(first + i * team, pieces - 1);
            weights[i][0] = load_once(global<const Piece>(rows[0]) + piece);
            weights[i][1] = load_once(global<const Piece>(rows[1]) + piece);
        }
#pragma unroll
        for (u32 i = 0; i < in_flight; ++i) {
            const u32 piece = lesser(first + i * team, pieces - 1);
#pragma unroll
            for (u32 token = 0; token < Tokens; ++token) {
                Pair sum = sums[token];
#pragma unroll
                for (u32 k = 0; k < width; k += 4) {
                    const auto values =
                        global<const Vector<float, 4>>(tokens[token])[(piece * width + k) / 4];
#pragma unroll
                    for (u32 j = 0; j < 8; ++j) {
                        const float weight = piece_weight<Format>(weights[i][j % 2], k + j / 2);
                        sum.at[j % 2] = fmaf(weight, values.at[j / 2], sum.at[j % 2]);
                    }
                }
                // Dropping a repeated piece's sum, rather than branching, keeps the loads together.
                const bool is_new = first + i * team < pieces;
                sums[token].at[0] = is_new ? sum.at[0] : sums[token].at[0];
                sums[token].at[1] = is_new ? sum.at[1] : sums[token].at[1];
            }
        }
    }
    return pieces * width;
}

// Adds up the sums of the warps of each team, in order, in all its threads.
template <int Tokens>
DEVICE void sum_over_warps(Pair (&sums)[Tokens], u32 warps) {
    Pair* const exchange = reinterpret_cast<Pair*>(shared_memory());
    if (lane_index() == 0) {
#pragma unroll
        for (u32 token = 0; token < Tokens; ++token) {
            exchange[warp_index() * Tokens + token] = sums[token];
        }
    }
    block_barrier();
    const Pair* const own = exchange + (warp_index() & ~(warps - 1)) * Tokens;
#pragma unroll
    for (u32 token = 0; token < Tokens; ++token) {
        sums[token] = {};
        for (u32 warp = 0; warp < warps; ++warp) {
            sums[token] = sums[token] + own[warp * Tokens + token];
        }
    }
}

template <typename Format, int Tokens>
DEVICE void matvec_float(const MatVecArgs& args) {
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    if (has_routes(matmul)) {
        pdl_wait();
    }
    const MatVecGroup<Tokens> group(args);
    const u32 team = 1u << args.team_shift;
    const u32 member = thread_index() & (team - 1);
    const u32 pair =
        group.block * (thread_count() >> args.team_shift) + (thread_index() >> args.team_shift);

    const u64 rows[2] = {weight_row(matmul, group.weights_offset, pair, 0),
                         weight_row(matmul, group.weights_offset, pair, 1)};
    u64 tokens[Tokens];
#pragma unroll
    for (u32 token = 0; token < Tokens; ++token) {
        tokens[token] = group.token_row(matmul, token);
    }
    // A small matrix, such as a router's, then arrives while the last kernel ends.
    const bool prefetches = args.stages > 0 && matmul.constant_weights && matmul.wide_weights;
    if (const u32 offset = 128 * member;
        prefetches && offset < matmul.depth * Format::block_bytes) {
        prefetch(rows[0] + offset);
        prefetch(rows[1] + offset);
    }
    pdl_wait();

    Pair sums[Tokens] = {};
    const u32 done = matmul.wide_weights && matmul.wide_input
                         ? add_wide_products<Format>(matmul, rows, tokens, team, member, sums)
                         : 0;
    for (u32 k = done + member; k < matmul.depth; k += team) {
        using Storage = const typename Format::Storage;
        const u64 offset = k * matmul.weights.strides[0];
        const float first = Format::dequantize(*global<Storage>(rows[0] + offset));
        const float second = Format::dequantize(*global<Storage>(rows[1] + offset));
#pragma unroll
        for (u32 token = 0; token < Tokens; ++token) {
            const float value =
                load_float(matmul.input_format, tokens[token] + k * matmul.input.strides[0]);
            sums[token].at[0] = fmaf(first, value, sums[token].at[0]);
            sums[token].at[1] = fmaf(second, value, sums[token].at[1]);
        }
    }

    sum_over_lanes(sums, team);
    if (team > WARP_SIZE) {
        sum_over_warps(sums, team / WARP_SIZE);
    }
    group.store(matmul, pair, member, sums);
}
