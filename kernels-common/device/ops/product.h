// What all matrix products share: finding operands, and the epilogue.
//
// Kernels multiply weight rows in pairs, and the two sums of a pair end in one thread:
//
//     plain   pair p = rows 2p and 2p + 1        two outputs
//     gated   pair p = gate row p and up row p   one output
//
// so a fused gated product is the same kernel with other row addresses.
#pragma once

#include "formats/floats.h"
#include "ops/activation.h"

using Pair = Vector<float, 2>;

// One of the output's matrices.
struct Plane {
    u32 channel;
    u32 sample;

    DEVICE Plane(const ProductArgs& product, u32 index)
        : channel(index % product.channels), sample(index / product.channels) {}

    DEVICE u64 row(const View& view, u32 index) const {
        return row_address(view, index, channel, sample);
    }

    DEVICE u64 weights_offset(const ProductArgs& product) const {
        return channel / product.repeats[0] * product.weights.strides[2] +
               sample / product.repeats[1] * product.weights.strides[3];
    }
};

// The address of row `side`, 0 or 1, of a pair. Rows past the end repeat the last one, so that
// ragged tiles need no other care until they are stored.
DEVICE u64 weight_row(const ProductArgs& product, u64 plane_offset, u32 pair, u32 side) {
    const bool has_gate = product.gate != 0;
    const u32 row = lesser(has_gate ? pair : 2 * pair + side, product.rows - 1);
    const u64 first = has_gate && side == 0 ? product.gate : product.weights.address;
    return first + plane_offset + row * product.weights.strides[1];
}

// Activations k to k + 3 of a token, where 4 divides k, with zeros past the end.
DEVICE Vector<float, 4> load_activations(const ProductArgs& product, u64 token_row, u32 k) {
    if (product.wide_input && k + 4 <= product.depth) {
        return *global<const Vector<float, 4>>(token_row + 4ull * k);
    }
    // A loop that shifts values in keeps this rare path small without indexing registers.
    Vector<float, 4> values = {};
#pragma unroll 1
    for (u32 i = k; i < k + 4; ++i) {
        const u64 address = token_row + i * product.input.strides[0];
        const float next = i < product.depth ? load_float(product.input_format, address) : 0.0f;
        values = {values.at[1], values.at[2], values.at[3], next};
    }
    return values;
}

// Sixteen activations, as four runs of four that start `spacing` apart.
struct ActivationRuns {
    Vector<float, 4> runs[4];

    DEVICE void load(const ProductArgs& product, u64 token_row, u32 k, u32 spacing) {
        // One branch for all four lets their loads be in flight together.
        if (product.wide_input && k + 3 * spacing + 4 <= product.depth) {
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                runs[i] = *global<const Vector<float, 4>>(token_row + 4ull * (k + i * spacing));
            }
            return;
        }
#pragma unroll 1
        for (u32 i = 0; i < 4; ++i) {
            runs[0] = runs[1];
            runs[1] = runs[2];
            runs[2] = runs[3];
            runs[3] = load_activations(product, token_row, k + i * spacing);
        }
    }

    // The bits of the largest magnitude. Compared as integers, a NaN is larger than any number.
    DEVICE u32 largest_bits() const {
        u32 largest = 0;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            largest = greater(largest, float_bits(runs[i / 4].at[i % 4]) & 0x7fffffff);
        }
        return largest;
    }
};

// The output rows of one pair. A gated pair has only a first.
struct Destination {
    u64 output;
    u64 addend;
    bool has_second;

    DEVICE Destination(const ProductArgs& product, const Plane& plane, u32 pair, u32 token) {
        const u32 row = product.gate != 0 ? pair : 2 * pair;
        output = plane.row(product.output, token) + 4ull * row;
        addend = plane.row(product.addend, token) + row * product.addend.strides[0];
        has_second = product.gate == 0 && row + 1 < product.rows;
    }

    // `offset` leads from this token to a later one.
    DEVICE Pair load_addend(const ProductArgs& product, u64 offset = 0) const {
        const u64 first = addend + offset;
        return {*global<const float>(first),
                has_second ? *global<const float>(first + product.addend.strides[0]) : 0.0f};
    }

    DEVICE void store(Pair values, u64 offset = 0) const {
        float* const first = global<float>(output + offset);
        first[0] = values.at[0];
        if (has_second) {
            first[1] = values.at[1];
        }
    }
};

DEVICE Pair operator+(Pair a, Pair b) {
    return {a.at[0] + b.at[0], a.at[1] + b.at[1]};
}

// Finishes one token of one pair, unless either is past the end.
DEVICE void store_pair(const ProductArgs& product, const Plane& plane, u32 pair, u32 token,
                       Pair sums) {
    if (pair >= product.pairs || token >= product.tokens) {
        return;
    }
    const Destination destination(product, plane, pair, token);
    if (product.gate != 0) {
        sums.at[0] = gated(product.glu, sums.at[0], sums.at[1]);
    }
    destination.store(product.addend.address != 0 ? sums + destination.load_addend(product) : sums);
}
