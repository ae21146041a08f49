// Quantized weights times up to 8 tokens, in one launch, on integer tensor cores.
//
// A warp takes 8 pairs of rows, four lanes to a pair. The `parts` neighbouring warps of a team
// share those rows and take chunks in turn. The block converts the activations to 8 bits for
// itself, while its first weights are on their way.
//
//     shared memory   | warp 0's stages | warp 1's ... | activations | the parts' sums | barriers |
#pragma once

#include "formats/all.h"
#include "matmul/byte_tile.h"
#include "matmul/matvec_common.h"
#include "matmul/row_copies.h"

template <typename Format>
DEVICE void quantize_tokens(const MatmulArgs& matmul, const MatVecGroup<TILE_TOKENS>& tokens,
                            u32 chunks, TokenChunk<Format>* activations) {
    constexpr u32 in_flight = 3;
    constexpr u32 chunk_groups = 4 * SPAN_GROUPS;
    // Each half of a warp takes one chunk of one token.
    const u32 group = lane_index() % chunk_groups;
    const u32 stride = thread_count() / chunk_groups;
    const u32 end = chunks * TILE_TOKENS;
    for (u32 first = thread_index() / chunk_groups; first < end; first += in_flight * stride) {
        ActivationRuns values[in_flight] = {};
#pragma unroll
        for (u32 i = 0, index = first; i < in_flight; ++i, index += stride) {
            if (index < end) {
                values[i].load(matmul, tokens.token_row(matmul, index % TILE_TOKENS),
                               (index / TILE_TOKENS * chunk_groups + group) * GROUP_WEIGHTS, 4);
            }
        }
#pragma unroll
        for (u32 i = 0, index = first; i < in_flight; ++i, index += stride) {
            if (index < end) {
                activations[index / TILE_TOKENS][index % TILE_TOKENS / 2][group / SPAN_GROUPS]
                    .store(QuantizedGroup(values[i]), index % 2, group % SPAN_GROUPS);
            }
        }
    }
}

// Adds up the sums of the `parts` warps of each team, in order, and stores them.
template <typename Format>
DEVICE void store_tile(const MatmulArgs& matmul, const MatVecGroup<TILE_TOKENS>& group, u32 pair,
                       u32 parts, ByteTile<Format>& tile, Pair* exchange) {
    tile.gather();
    exchange[thread_index()] = tile.sums[0];
    exchange[thread_count() + thread_index()] = tile.sums[1];
    block_barrier();
    const u32 part = warp_index() & (parts - 1);
#pragma unroll 1
    for (u32 i = part; i < 2; i += parts) {
        const Pair* const team = exchange + i * thread_count() + thread_index() - part * WARP_SIZE;
        Pair sums = team[0];
        for (u32 other = 1; other < parts; ++other) {
            sums = sums + team[other * WARP_SIZE];
        }
        store_pair(matmul, group.plane, pair, group.first_token + 2 * (lane_index() % 4) + i, sums);
    }
    block_barrier();
}

template <typename Format>
DEVICE void matvec_mma(const Mapped<MatVecArgs>& launch) {
    const MatVecArgs& args = launch.arguments;
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    if (!matmul.constant_weights) {
        pdl_wait();
    }
    const MatVecGroup<TILE_TOKENS> group(args);
    const u32 matrix = group.plane.matrix(matmul);
    const u32 chunks = divide_up(matmul.depth, Chunk<Format>::elements);
    // Passing through a shuffle shows the compiler that the whole warp has one value.
    const u32 warp = shuffle(warp_index(), 0);
    const u32 parts = 1u << (args.team_shift - 2);
    const u32 part = warp & (parts - 1);
    const u32 block_pairs = thread_count() >> args.team_shift;
    const u32 pair_stride = args.blocks_per_group * block_pairs;
    const u32 warp_pair = (warp >> (args.team_shift - 2)) * 8;

    const u32 stage_bytes = 16 * args.slot_bytes;
    u8* const ring = shared_memory() + warp * args.stages * stage_bytes;
    auto* const activations = reinterpret_cast<TokenChunk<Format>*>(
        shared_memory() + warp_count() * args.stages * stage_bytes);
    Pair* const exchange = reinterpret_cast<Pair*>(activations + chunks);
    RowCopies<Format> copies(launch.sides, reinterpret_cast<u8*>(exchange + 2 * thread_count()),
                             warp);

    // A warp's part may have no chunk at all.
    u32 next_pair = part < chunks ? group.block * block_pairs : matmul.pairs;
    u32 next_chunk = part;
    const auto request = [&](u32 stage) {
        warp_barrier();
        if (next_pair < matmul.pairs) {
            copies.request(stage, ring + stage * stage_bytes, args.slot_bytes, matrix,
                           next_pair + warp_pair, next_chunk);
            next_chunk += parts;
            if (next_chunk >= chunks) {
                next_pair += pair_stride;
                next_chunk = part;
            }
        }
    };
    // The activations would have to wait behind any more weights than this.
    request(0);
    pdl_wait();
    quantize_tokens(matmul, group, chunks, activations);
#pragma unroll 1
    for (u32 stage = 1; stage < args.stages; ++stage) {
        request(stage);
    }
    block_barrier();

    u32 stage = 0;
    for (u32 pair = group.block * block_pairs; pair < matmul.pairs; pair += pair_stride) {
        ByteTile<Format> tile;
#pragma unroll 1
        for (u32 chunk = part; chunk < chunks; chunk += parts) {
            copies.await(stage);
            const u8* const row = ring + stage * stage_bytes + lane_index() / 4 * args.slot_bytes +
                                  Chunk<Format>::skew(0, chunk);
            tile.add({Format::decode(row, lane_index() % 4),
                      Format::decode(row + stage_bytes / 2, lane_index() % 4)},
                     activations[chunk]);
            request(stage);
            stage = next_in_ring(stage, args.stages);
        }
        store_tile(matmul, group, pair + warp_pair + lane_index() / 4, parts, tile, exchange);
    }
}
