// Norms, rotates and caches the heads of queries, keys and values in one launch.
#pragma once

#include "common/rms.h"
#include "fused/heads/args.h"
#include "rope/rope.h"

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
            store_converted<F16>(offset, share);
        } else {
            store_converted<BF16>(offset, share);
        }
    }

  private:
    static DEVICE u64 computed_now(u64 address) {
        return u64{settled(address >> 32)} << 32 | settled(address);
    }

    template <typename Format>
    DEVICE void store_converted(u64 offset, const HeadShare& share) const {
#pragma unroll
        for (int run = 0; run < 2; ++run) {
            Vector<u16, 4> converted;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                converted.at[i] = Format::convert(share.runs[run].at[i]);
            }
            *global<Vector<u16, 4>>(runs[run] + offset) = converted;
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
        pdl_wait();
    }
    const HeadShare ones = {{item_of<4>(1.0f), item_of<4>(1.0f)}};
    const HeadShare weights =
        is_present && part.weight != 0 ? ShareAddress(part.weight, 4, runs).load() : ones;
    pdl_wait();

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
    pdl_launch_dependents();
    prepare_part(block_index() < args.second.first_block  ? args.first
                 : block_index() < args.third.first_block ? args.second
                                                          : args.third);
}
