// Merging and mixing a token's residual streams.
#pragma once

#include "common/early.h"
#include "common/float_items.h"
#include "common/functions.h"
#include "common/singles.h"
#include "hyper_connections/args.h"

DEVICE float stream_weight(const View& weights, const SquashingArgs& squashing, u32 stream,
                           u32 token) {
    const float weight = single_at(weights, {stream, token, 0, 0});
    if (squashing.scale == 0) {
        return weight;
    }
    const float logit = fmaf(weight, *global<const float>(squashing.scale),
                             global<const float>(squashing.bias)[stream]);
    return fmaf(sigmoid(logit), squashing.factor, squashing.offset);
}

// These are weights of the model, which come from memory where all else comes from the cache.
DEVICE void prefetch_squashing(const SquashingArgs& squashing) {
    if (own_item() == 0) {
        prefetch_at(squashing.scale, 0);
        prefetch_at(squashing.bias, 0);
    }
}

template <int Width>
DEVICE void merge_streams(const MergeStreamsArgs& args) {
    prefetch_squashing(args.squashing);
    const Position at = locate_item(args.shape);
    if (!begin_item(args.shape)) {
        return;
    }
    Item<Width> sum = {};
#pragma unroll 4
    for (u32 stream = 0; stream < args.count; ++stream) {
        const Position from = {at.i0, stream, static_cast<u32>(at.i1), 0};
        const Item<Width> values = load_item<Width>(args.streams, from);
        const Item<Width> weights =
            args.are_gates
                ? load_item<Width>(args.weights, from)
                : item_of<Width>(stream_weight(args.weights.view, args.squashing, stream, at.i1));
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            sum.at[i] += values.at[i] * (args.are_gates ? sigmoid(weights.at[i]) : weights.at[i]);
        }
    }
#pragma unroll
    for (float& value : sum.at) {
        value *= args.scale;
    }
    store_item(args.output, at, sum);
}

template <int Width>
DEVICE void mix_streams(const MixStreamsArgs& args) {
    prefetch_squashing(args.squashing);
    const Position at = locate_item(args.shape);
    if (!begin_item(args.shape)) {
        return;
    }
    Item<Width> sum = {};
    const auto add = [&](const Item<Width>& values, float weight) {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            sum.at[i] = fmaf(values.at[i], weight, sum.at[i]);
        }
    };
    add(load_item<Width>(args.result, {at.i0, at.i2, 0, 0}),
        stream_weight(args.shares, args.squashing, at.i1, at.i2));
    if (args.mixing.address == 0) {
        add(load_item<Width>(args.streams, at), 1.0f);
    } else {
#pragma unroll 4
        for (u32 stream = 0; stream < args.shape.extents[1].length; ++stream) {
            add(load_item<Width>(args.streams, {at.i0, stream, at.i2, 0}),
                single_at(args.mixing, {at.i1, stream, at.i2, 0}));
        }
    }
    store_item(args.output, at, sum);
}

// Divides each line of a 4 x 4 matrix by its sum. `Step` is the distance between a line's elements.
template <int Step>
DEVICE void normalize_lines(float (&matrix)[16], float epsilon) {
#pragma unroll
    for (int line = 0; line < 4; ++line) {
        float* const first = matrix + line * (4 / Step);
        const float sum = (first[0] + first[Step]) + (first[2 * Step] + first[3 * Step]);
        const float scale = fast_divide(1.0f, sum + epsilon);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            first[i * Step] *= scale;
        }
    }
}

// A thread takes a token.
DEVICE void sinkhorn(const SinkhornArgs& args) {
    if (!begin_item(args.shape)) {
        return;
    }
    const u32 token = own_item();
    const float scale = *global<const float>(args.scale);
    float matrix[16];
#pragma unroll
    for (u32 i = 0; i < 16; ++i) {
        matrix[i] = fmaf(single_at(args.logits, {i, token, 0, 0}), scale,
                         single_at(args.bias, {i, 0, 0, 0}));
    }
#pragma unroll
    for (int line = 0; line < 4; ++line) {
        float* const row = matrix + 4 * line;
        const float peak = fmaxf(fmaxf(row[0], row[1]), fmaxf(row[2], row[3]));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            row[i] = fast_exp(row[i] - peak);
        }
    }
    normalize_lines<1>(matrix, 0.0f);
#pragma unroll
    for (float& weight : matrix) {
        weight += args.epsilon;
    }
    normalize_lines<4>(matrix, args.epsilon);
#pragma unroll 1
    for (u32 done = 1; done < args.iterations; ++done) {
        normalize_lines<1>(matrix, args.epsilon);
        normalize_lines<4>(matrix, args.epsilon);
    }
#pragma unroll
    for (u32 i = 0; i < 16; ++i) {
        single_at(args.output, {i % 4, i / 4, token, 0}) = matrix[i];
    }
}
