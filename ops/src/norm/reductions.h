// Norms, softmax and sums, along rows. A thread writes only the items that it has read, so an
// output may be one of the inputs.
#pragma once

#include "common/functions.h"
#include "common/rms.h"
#include "norm/args.h"

// The thread's share of a tensor that repeats to fill the input, or `absent` if there is none.
template <int Width>
DEVICE auto hold_repeated(const Team& team, const Repeated& tensor, float absent) {
    const Position start = team.start(&tensor.shape);
    return hold(team, [&tensor, start, absent](u32 item) {
        return load_item_or<Width>(absent, tensor.elements, along<Width>(start, item));
    });
}

DEVICE float load_factor(const NormArgs& args) {
    return args.factor == 0 ? 1.0f : *global<const float>(args.factor);
}

template <int Width>
DEVICE void norm(const NormArgs& args) {
    pdl_launch_dependents();
    Team team(args.shape);
    const Position start = team.start();
    if (!args.constant_weight) {
        pdl_wait();
    }
    const auto weights = hold_repeated<Width>(team, args.weight, 1.0f);
    pdl_wait();
    const auto row = hold(
        team, [&](u32 item) { return load_item<Width>(args.input, along<Width>(start, item)); });
    const auto addends = hold_repeated<Width>(team, args.addend, 0.0f);
    const float factor = load_factor(args);

    float mean = 0.0f;
    if (args.centres) {
        row.for_each_value(team, [&](float value) { mean += value; });
        mean = team.sum(mean) * args.share;
    }
    float squares = 0.0f;
    row.for_each_value(team, [&](float value) { squares += (value - mean) * (value - mean); });
    const float size = sqrtf(team.sum(squares) * args.share + args.epsilon);
    const float scale = 1.0f / (size < args.least_size ? args.least_size : size);

    team.for_each_item([&](int slot, u32 item) {
        Item<Width> values = row.at(slot, item);
        const Item<Width> weight = weights.at(slot, item), addend = addends.at(slot, item);
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            values.at[i] = ((values.at[i] - mean) * scale * weight.at[i] + addend.at[i]) * factor;
        }
        store_item(args.output, along<Width>(start, item), values);
    });
}

// The norm that every layer has twice: RMS, with one row of weights, over vectors that fit the
// registers. It has half the registers of `norm`, and a fraction of its code to fetch. Gemma's
// layers have two more, each with a residual.
template <bool HasResidual>
DEVICE void norm_plain(const NormArgs& args) {
    pdl_launch_dependents();
    Team team(args.shape);
    const Position start = team.start();
    const auto hold_row = [&](u64 address) {
        const Item<4>* const row = global<const Item<4>>(address);
        return hold(team, [row](u32 item) { return row[item]; });
    };
    if (!args.constant_weight) {
        pdl_wait();
    }
    const auto weights = hold_row(args.weight.elements.view.address);
    const u64 input = address_at(args.input.view, start);
    Item<4>* const output = global<Item<4>>(address_at(args.output.view, start));
    const u64 residual = address_at(args.addend.elements.view, start);
    if (HasResidual && args.factor != 0 && team.row == 0 && team.member == 0) {
        prefetch(args.factor);
    }
    pdl_wait();

    const auto row = hold_row(input);
    const auto addends = HasResidual ? hold_row(residual) : row;
    const float factor = HasResidual ? load_factor(args) : 1.0f;
    float squares = 0.0f;
#pragma unroll
    for (int slot = 0; slot < HELD_ITEMS; ++slot) {
        squares += sum_of_squares(row.held[slot]);
    }
    const float scale = rms_scale(team.sum(squares), args.share, args.epsilon);
    team.for_each_held([&](int slot, u32 item) {
        Item<4> values = scaled(row.held[slot], scale, weights.held[slot]);
#pragma unroll
        for (int i = 0; i < 4 && HasResidual; ++i) {
            values.at[i] = (values.at[i] + addends.held[slot].at[i]) * factor;
        }
        output[item] = values;
    });
}

// Unlike other operands, a mask in F16 may be read by vectors.
template <int Width>
DEVICE Item<Width> load_mask(const Elements& mask, const Position& at) {
    if (Width == 1 || mask.format != ElementFormat::F16) {
        return load_item_or<Width>(0.0f, mask, at);
    }
    const auto halves = *global<const Vector<u16, Width>>(address_at(mask.view, at));
    Item<Width> item;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
        item.at[i] = F16::dequantize(halves.at[i]);
    }
    return item;
}

// ALiBi (arXiv:2108.12409). Heads beyond a power of two take the slopes between the others'.
DEVICE float mask_slope(const SoftMaxArgs& args, u32 head) {
    const u32 whole = args.geometric_heads;
    return exp2f(args.log2_slope_ratio * (head < whole ? head + 1.0f : head - whole + 0.5f));
}

template <int Width>
DEVICE void soft_max(const SoftMaxArgs& args) {
    pdl_launch_dependents();
    Team team(args.shape);
    const Position start = team.start(), mask_start = team.start(&args.mask.shape);
    const float slope = mask_slope(args, start.i2);
    pdl_wait();
    const float sink = args.sinks == 0 ? -infinity() : global<const float>(args.sinks)[start.i2];
    const auto row = hold(team, [&](u32 item) {
        Item<Width> values = load_item<Width>(args.input, along<Width>(start, item));
        const auto mask = load_mask<Width>(args.mask.elements, along<Width>(mask_start, item));
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            values.at[i] = values.at[i] * args.scale + slope * mask.at[i];
        }
        return values;
    });

    float peak = sink;
    row.for_each_value(team, [&](float value) { peak = fmaxf(peak, value); });
    peak = team.max(peak);
    float sum = 0.0f;
    row.for_each_value(team, [&](float value) { sum += fast_exp(value - peak); });
    const float scale = 1.0f / (team.sum(sum) + fast_exp(sink - peak));

    team.for_each_item([&](int slot, u32 item) {
        Item<Width> values = row.at(slot, item);
#pragma unroll
        for (float& value : values.at) {
            value = fast_exp(value - peak) * scale;
        }
        store_item(args.output, along<Width>(start, item), values);
    });
}

DEVICE void sum_rows(const SumRowsArgs& args) {
    pdl_launch_dependents();
    Team team(args.shape);
    const Position start = team.start();
    pdl_wait();
    float sum = 0.0f;
    hold(team, [&](u32 item) {
        return load_item<1>(args.input, along<1>(start, item));
    }).for_each_value(team, [&](float value) { sum += value; });
    sum = team.sum(sum);
    if (team.member == 0 && team.row < args.shape.rows.count) {
        store_element(args.output, start, sum / args.divisor);
    }
}
