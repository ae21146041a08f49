// A warp's ring of staged weights. A stage has 8 slots for side 0 of a tile's pairs, then 8 for
// side 1. TMA fills it if the card has that and can describe the rows.
#pragma once

#include "matmul/row_copies.h"
#include "matmul/skinny/block.h"

template <bool HasTma>
struct SkinnyRing {
    const SkinnyBlock& block;
    u8* const slots = shared_memory() + block.warp * block.args.ring_bytes;
    const u32 stages = block.part.stages;
    const bool is_mapped = HasTma && block.part.has_maps;
    const u32 last_chunk = (block.args.depth - 1) / CHUNK_WEIGHTS;
    const TensorMap (&sides)[2];
    RowCopies copies;
    Unit next;
    u32 stage = 0;

    DEVICE SkinnyRing(const SkinnyBlock& block, const TensorMap (&sides)[2], Unit first)
        : block(block), sides(sides),
          copies(shared_memory() + block.args.barriers_offset, block.warp), next(first) {
        if constexpr (HasTma) {
            copies.prepare();
        }
    }

    // The address of one of this lane's rows.
    DEVICE u64 row(u32 tile, u32 side) const {
        return weight_row(block.matmul(), 0, block.first_pair(tile) + lane_index() / 4, side);
    }

    // A slice that passes the end of the rows repeats their last chunk, for activations of zero.
    DEVICE u32 row_chunk(u32 chunk) const {
        return lesser(block.first_chunk + chunk, last_chunk);
    }

    // Starts copying the next unit, if there is one, over the current stage, and moves on.
    template <typename Format>
    DEVICE void request() {
        constexpr u32 slot_bytes = ROW_SLOT_BYTES<Format>;
        warp_barrier();
        if (next.left > 0) {
            u8* const own = slots + stage * 16 * slot_bytes;
            if (!is_mapped) {
                const u64 rows[2] = {row(next.tile, 0), row(next.tile, 1)};
                Chunk<Format>::stage(own + lane_index() / 4 * slot_bytes, 8 * slot_bytes, rows,
                                     block.args.depth, row_chunk(next.chunk), 4, lane_index() % 4);
            } else if constexpr (HasTma) {
                copies.template request<Format>(sides, stage, own, slot_bytes, 0,
                                                block.first_pair(next.tile), row_chunk(next.chunk));
            }
            const bool ends_tile = next.chunk + 1 == block.chunks;
            next = {next.tile + ends_tile, ends_tile ? 0 : next.chunk + 1, next.left - 1};
        }
        if (!is_mapped) {
            commit_copies();
        }
        stage = next_in_ring(stage, stages);
    }

    // Waits for the current stage, and gives the slot of side 0 of this lane's pair.
    template <typename Format>
    DEVICE const u8* await() {
        if (!is_mapped) {
            await_stage(stages);
        } else if constexpr (HasTma) {
            copies.await(stage);
        }
        return slots + (stage * 16 + lane_index() / 4) * ROW_SLOT_BYTES<Format>;
    }
};
