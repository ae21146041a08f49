// Quantized weights times a few tokens in one launch, for GPUs that have no background copies.
// Several matmuls of one input can share it, and the norm that makes that input.
//
// Weights go straight to registers, and the other warps of a SIMD hide the wait. A block quantizes
// the activations itself, a window at a time, and its warps meet only between windows.
//
//     shared memory   | roster | a norm's squares | the window, and at last all sums |
//
// A `Tile` holds a lane's sums and knows the instruction that adds to them:
//
//     Tile(block, pair, offset)     for the 8 pairs from `pair` on, of the matrix at `offset`
//     load<Format>(chunk)           this lane's two spans of a chunk of those rows
//     add(spans, window, place)     multiplies them by the chunk at that place in the window
//     drain(store)                  calls store(token, pair, side, sum) once for each sum
#pragma once

#include "formats/all.h"
#include "matmul/epilogue.h"
#include "matmul/few/lookahead.h"
#include "matmul/few/window.h"

// Calls `visit` with a value of each format whose bit is set. For branches that it knew to exclude
// each other, the compiler would keep a second copy of the sums.
template <typename... Formats, typename Visit>
DEVICE void for_formats(u32 bits, Visit visit) {
    u32 index = 0;
    ((bits >> index++ & 1 ? visit(Formats{}) : void()), ...);
}

// Of two lanes `distance` apart, the lower gets the sum of their `first`, and the other of
// `second`.
DEVICE float trade(float first, float second, u32 distance) {
    const bool is_lower = (lane_index() & distance) == 0;
    return (is_lower ? first : second) + shuffle_xor(is_lower ? second : first, distance);
}

// For the whole block. The sums are [part][token][pair].
DEVICE void store_sums(const FewBlock& block, const Pair* sums) {
    const FewArgs& args = block.args;
    const u32 pairs = args.row_warps * TILE_PAIRS, count = block.tokens * pairs;
#pragma unroll 1
    for (u32 index = thread_index(); index < count; index += thread_count()) {
        Pair total = sums[index];
        for (u32 part = 1; part < args.parts; ++part) {
            total = total + sums[part * count + index];
        }
        const u32 token = index / pairs;
        const float factor = args.norm.weights != 0 ? roster().factors[token] : 1.0f;
        const FewToken own = roster().tokens[token];
        store_pair(block.matmul, own.plane, block.first_pair + index % pairs, own.index,
                   {total.at[0] * factor, total.at[1] * factor});
    }
}

template <typename Tile, typename... Formats>
DEVICE void multiply_few(const FewArgs& args) {
    static_assert(WARP_SIZE == 4 * TILE_PAIRS);
    pdl_wait();
    const FewBlock block(args);
    if (block.tokens == 0) {
        return;
    }
    const Window window = {block};
    const u32 row_warp = block.warp / args.parts, part = block.warp % args.parts;
    const u32 pair = block.first_pair + row_warp * TILE_PAIRS;
    const u64 offset = block.plane.weights_offset(block.matmul);
    Tile tile(block, pair, offset);
    Lookahead lookahead(block, pair, offset);

    bool has_group_sums = false;
    for_formats<Formats...>(block.part.format_bit, [&]<typename Format>(Format) {
        has_group_sums |= NEEDS_GROUP_SUMS<Format>;
    });

    u32 chunk = pair < block.matmul.pairs ? part : args.chunks;
    lookahead.request(chunk);
#pragma unroll 1
    for (u32 first = 0; first < args.chunks; first += args.window_chunks) {
        const u32 end = lesser(first + args.window_chunks, args.chunks);
        window.fill(first, end - first, has_group_sums);
        block_barrier();
        for_formats<Formats...>(block.part.format_bit, [&]<typename Format>(Format) {
#pragma unroll 1
            for (; chunk < end; chunk += args.parts) {
                const auto weights = tile.template load<Format>(chunk);
                lookahead.request(chunk + args.parts);
                tile.add(weights, window, chunk - first);
            }
        });
        block_barrier();
    }

    Pair* const sums = reinterpret_cast<Pair*>(window.span(0));
    tile.drain([&](u32 token, u32 own_pair, u32 side, float sum) {
        const u32 line = (part * block.tokens + token) * args.row_warps + row_warp;
        sums[line * TILE_PAIRS + own_pair].at[side] = sum;
    });
    if (args.norm.weights != 0 && thread_index() < block.tokens) {
        roster().factors[thread_index()] = window.norm_factor(thread_index());
    }
    block_barrier();
    store_sums(block, sums);
}
