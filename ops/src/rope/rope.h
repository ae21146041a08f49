// Rotary position embedding, alone and with what surrounds it in an attention layer. A thread reads
// whole pairs and then writes them, so an output may be its input.
#pragma once

#include "common/functions.h"
#include "common/team.h"
#include "rope/args.h"

// What is known of a pair's angle before any memory is read.
struct PairRate {
    // The address of the position that it follows.
    u64 position;
    // Radians for each step of that position, before the frequency factor.
    float frequency;
};

DEVICE PairRate rate_of(const RotationArgs& rope, u32 token, u32 pair) {
    u32 axis = 0, power = pair;
    if (rope.layout != SectionLayout::Absent) {
        const u32 place = modulo(pair, rope.period);
        const u32 first = rope.sections[0], second = rope.sections[1], third = rope.sections[2];
        const u32 ends[3] = {first, first + second, first + second + third};
        if (rope.layout == SectionLayout::Interleaved) {
            axis = place % 3;
            axis = place / 3 < (axis == 0 ? first : axis == 1 ? second : third) ? axis : 3;
        } else {
            axis = (place >= ends[0]) + (place >= ends[1]) + (place >= ends[2]);
        }
        if (rope.layout == SectionLayout::Restarting) {
            power = place - (axis == 0 ? 0 : axis == 1 ? ends[0] : axis == 2 ? ends[1] : ends[2]);
        }
    }
    const float ramp = fminf(fmaxf((pair - rope.ramp_start) * rope.ramp_slope, 0.0f), 1.0f);
    const float stretch = rope.scale + (1 - rope.scale) * rope.extrapolation * (1 - ramp);
    return {rope.positions + 4 * (u64{axis} * rope.tokens + token),
            exp2f(power * rope.log2_ratio) * stretch * rope.direction};
}

// What a pair's angle needs from memory.
struct PairPlace {
    i32 position;
    float factor;
};

DEVICE PairPlace load_place(const RotationArgs& rope, const PairRate& rate, u32 pair) {
    const u64 factors = rope.frequency_factors;
    return {*global<const i32>(rate.position),
            factors == 0 ? 1.0f : global<const float>(factors)[pair]};
}

DEVICE Rotation rotation_of(const RotationArgs& rope, const PairRate& rate,
                            const PairPlace& place) {
    const Rotation by = rotation_by(place.position * fast_divide(rate.frequency, place.factor));
    return {by.cosine * rope.magnitude, by.sine * rope.magnitude};
}

DEVICE void turn(const Rotation& by, float& first, float& second) {
    const float turned = first * by.cosine - second * by.sine;
    second = first * by.sine + second * by.cosine;
    first = turned;
}

// A thread's two runs of `Width` columns: `Width` pairs, or twice as many columns that do not turn.
template <int Width>
struct PairRuns {
    bool turns;
    u32 first_pair;
    u32 columns[2];

    DEVICE PairRuns(const RotationArgs& rope, u32 column)
        : turns(column >= rope.offset && column - rope.offset < rope.dimensions),
          first_pair((column - rope.offset) / 2) {
        const bool are_apart = turns && rope.pairs_halves;
        columns[0] = are_apart ? rope.offset + first_pair : column;
        columns[1] = columns[0] + (are_apart ? rope.dimensions / 2 : Width);
    }
};

// For any formats and strides. An item is a pair.
DEVICE void rope(const RopeArgs& args) {
    if (!begin_item(args.shape)) {
        return;
    }
    const Position at = locate_item(args.shape);
    const PairRuns<1> runs(args.rotation, at.i0);
    float first = load_element(args.input, along<1>(at, runs.columns[0]));
    float second = load_element(args.input, along<1>(at, runs.columns[1]));
    if (runs.turns) {
        const PairRate rate = rate_of(args.rotation, at.i2, runs.first_pair);
        const PairPlace place = load_place(args.rotation, rate, runs.first_pair);
        turn(rotation_of(args.rotation, rate, place), first, second);
    }
    store_element(args.output, along<1>(at, runs.columns[0]), first);
    store_element(args.output, along<1>(at, runs.columns[1]), second);
}
