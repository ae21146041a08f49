// The steps of an RMS norm over vectors, for the kernels that have one inside them.
#pragma once

#include "common.h"
#include "common/team.h"

DEVICE float sum_of_squares(const Item<4>& item) {
    const float* const x = item.at;
    return (x[0] * x[0] + x[1] * x[1]) + (x[2] * x[2] + x[3] * x[3]);
}

// What a row with this sum of squares is multiplied by. `share` is one over its length.
DEVICE float rms_scale(float squares, float share, float epsilon) {
    return fast_divide(1.0f, sqrtf(squares * share + epsilon));
}

DEVICE Item<4> scaled(Item<4> item, float scale, const Item<4>& weight) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        item.at[i] = item.at[i] * scale * weight.at[i];
    }
    return item;
}
