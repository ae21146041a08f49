// kernels-cuda/device/matmul/skinny/ptx.h, for the CPU. That file says what each name means.
#pragma once

#include "sm75.h"

DEVICE u32 spread_half(u32 halves, int index) {
    return (halves >> 16 * index & 0xffff) * 0x10001;
}

DEVICE u32 merge_bits(u32 chosen, u32 others, u32 mask) {
    return (chosen & mask) | (others & ~mask);
}

DEVICE bool arrives_last(u32* counter, u32 total) {
    if (*counter >= total) {
        sim::fail("a counter that did not start at zero");
    }
    *counter = (*counter + 1) % total;
    return *counter == 0;
}

DEVICE void mma_halves(u32 (&d)[2], const u32* a, const u32* b) {
    float sums[4];
    for (int i = 0; i < 4; ++i) {
        sums[i] = half_to_float(d[i / 2] >> 16 * (i % 2));
    }
    mma<ElementFormat::F16>(sums, a, b);
    d[0] = pack_halves(sums[0], sums[1]);
    d[1] = pack_halves(sums[2], sums[3]);
}
