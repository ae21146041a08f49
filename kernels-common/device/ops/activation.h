// The gated linear units, for the op on its own and for the products' epilogue.
#pragma once

#include "common.h"

DEVICE float gated(const GluArgs& glu, float gate, float up) {
    // Comparisons rather than fminf, which would turn a NaN into the limit.
    gate = gate > glu.limit ? glu.limit : gate;
    up = up > glu.limit ? glu.limit : up < -glu.limit ? -glu.limit : up;

    // GELU's tanh approximation is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)).
    const float slope =
        glu.kind == GluKind::Gelu ? 1.5957691216f * (1.0f + 0.044715f * gate * gate) : glu.alpha;
    return fast_divide(gate, 1.0f + fast_exp(-slope * gate)) * (up + glu.up_offset);
}
