// Weights times many tokens, for GPUs that have no background copies.
//
// Lanes load weights straight into registers, and several blocks on an SM hide the wait. A
// few lanes, the sharers, take one pair of rows; in each step every sharer decodes its own span of
// both, and multiplies it by that span of all the tile's tokens, which the block has copied:
//
//     shared memory   | sharer 0's span: token 0 | token 1 | ... | sharer 1's span: ... |
//
// A `Tile` holds a lane's sums and knows the instruction that adds to them:
//
//     Format, tokens     what it multiplies
//     sharers            lanes that share a pair
//     line_bytes         one span of one token, converted
//     padding_bytes      left free after each sharer's span
//     pair(), sharer()   this lane's place in its warp
//     gain(row, depth)   what it multiplies a row's weights by
//     may_overflow       whether a weight may then be too large for it
//     Weights            a span of one row, made from (row, span, depth, gain). Past the end of the
//                        row it meets activations that are zero
//     add(weights, spans)   one step; sharer s has its span at spans + s * span_stride<Tile>()
//     drain(store)       calls store(line, sums) so that each sum of the warp is passed once
#pragma once

#include "formats/all.h"
#include "matmul/exact_sums.h"

using Piece = Vector<u32, 4>;

template <typename Tile>
DEVICE constexpr u32 span_stride() {
    return Tile::tokens * Tile::line_bytes + Tile::padding_bytes;
}

// Copies a step's activations, of which only `spans` exist, to shared memory.
template <typename Tile>
DEVICE void stage_activations(u64 source, u32 spans) {
    constexpr u32 span_pieces = Tile::tokens * Tile::line_bytes / sizeof(Piece);
    constexpr u32 pieces = Tile::sharers * span_pieces;
    constexpr u32 in_flight = 2;
    const u32 present = lesser<u32>(spans, Tile::sharers) * span_pieces;
    Piece* const staged = reinterpret_cast<Piece*>(shared_memory());
    // Addresses that were kept from one step to the next would make the widest tiles spill.
    const u32 thread = Tile::tokens < 128 ? thread_index() : opaque(thread_index());
#pragma unroll 1
    for (u32 first = thread; first < pieces; first += in_flight * thread_count()) {
        Piece loaded[in_flight];
#pragma unroll
        for (u32 i = 0; i < in_flight; ++i) {
            loaded[i] =
                global<const Piece>(source)[lesser(first + i * thread_count(), present - 1)];
        }
#pragma unroll
        for (u32 i = 0; i < in_flight; ++i) {
            const u32 index = first + i * thread_count();
#pragma unroll
            for (u32& word : loaded[i].at) {
                word = index < present ? word : 0;
            }
            if (index < pieces) {
                staged[index + index / span_pieces * Tile::padding_bytes / sizeof(Piece)] =
                    loaded[i];
            }
        }
    }
}

// One block computes one tile, or one split of it.
template <typename Tile>
DEVICE void direct(const TensorCoreArgs& args) {
    constexpr u32 chunk_spans = Chunk<typename Tile::Format>::elements / SPAN_WEIGHTS;
    constexpr u32 span_bytes = Tile::tokens * Tile::line_bytes;
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    pdl_wait();
    if (block_index() >= live_tiles(args) * args.row_tiles * args.splits) {
        return;
    }
    const WorkItem item(args, block_index());
    const TokenTile tile(args, item.token_tile);
    const u32 warp = item.row_tile * args.row_warps + warp_index();
    const u32 pair = warp * (WARP_SIZE / Tile::sharers) + Tile::pair();
    const u64 offset = tile.plane.weights_offset(matmul);
    const u64 rows[2] = {weight_row(matmul, offset, pair, 0), weight_row(matmul, offset, pair, 1)};
    const u64 converted =
        args.converted + u64{item.token_tile} * args.chunks * chunk_spans * span_bytes;

    const Pair gains = {Tile::gain(rows[0], matmul.depth), Tile::gain(rows[1], matmul.depth)};

    Tile sums;
    const u32 end = (item.first_chunk + item.chunks) * chunk_spans;
#pragma unroll 1
    for (u32 span = item.first_chunk * chunk_spans; span < end; span += Tile::sharers) {
        const u32 own = span + Tile::sharer();
        const typename Tile::Weights weights[2] = {{rows[0], own, matmul.depth, gains.at[0]},
                                                   {rows[1], own, matmul.depth, gains.at[1]}};
        block_barrier();
        stage_activations<Tile>(converted + u64{span} * span_bytes, end - span);
        block_barrier();
        sums.add(weights, shared_memory());
    }
    sums.drain([&](u32 line, Pair total) {
        if (line >= tile.lines || pair >= matmul.pairs) {
            return;
        }
        total = {total.at[0] * inverse_gain(gains.at[0]), total.at[1] * inverse_gain(gains.at[1])};
        if constexpr (Tile::may_overflow) {
            if (!are_finite(total)) {
                total = exact_sums<typename Tile::Format, 1>(args, item, tile, pair, line);
            }
        }
        store_line(args, item, tile, pair, line, total);
    });
}
