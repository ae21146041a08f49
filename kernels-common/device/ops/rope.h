// Rotary position embedding. An item is a pair, which one thread reads and then writes, so the
// output may be the input.
#pragma once

#include "items.h"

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

DEVICE float rope_angle(const RopeArgs& args, u32 token, u32 pair) {
    float angle = global<const i32>(args.positions)[token] * exp2f(pair * args.log2_ratio);
    if (args.frequency_factors != 0) {
        angle /= global<const float>(args.frequency_factors)[pair];
    }
    const float ramp = fminf(fmaxf((pair - args.ramp_start) / args.ramp_length, 0.0f), 1.0f);
    return angle * (args.scale + (1 - args.scale) * args.extrapolation * (1 - ramp));
}

DEVICE void rope(const RopeArgs& args) {
    if (!begin_item(args.shape)) {
        return;
    }
    Position at = locate_item(args.shape);
    const bool rotates = at.i0 >= args.offset && at.i0 - args.offset < args.dimensions;
    const u32 pair = (at.i0 - args.offset) / 2;
    if (rotates) {
        at.i0 = args.offset + pair * args.pair_stride;
    }
    Position partner = at;
    partner.i0 += rotates ? args.partner_distance : 1;

    float first = load_element(args.input, at);
    float second = load_element(args.input, partner);
    if (rotates) {
        const Rotation by = rotation_by(rope_angle(args, at.i2, pair));
        const float rotated = args.magnitude * (first * by.cosine - second * by.sine);
        second = args.magnitude * (first * by.sine + second * by.cosine);
        first = rotated;
    }
    store_element(args.output, at, first);
    store_element(args.output, partner, second);
}
