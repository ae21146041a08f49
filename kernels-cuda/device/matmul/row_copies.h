// Weights brought into shared memory by Hopper's TMA.
//
// cp.async asks the cache separately for each 32 bytes of such short, unaligned runs, and holds up
// the loads behind it. With a tensor map, one instruction copies a chunk of eight rows.
#pragma once

#include "matmul/operands.h"
#include "matmul/staging.h"
#include <sm90.h>

// `Shape::row_slot_bytes`, for quantized weights.
template <typename Format>
constexpr u32 ROW_SLOT_BYTES =
    divide_up(Chunk<Format>::bytes + 16 - Format::alignment, 16u) * 16 | 16;

// The arguments of a launch that has maps of the two sides' rows; see `RowMap`.
template <typename Arguments>
struct Mapped {
    TensorMap sides[2];
    Arguments arguments;
};

// Starts copying a chunk of 8 pairs, and arrives at `barrier`. It fills 8 slots for side 0, then 8
// for side 1, as Chunk::stage fills them. What lies outside the weights reads as zeros. Each side's
// rows start so many `leads` bytes into those of its map.
template <typename Format>
DEVICE void copy_rows(const TensorMap (&sides)[2], u8* slots, u32 slot_bytes, u32 matrix, u32 pair,
                      u32 chunk, u64* barrier, Vector<u32, 2> leads = {}) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        // Maps count in units of two bytes, and a copy starts at a multiple of 16.
        const u32 start = (leads.at[side] + chunk * Chunk<Format>::bytes) / 16 * 8;
        tile_copy(slots + side * 8 * slot_bytes, sides[side], start, pair, matrix, barrier);
    }
    barrier_expect(barrier, 16 * slot_bytes);
}

// The copies that a warp makes into its own ring.
struct RowCopies {
    static constexpr u32 most_stages = 4;

    u64* const barriers;
    // A bit for each stage.
    u32 parities = 0;

    DEVICE RowCopies(u8* barrier_memory, u32 warp)
        : barriers(reinterpret_cast<u64*>(barrier_memory) + most_stages * warp) {}

    // A barrier of the warp must follow.
    DEVICE void prepare() const {
        if (lane_index() < most_stages) {
            barrier_init(barriers + lane_index(), 1);
            barrier_publish();
        }
    }

    // Every lane has finished with the stage, and passes the same values.
    template <typename Format>
    DEVICE void request(const TensorMap (&sides)[2], u32 stage, u8* slots, u32 slot_bytes,
                        u32 matrix, u32 pair, u32 chunk) const {
        if (is_elected()) {
            copy_rows<Format>(sides, slots, slot_bytes, matrix, pair, chunk, barriers + stage);
        }
    }

    DEVICE void await(u32 stage) {
        barrier_wait(barriers + stage, parities >> stage & 1);
        parities ^= 1 << stage;
    }
};
