// Functions of one number, from the few that every vendor has. Each is good to about 1e-6.
#pragma once

#include "common.h"

DEVICE float infinity() {
    return bits_float(0x7f800000);
}

DEVICE float with_sign_of(float magnitude, float other) {
    return bits_float(float_bits(magnitude) | (float_bits(other) & 0x80000000));
}

DEVICE float sigmoid(float x) {
    return fast_divide(1.0f, 1.0f + fast_exp(-x));
}

// Near zero the subtraction would cancel most digits, so Taylor's series takes over.
DEVICE float exp_minus_one(float x) {
    const float tail = 1.0f / 24 + x * (1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040)));
    const float series = x + x * x * (1.0f / 2 + x * (1.0f / 6 + x * tail));
    return fabsf(x) < 0.35f ? series : fast_exp(x) - 1.0f;
}

DEVICE float hyperbolic_tangent(float x) {
    const float shortfall = exp_minus_one(-2.0f * fabsf(x));
    return with_sign_of(fabsf(fast_divide(shortfall, shortfall + 2.0f)), x);
}

// log(1 + exp(x)). The quotient makes up for the rounding of the sum (Goldberg, 1991, theorem 4).
DEVICE float softplus(float x) {
    const float power = fast_exp(x);
    const float sum = 1.0f + power;
    return x > 20.0f ? x : sum == 1.0f ? power : logf(sum) * fast_divide(power, sum - 1.0f);
}

// The normal distribution's integral up to `x` (Abramowitz and Stegun, 7.1.26).
DEVICE float normal_probability(float x) {
    const float t = fast_divide(1.0f, 1.0f + 0.3275911f * 0.70710678f * fabsf(x));
    const float high = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    const float tail =
        0.5f * t * (0.254829592f + t * (-0.284496736f + t * high)) * fast_exp(-0.5f * x * x);
    return x < 0 ? tail : 1.0f - tail;
}

// Comparisons rather than fminf and fmaxf, which would turn a NaN into a bound.
DEVICE float clamped(float x, float least, float greatest) {
    x = x > greatest ? greatest : x;
    return x < least ? least : x;
}

// Halves go away from zero.
DEVICE float round_to_nearest(float x) {
    const float whole = floorf(fabsf(x));
    return with_sign_of(fabsf(x) - whole >= 0.5f ? whole + 1.0f : whole, x);
}

struct Rotation {
    float cosine, sine;
};

// The library's sinf and cosf keep a table in local memory, for angles beyond any position's.
DEVICE Rotation rotation_by(float angle) {
    // Pi / 2 in two parts, so that the remainder stays accurate after a million turns.
    const i32 quarters = round_to_int(angle * 0.636619772f);
    const float turned = static_cast<float>(quarters);
    const float x = fmaf(turned, 4.37113883e-8f, fmaf(turned, -1.57079637f, angle));
    // Taylor series, which are good to F32's precision within an eighth of a turn.
    const float y = x * x;
    const float s =
        x + x * y * (-1.0f / 6 + y * (1.0f / 120 + y * (-1.0f / 5040 + y * (1.0f / 362880))));
    const float c = 1 + y * (-1.0f / 2 + y * (1.0f / 24 + y * (-1.0f / 720 + y * (1.0f / 40320))));
    const float sign = quarters & 2 ? -1.0f : 1.0f;
    return quarters & 1 ? Rotation{-sign * s, sign * c} : Rotation{sign * c, sign * s};
}
