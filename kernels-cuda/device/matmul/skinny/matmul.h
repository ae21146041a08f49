// Quantized weights times 2 to 32 tokens in one launch. Several matmuls of one input can share it,
// and the norm that makes that input. block.h says how the work is divided.
//
//     shared memory   | warp 0's stages | warp 1's ... | activations | record | barriers |
#pragma once

#include "matmul/skinny/record.h"
#include "matmul/skinny/ring.h"
#include "matmul/with_format.h"
#include "prefetch.h"

struct SkinnyLaunch {
    TensorMap sides[SKINNY_PARTS][2];
    SkinnyArgs arguments;
};

// A warp's sums. It stores the tiles that it has from start to end. One that it shares is stored by
// the warp that has the start, to which the others hand their sums.
template <int Tokens>
struct WarpSums {
    Unit unit;
    bool has_start = unit.chunk == 0;
    SkinnyTile<Tokens> tile;
    // Its share of a tile that an earlier warp started, once it has passed the end of that.
    SkinnyTile<Tokens> lead;

    template <bool ShortSums, typename Format, typename Ring>
    DEVICE void multiply(const SkinnyBlock& block, Ring& ring, const Record& record) {
        const LanePlaces<Tokens> places(block.args);
#pragma unroll 1
        while (unit.left > 0) {
            u32 row_bits[2] = {};
            if (!Chunk<Format>::is_aligned && !ring.is_mapped) {
                row_bits[0] = ring.row(unit.tile, 0);
                row_bits[1] = ring.row(unit.tile, 1);
            }
            const u32 stop = unit.left - lesser(unit.left, block.chunks - unit.chunk);
#pragma unroll 1
            do {
                const u8* const slot = ring.template await<Format>();
                const u32 chunk = ring.row_chunk(unit.chunk);
                const GainedSpan<Format> rows[2] = {slot + Chunk<Format>::skew(row_bits[0], chunk),
                                                    slot + 8 * ROW_SLOT_BYTES<Format> +
                                                        Chunk<Format>::skew(row_bits[1], chunk)};
                tile.template add<ShortSums>(rows, places, unit.chunk++);
                ring.template request<Format>();
            } while (--unit.left > stop);
            if (unit.chunk == block.chunks) {
                if (has_start) {
                    record.store(unit.tile, tile);
                } else {
                    lead = tile;
                }
                tile = {};
                has_start = true;
                unit = {unit.tile + 1, 0, unit.left};
            }
        }
    }

    // For the whole block. Sums pass through each warp's ring, which is now free.
    DEVICE void store_shared_tiles(const SkinnyBlock& block, const Record& record) {
        const auto handed = [&](u32 warp) {
            u8* const ring = shared_memory() + warp * block.args.ring_bytes;
            return reinterpret_cast<Pair*>(ring) + lane_index();
        };
#pragma unroll
        for (int i = 0; i < Tokens / 4; ++i) {
            handed(block.warp)[i * WARP_SIZE] = has_start ? lead.sums[i] : tile.sums[i];
        }
        block_barrier();
        if (!has_start || unit.chunk == 0) {
            return;
        }
        const u32 end = (unit.tile + 1) * block.chunks;
#pragma unroll 1
        for (u32 other = block.warp + 1; block.first_unit(other) < end; ++other) {
#pragma unroll
            for (int i = 0; i < Tokens / 4; ++i) {
                tile.sums[i] = tile.sums[i] + handed(other)[i * WARP_SIZE];
            }
        }
        record.store(unit.tile, tile);
    }
};

template <int Tokens, bool TakesHeads, bool HasTma, bool ShortSums, typename... Formats>
DEVICE void matmul_skinny(const SkinnyLaunch& launch) {
    const SkinnyArgs& args = launch.arguments;
    if (!args.constant_weights) {
        pdl_wait();
    }
    const SkinnyBlock block(args, block_index());
    if (block.tiles >= args.early_tiles) {
        pdl_launch_dependents();
    }
    WarpSums<Tokens> sums = {block.own_units()};
    SkinnyRing<HasTma> ring(block, launch.sides[block.part_index], sums.unit);
    prefetch_norm(block);
    bool pairs_neighbours;
    with_format<Formats...>(block.part.format_index, [&]<typename Format>(Format) {
        pairs_neighbours = GainedSpan<Format>::pairs_neighbours;
        // The activations would have to wait behind any more weights than this.
        ring.template request<Format>();
    });
    pdl_wait();
    convert_slice<ShortSums>(block, pairs_neighbours);

    const Record record = {block};
    with_format<Formats...>(block.part.format_index, [&]<typename Format>(Format) {
#pragma unroll 1
        for (u32 stage = 1; stage < ring.stages; ++stage) {
            ring.template request<Format>();
        }
        block_barrier();
        sums.template multiply<ShortSums, Format>(block, ring, record);
    });
    pdl_launch_dependents();
    // Its addends arrive while the block waits for its slowest warp.
    const Quad<TakesHeads> quad(block, thread_index());
    prefetch_weights(args.prefetch);
    record.store_squares();
    sums.store_shared_tiles(block, record);
    if (args.sum_blocks == 0) {
        record.finish(quad);
    }
}
