// A warp's ring of staged weights in a tensor-core kernel.
#pragma once

#include "matmul/fragments.h"
#include "matmul/tile.h"

// For each strip of 8 pairs, a stage has 8 slots for side 0 and then 8 for side 1. The caller
// commits the copies and waits for them.
template <typename Format, int Strips = 1>
struct WeightRing {
    const TensorCoreArgs& args;
    u8* const slots;
    u64 rows[2 * Strips];
    // A byte for the exponent of each row's gain, as two strips leave no registers for more.
    u32 gain_exponents;
    u32 end_chunk;
    u32 stage;

    static DEVICE u32 warp_bytes(const TensorCoreArgs& args) {
        return args.weight_stages * Strips * 16 * args.slot_bytes;
    }

    DEVICE WeightRing(const TensorCoreArgs& args, u8* memory)
        : args(args), slots(memory + settled(warp_index() * warp_bytes(args) +
                                             lane_index() / 4 * args.slot_bytes)) {}

    DEVICE void start(const WorkItem& item) {
        const u64 offset = TokenTile(args, item.token_tile).plane.weights_offset(args.matmul);
        gain_exponents = 0;
#pragma unroll
        for (u32 i = 0; i < 2 * Strips; ++i) {
            rows[i] = weight_row(args.matmul, offset, own_pair(args, item, i / 2, Strips), i % 2);
            gain_exponents |=
                float_bits(half_gain<Format>(rows[i], args.matmul.depth)) >> 23 << 8 * i;
        }
        end_chunk = item.first_chunk + item.chunks;
        stage = 0;
    }

    // What a strip's pair of rows is multiplied by.
    DEVICE Pair gains(u32 strip = 0) const {
        const u32 own =
            HAS_FIXED_GAIN<Format> ? gain_exponents : settled(gain_exponents) >> 16 * strip;
        return {bits_float(byte_of(own, 0) << 23), bits_float(byte_of(own, 1) << 23)};
    }

    // The current stage, which holds `chunk`.
    DEVICE ChunkOperand<Format> operand(u32 chunk, u32 strip = 0) const {
        const auto start = [&](u32 row) {
            return slot(row) + Chunk<Format>::skew(rows[row], chunk);
        };
        return {{start(2 * strip), start(2 * strip + 1)}, lane_index() % 4, gains(strip)};
    }

    // Starts copying `chunk`, if the item has it, over the current stage, and moves on to the next.
    DEVICE void request(u32 chunk) {
        warp_barrier();
        if (chunk < end_chunk) {
            Chunk<Format>::template stage<(Strips > 1)>(
                slot(0), 8 * args.slot_bytes, rows, args.matmul.depth, chunk, 4, lane_index() % 4);
        }
        stage = next_in_ring(stage, args.weight_stages);
    }

  private:
    DEVICE u8* slot(u32 row) const {
        return slots + (2 * Strips * stage + row) * 8 * args.slot_bytes;
    }
};
