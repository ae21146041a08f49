// What Hopper's kernels share, whose warpgroups each have a role and meet at barriers in shared
// memory.
#pragma once

#include "attention/tiles.h"
#include "attention/warp_rows.h"
#include "warpgroups.h"

constexpr u32 GROUP_ROWS = GROUP_WARPS * WARP_ROWS;

// 64 columns of a warpgroup's rows, as wgmma's A.
using RowPanel = u8[TileLayout<GROUP_ROWS>::panel_bytes];

// A place in a ring of barriers, and the parity of the phase that it is in.
template <u32 Count>
struct Turn {
    u32 index = 0, parity = 0;

    DEVICE Turn next() const {
        return index + 1 == Count ? Turn{0, parity ^ 1} : Turn{index + 1, parity};
    }
};

// A step of the loaders: which keys it has, and whether all that they have requested has landed.
struct Delivery {
    u64 barrier;
    KeyTile keys;

    DEVICE void init(u32 loaders) {
        barrier_init(&barrier, loaders + 1);
    }

    // For every loader, of which one `leads`.
    DEVICE void announce(KeyTile requested, bool leads) {
        if (leads) {
            keys = requested;
            barrier_arrive(&barrier);
        }
        arrive_after_copies(&barrier);
    }

    // The fence is the reader's, as the loaders do not wait for their copies.
    DEVICE KeyTile await(u32 parity) {
        barrier_wait(&barrier, parity);
        publish_copies();
        // Passing through a shuffle shows the compiler that the whole warp branches one way.
        return {shuffle(keys.word, 0)};
    }
};

// The warp's first row in its warpgroup, worked out afresh as by fresh_lane().
DEVICE u32 warp_first_row() {
    return settled(thread_index()) / WARP_SIZE % GROUP_WARPS * WARP_ROWS;
}

// The lane's address for moving the `step`th 16 columns of the warp's rows, as four matrices.
DEVICE u8* matrices_in(RowPanel* panels, int step) {
    using Layout = TileLayout<GROUP_ROWS>;
    const u32 own = Layout::offset(warp_first_row() + fresh_lane() % 16, fresh_lane() / 16);
    return panels[0] + Layout::stepped(own, 0, 2 * step);
}

DEVICE void store_panel(RowPanel& panel, const u32* words) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
        store_matrices(matrices_in(&panel, step), words + 4 * step);
    }
}
