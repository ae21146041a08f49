// Rotary position embedding, alone and with what surrounds it in an attention layer. A thread reads
// whole pairs and then writes them, so an output may be its input.
#pragma once

#include "args/rope.h"
#include "functions.h"
#include "rms.h"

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

// The eight values of a head that one thread has.
struct HeadShare {
    Item<4> runs[2];
};

// Where a thread's two runs are.
struct ShareAddress {
    u64 runs[2];

    DEVICE ShareAddress(u64 row, u64 element_bytes, const PairRuns<4>& columns)
        : runs{computed_now(row + element_bytes * columns.columns[0]),
               computed_now(row + element_bytes * columns.columns[1])} {}

    DEVICE HeadShare load(u64 offset = 0) const {
        return {
            {*global<const Item<4>>(runs[0] + offset), *global<const Item<4>>(runs[1] + offset)}};
    }

    DEVICE void store(ElementFormat format, u64 offset, const HeadShare& share) const {
        if (format == ElementFormat::F32) {
            *global<Item<4>>(runs[0] + offset) = share.runs[0];
            *global<Item<4>>(runs[1] + offset) = share.runs[1];
        } else if (format == ElementFormat::F16) {
            store_narrowed<F16>(offset, share);
        } else {
            store_narrowed<BF16>(offset, share);
        }
    }

  private:
    static DEVICE u64 computed_now(u64 address) {
        return u64{settled(address >> 32)} << 32 | settled(address);
    }

    template <typename Format>
    DEVICE void store_narrowed(u64 offset, const HeadShare& share) const {
#pragma unroll
        for (int run = 0; run < 2; ++run) {
            Vector<u16, 4> narrowed;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                narrowed.at[i] = Format::narrow(share.runs[run].at[i]);
            }
            *global<Vector<u16, 4>>(runs[run] + offset) = narrowed;
        }
    }
};

DEVICE void turn_share(const RotationArgs& rope, const Rotation (&by)[4], HeadShare& share) {
    if (rope.pairs_halves) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            turn(by[i], share.runs[0].at[i], share.runs[1].at[i]);
        }
    } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            Item<4>& run = share.runs[i / 2];
            turn(by[i], run.at[i % 2 * 2], run.at[i % 2 * 2 + 1]);
        }
    }
}

// The norm and the factor, which commutes with the rotation.
DEVICE HeadShare scale_share(const HeadsPartArgs& part, const Team& team, const HeadShare& share,
                             const HeadShare& weights) {
    float scale = part.factor;
    if (part.normalizes) {
        const float squares = sum_of_squares(share.runs[0]) + sum_of_squares(share.runs[1]);
        scale *= rms_scale(team.sum_in_warp(squares), part.share, part.epsilon);
    }
    return {{scaled(share.runs[0], scale, weights.runs[0]),
             scaled(share.runs[1], scale, weights.runs[1])}};
}

// The output's plane for a token. Both words of an index are requested before either is looked at.
struct PlaneIndex {
    u32 low, high;

    DEVICE PlaneIndex(const HeadsPartArgs& part, u64 address, u32 token)
        : low(address == 0 ? token : *global<const u32>(address)),
          high(address != 0 && part.index_bytes == 8 ? *global<const u32>(address + 4) : 0) {}
};

// A team takes `part.rounds` heads of one token, which share their angles. With one token, time
// goes on what follows the wait for earlier kernels: so addresses are worked out before it, and all
// loads after it make one round trip together.
DEVICE void prepare_part(const HeadsPartArgs& part) {
    const Team team(part.shape, block_index() - part.first_block);
    const Position start = team.start();
    const bool is_present = team.member < team.items;
    const PairRuns<4> runs(part.rotation, 8 * team.member);
    const bool turns = is_present && runs.turns;
    const View& output = part.output.view;
    const ShareAddress source(row_address(part.input, start.i1, start.i2, start.i3), 4, runs);
    const ShareAddress target(row_address(output, start.i1, 0, start.i3), output.strides[0], runs);
    const u64 index = part.indices == 0 ? 0 : part.indices + u64{start.i2} * part.index_bytes;
    if (index != 0) {
        prefetch(index);
    }
    PairRate rates[4] = {};
    if (turns) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            rates[i] = rate_of(part.rotation, start.i2, runs.first_pair + i);
        }
        prefetch(rates[0].position);
    }
    if (!part.constant_weight) {
        await_inputs();
    }
    const HeadShare ones = {{item_of<4>(1.0f), item_of<4>(1.0f)}};
    const HeadShare weights =
        is_present && part.weight != 0 ? ShareAddress(part.weight, 4, runs).load() : ones;
    await_inputs();

    HeadShare next = is_present ? source.load() : HeadShare{};
    const PlaneIndex plane(part, index, start.i2);
    Rotation rotations[4] = {};
    if (turns) {
        PairPlace places[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            places[i] = load_place(part.rotation, rates[i], runs.first_pair + i);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            rotations[i] = rotation_of(part.rotation, rates[i], places[i]);
        }
    }
    const u32 step = part.shape.rows.extents[1].length;
#pragma unroll 1
    for (u32 round = 0; round < part.rounds; ++round) {
        const HeadShare loaded = next;
        if (is_present && round + 1 < part.rounds) {
            next = source.load((round + 1) * step * part.input.strides[1]);
        }
        HeadShare share = scale_share(part, team, loaded, weights);
        if (turns) {
            turn_share(part.rotation, rotations, share);
        }
        if (is_present && plane.low < part.planes && plane.high == 0) {
            const u64 offset = round * step * output.strides[1] + plane.low * output.strides[2];
            target.store(part.output.format, offset, share);
        }
    }
}

// Queries, keys and values at once. Each block works on one of them.
DEVICE void prepare_heads(const HeadsArgs& args) {
    admit_next_kernel();
    prepare_part(block_index() < args.second.first_block  ? args.first
                 : block_index() < args.third.first_block ? args.second
                                                          : args.third);
}
