// The gated linear units, for the op on its own and for the matmuls' epilogue.
#pragma once

#include "common.h"
#include "common/glu_args.h"

DEVICE float gated(const GluArgs& glu, float gate, float up) {
    // Comparisons rather than fminf, which would turn a NaN into the limit. Nested, they branch.
    gate = gate > glu.limit ? glu.limit : gate;
    up = up > glu.limit ? glu.limit : up;
    up = up < -glu.limit ? -glu.limit : up;

    const float slope = fmaf(glu.curvature * gate, gate, glu.slope);
    return fast_divide(gate, 1.0f + fast_exp(-slope * gate)) * (up + glu.up_offset);
}
