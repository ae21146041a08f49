// What the kernels share whose warpgroups each have a role.
#pragma once

#include "common.h"
#include <sm90.h>

constexpr u32 GROUP_WARPS = 4;
constexpr u32 GROUP_THREADS = GROUP_WARPS * WARP_SIZE;

// Arrives once for the whole warp.
DEVICE void warp_arrive(u64& barrier) {
    warp_barrier();
    if (is_elected()) {
        barrier_arrive(&barrier);
    }
}

// A place in a ring of stages, and the phase of that stage's barriers.
struct RingPosition {
    u32 stage = 0;
    u32 parity = 0;

    DEVICE void advance(u32 stages) {
        stage = next_in_ring(stage, stages);
        parity ^= stage == 0;
    }
};

// Names the `step`th 16 columns of a tile of any number of panels.
DEVICE u64 step_descriptor(u64 first, u32 panel_bytes, int step) {
    return first + (step / 4 * panel_bytes + step % 4 * 32) / 16;
}
