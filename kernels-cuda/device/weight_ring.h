// A warp's ring of staged weights in a tensor-core kernel.
#pragma once

#include "fragments.h"
#include "tile.h"

// A stage has 8 slots for side 0 of the warp's pairs, then 8 for side 1. The caller commits the
// copies and waits for them.
template <typename Format>
struct WeightRing {
    const TensorCoreArgs& args;
    u8* const slots;
    u64 rows[2];
    u32 end_chunk;
    u32 stage;

    static DEVICE u32 warp_bytes(const TensorCoreArgs& args) {
        return args.weight_stages * 16 * args.slot_bytes;
    }

    DEVICE WeightRing(const TensorCoreArgs& args, u8* memory)
        : args(args), slots(memory + settled(warp_index() * warp_bytes(args) +
                                             lane_index() / 4 * args.slot_bytes)) {}

    DEVICE void start(const WorkItem& item) {
        const u64 offset = TokenTile(args, item.token_tile).plane.weights_offset(args.product);
        rows[0] = weight_row(args.product, offset, own_pair(args, item), 0);
        rows[1] = weight_row(args.product, offset, own_pair(args, item), 1);
        end_chunk = item.first_chunk + item.chunks;
        stage = 0;
    }

    // The current stage, which holds `chunk`.
    DEVICE ChunkOperand<Format> operand(u32 chunk) const {
        return {{slot(0) + Chunk<Format>::skew(rows[0], chunk),
                 slot(1) + Chunk<Format>::skew(rows[1], chunk)},
                lane_index() % 4};
    }

    // Starts copying `chunk`, if the item has it, over the current stage, and moves on to the next.
    DEVICE void request(u32 chunk) {
        warp_barrier();
        if (chunk < end_chunk) {
            Chunk<Format>::stage(slot(0), 8 * args.slot_bytes, rows, args.product.depth, chunk, 4,
                                 lane_index() % 4);
        }
        stage = next_in_ring(stage, args.weight_stages);
    }

  private:
    DEVICE u8* slot(u32 side) const {
        return slots + (2 * stage + side) * 8 * args.slot_bytes;
    }
};
