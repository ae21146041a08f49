// The first include of every kernel: the platform, the launch structs and arithmetic helpers.
#pragma once

#include "platform.h"
#include <args.h>

template <typename T>
DEVICE constexpr T lesser(T a, T b) {
    return b < a ? b : a;
}
template <typename T>
DEVICE constexpr T greater(T a, T b) {
    return a < b ? b : a;
}
template <typename T>
DEVICE constexpr T divide_up(T dividend, T divisor) {
    return (dividend + divisor - 1) / divisor;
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

DEVICE u32 next_in_ring(u32 stage, u32 stages) {
    return stage + 1 == stages ? 0 : stage + 1;
}

DEVICE bool is_finite(float value) {
    return fabsf(value) <= 0x1.fffffep127f;
}

DEVICE u32 lane_index() {
    return thread_index() % WARP_SIZE;
}
DEVICE u32 warp_index() {
    return thread_index() / WARP_SIZE;
}
DEVICE u32 warp_count() {
    return thread_count() / WARP_SIZE;
}

// The address of row `i1` of plane (`i2`, `i3`).
DEVICE u64 row_address(const View& view, u64 i1, u64 i2, u64 i3) {
    return view.address + i1 * view.strides[1] + i2 * view.strides[2] + i3 * view.strides[3];
}

// Combines the values of each aligned run of `lanes` lanes, in all of them.
template <typename Combine>
DEVICE float reduce_lanes(float value, u32 lanes, Combine combine) {
#pragma unroll
    for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
        if (distance < lanes) {
            value = combine(value, shuffle_xor(value, distance));
        }
    }
    return value;
}

DEVICE float sum_lanes(float value, u32 lanes = WARP_SIZE) {
    return reduce_lanes(value, lanes, [](float a, float b) { return a + b; });
}

// The sum of the values of this lane and all lower ones.
DEVICE u32 warp_running_sum(u32 value) {
#pragma unroll
    for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
        const u32 earlier = shuffle_up(value, distance);
        value += lane_index() >= distance ? earlier : 0;
    }
    return value;
}
