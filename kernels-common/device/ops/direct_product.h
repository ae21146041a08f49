// Weights times many tokens, for GPUs that have no background copies.
//
// Lanes load weights straight into registers, and several blocks on a processor hide the wait. A
// few lanes, the sharers, take one pair of rows; in each step every sharer decodes its own span of
// both, and multiplies it by that span of all the tile's tokens, which the block has copied:
//
//     shared memory   | sharer 0's span: token 0 | token 1 | ... | sharer 1's span: ... |
//
// A `Tile` holds a lane's sums and knows the instruction that adds to them:
//
//     Format, tokens     what it multiplies
//     sharers            lanes that share a pair
//     line_bytes         one span of one token, narrowed
//     padding_bytes      left free after each sharer's span
//     pair(), sharer()   this lane's place in its warp
//     Weights            a span of one row, made from (row, span, depth)
//     add(weights, spans)   one step; sharer s has its span at spans + s * span_stride<Tile>()
//     drain(store)       calls store(line, sums) so that each sum of the warp is passed once
#pragma once

#include "formats/all.h"
#include "ops/epilogue.h"
#include "ops/staging.h"
#include "ops/token_tiles.h"

using Piece = Vector<u32, 4>;

template <typename Tile>
DEVICE constexpr u32 span_stride() {
    return Tile::tokens * Tile::line_bytes + Tile::padding_bytes;
}

// Decodes a span in global memory. Past the end of the row its last block repeats, and meets
// activations that are zero.
template <typename Format>
DEVICE Span load_span(u64 row, u32 index, u32 depth) {
    const u8* const blocks = global<const u8>(row);
    if constexpr (Format::block_elements == SPAN_WEIGHTS / 2) {
        Span span;
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
            const u32 block = lesser(2 * index + half, depth / Format::block_elements - 1);
            Format::decode_block(blocks + block * Format::block_bytes, half, span);
        }
        return span;
    } else {
        return Format::decode(blocks, lesser(index, depth / SPAN_WEIGHTS - 1));
    }
}

// Drops an array's first `Count` values. A loop that takes values from the front this way needs one
// copy of its body, and no indexing of registers.
template <int Count, typename T, int N>
DEVICE void shift_down(T (&values)[N]) {
#pragma unroll
    for (int i = 0; i + Count < N; ++i) {
        values[i] = values[i + Count];
    }
}

// Copies a step's activations, of which only `spans` exist, to shared memory.
template <typename Tile>
DEVICE void stage_activations(u64 source, u32 spans) {
    constexpr u32 span_pieces = Tile::tokens * Tile::line_bytes / sizeof(Piece);
    constexpr u32 pieces = Tile::sharers * span_pieces;
    constexpr u32 in_flight = 2;
    const u32 present = lesser<u32>(spans, Tile::sharers) * span_pieces;
    Piece* const staged = reinterpret_cast<Piece*>(shared_memory());
#pragma unroll 1
    for (u32 first = thread_index(); first < pieces; first += in_flight * thread_count()) {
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

// Finishes one line of one pair, unless either is past the end.
DEVICE void store_line(const TensorCoreArgs& args, const WorkItem& item, const TokenTile& tile,
                       u32 pair, u32 line, Pair sums) {
    const ProductArgs& product = args.product;
    if (line >= tile.lines || pair >= product.pairs) {
        return;
    }
    const u32 index = item.token_tile * args.tile_tokens + line;
    const Line record = global<const Line>(args.lines)[index];
    sums = {sums.at[0] * record.scale, sums.at[1] * record.scale};
    if (args.splits > 1) {
        *global<Pair>(partial_sum(args, item.split, index, pair)) = sums;
        return;
    }
    Plane plane = tile.plane;
    if (has_routes(product)) {
        plane = Plane::at(product, record.row);
        plane.expert = tile.plane.expert;
    }
    store_pair(product, plane, pair, has_routes(product) ? 0 : record.row, sums);
}

// One block computes one tile, or one split of it.
template <typename Tile>
DEVICE void direct_product(const TensorCoreArgs& args) {
    constexpr u32 chunk_spans = Chunk<typename Tile::Format>::elements / SPAN_WEIGHTS;
    constexpr u32 span_bytes = Tile::tokens * Tile::line_bytes;
    const ProductArgs& product = args.product;
    admit_next_kernel();
    await_inputs();
    if (block_index() >= live_tiles(args) * args.row_tiles * args.splits) {
        return;
    }
    const WorkItem item(args, block_index());
    const TokenTile tile(args, item.token_tile);
    const u32 warp = item.row_tile * args.row_warps + warp_index();
    const u32 pair = warp * (WARP_SIZE / Tile::sharers) + Tile::pair();
    const u64 offset = tile.plane.weights_offset(product);
    const u64 rows[2] = {weight_row(product, offset, pair, 0),
                         weight_row(product, offset, pair, 1)};
    const u64 narrowed =
        args.narrowed + u64{item.token_tile} * args.chunks * chunk_spans * span_bytes;

    Tile sums;
    const u32 end = (item.first_chunk + item.chunks) * chunk_spans;
#pragma unroll 1
    for (u32 span = item.first_chunk * chunk_spans; span < end; span += Tile::sharers) {
        const typename Tile::Weights weights[2] = {{rows[0], span + Tile::sharer(), product.depth},
                                                   {rows[1], span + Tile::sharer(), product.depth}};
        block_barrier();
        stage_activations<Tile>(narrowed + u64{span} * span_bytes, end - span);
        block_barrier();
        sums.add(weights, shared_memory());
    }
    sums.drain([&](u32 line, Pair total) { store_line(args, item, tile, pair, line, total); });
}
