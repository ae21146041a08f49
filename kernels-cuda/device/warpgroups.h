// What the kernels share whose warpgroups each have a role.
#pragma once

#include "common.h"
#include <sm90.h>

constexpr u32 GROUP_WARPS = 4;
constexpr u32 GROUP_THREADS = GROUP_WARPS * WARP_SIZE;

// Names the `step`th 16 columns of a tile of any number of panels.
DEVICE u64 step_descriptor(u64 first, u32 panel_bytes, int step) {
    return first + (step / 4 * panel_bytes + step % 4 * 32) / 16;
}
