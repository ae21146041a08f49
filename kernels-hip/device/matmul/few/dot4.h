// `matmul_few` with integer dot products, whose cost is in proportion to the tokens. RDNA 3's WMMA
// multiplies bytes no faster than they do, and always pays for 16 tokens.
//
// Four neighbouring lanes share a pair of rows, and each takes one span of a chunk.
#pragma once

#include "matmul/few/matmul.h"

struct FewDot4Tile {
    const FewBlock& block;
    const u64 rows[2];
    Pair sums[FEW_TOKENS] = {};

    DEVICE FewDot4Tile(const FewBlock& block, u32 pair, u64 offset)
        : block(block), rows{weight_row(block.matmul, offset, pair + lane_index() / 4, 0),
                             weight_row(block.matmul, offset, pair + lane_index() / 4, 1)} {}

    template <typename Format>
    DEVICE TwoSpans<Format> load(u32 chunk) const {
        const u32 span = 4 * chunk + opaque(lane_index()) % 4, depth = block.matmul.depth;
        const CentredSpan<Format> first(rows[0], span, depth);
        if constexpr (Format::has_signs && Format::block_elements == CHUNK_WEIGHTS) {
            // Both rows' lookups in a codebook at once would take too many registers.
            keep_order();
        }
        return {{first, {rows[1], span, depth}}};
    }

    template <typename Format>
    DEVICE void add(const TwoSpans<Format>& sides, const Window& window, u32 place) {
        const TokenSpan* const tokens = window.span(4 * place + lane_index() % 4);
#pragma unroll
        for (u32 token = 0; token < FEW_TOKENS; ++token) {
            if (token >= block.tokens) {
                break;
            }
            const TokenSpan values = tokens[token];
#pragma unroll
            for (u32 side = 0; side < 2; ++side) {
                const auto dot = [&](u32 run) {
                    constexpr u32 words = 4 * CentredSpan<Format>::run;
                    i32 sum = 0;
#pragma unroll
                    for (u32 i = run * words; i < (run + 1) * words; ++i) {
                        sum = dot4(sides.at[side].quants[i], values.quants[i / 4].at[i % 4], sum);
                    }
                    return sum;
                };
                float& sum = sums[token].at[side];
                sum = sides.at[side].add_product(dot, values.halves, sum);
            }
            compute_now(sums[token].at[0]);
            compute_now(sums[token].at[1]);
        }
    }

    // Each exchange halves what a lane holds, so it ends with one side of every other token.
    template <typename Store>
    DEVICE void drain(Store store) const {
        const u32 side = lane_index() % 2, is_odd = lane_index() / 2 % 2;
#pragma unroll
        for (u32 token = 0; token < FEW_TOKENS; token += 2) {
            if (token >= block.tokens) {
                break;
            }
            const float sum = trade(trade(sums[token].at[0], sums[token].at[1], 1),
                                    trade(sums[token + 1].at[0], sums[token + 1].at[1], 1), 2);
            if (token + is_odd < block.tokens) {
                store(token + is_odd, lane_index() / 4, side, sum);
            }
        }
    }
};

template <typename... Formats>
DEVICE void matmul_few_dot4(const FewArgs& args) {
    multiply_few<FewDot4Tile, Formats...>(args);
}
