// How all matmuls find their operands.
//
// Kernels multiply weight rows in pairs, and the two sums of a pair end in one thread:
//
//     plain   pair p = rows 2p and 2p + 1        two outputs
//     gated   pair p = gate row p and up row p   one output
//
// so a fused gated matmul is the same kernel with other row addresses.
#pragma once

#include "formats/floats.h"
#include "matmul/args.h"

using Pair = Vector<float, 2>;

constexpr u32 NO_EXPERT = ~0u;

DEVICE bool has_routes(const MatmulArgs& matmul) {
    return matmul.routes.address != 0;
}

// One of the output's matrices. With routes each slot of each token is a plane of one row.
struct Plane {
    u32 channel = 0;
    u32 sample = 0;
    u32 expert = 0;

    static DEVICE Plane at(const MatmulArgs& matmul, u32 index) {
        return {index % matmul.channels, index / matmul.channels};
    }

    // With routes this reads memory, so it must follow pdl_wait().
    static DEVICE Plane routed(const MatmulArgs& matmul, u32 index) {
        Plane plane = at(matmul, index);
        if (has_routes(matmul)) {
            const u32 id = *global<const u32>(plane.row(matmul.routes, 0));
            plane.expert = id < matmul.experts ? id : NO_EXPERT;
        }
        return plane;
    }

    DEVICE u64 row(const View& view, u32 index) const {
        return row_address(view, index, channel, sample);
    }

    // Its weights' index along dimension 2. A plane with no expert multiplies by the first and
    // drops the result.
    DEVICE u32 matrix(const MatmulArgs& matmul) const {
        return !has_routes(matmul) ? channel / matmul.repeats[0] : expert == NO_EXPERT ? 0 : expert;
    }

    DEVICE u64 weights_offset(const MatmulArgs& matmul) const {
        const u64 offset = matrix(matmul) * matmul.weights.strides[2];
        return has_routes(matmul) ? offset
                                  : offset + sample / matmul.repeats[1] * matmul.weights.strides[3];
    }
};

// The index of row `side`, 0 or 1, of a pair. Rows past the end repeat the last one, so that ragged
// tiles need no other care until they are stored.
DEVICE u32 row_index(const MatmulArgs& matmul, u32 pair, u32 side) {
    return lesser(matmul.gate != 0 ? pair : 2 * pair + side, matmul.rows - 1);
}

DEVICE u64 weight_row(const MatmulArgs& matmul, u64 plane_offset, u32 pair, u32 side) {
    const u64 first = matmul.gate != 0 && side == 0 ? matmul.gate : matmul.weights.address;
    return first + plane_offset + row_index(matmul, pair, side) * matmul.weights.strides[1];
}

// Activations k to k + 3 of a token, where 4 divides k, with zeros past the end.
DEVICE Vector<float, 4> load_activations(const MatmulArgs& matmul, u64 token_row, u32 k) {
    if (matmul.wide_input && k + 4 <= matmul.depth) {
        return *global<const Vector<float, 4>>(token_row + 4ull * k);
    }
    // A loop that shifts values in keeps this rare path small without indexing registers.
    Vector<float, 4> values = {};
#pragma unroll 1
    for (u32 i = k; i < k + 4; ++i) {
        const u64 address = token_row + i * matmul.input.strides[0];
        const float next = i < matmul.depth ? load_float(matmul.input_format, address) : 0.0f;
        values = {values.at[1], values.at[2], values.at[3], next};
    }
    return values;
}

// Sixteen activations, as four runs of four that start `spacing` apart.
struct ActivationRuns {
    Vector<float, 4> runs[4];

    DEVICE void load(const MatmulArgs& matmul, u64 token_row, u32 k, u32 spacing) {
        // One branch for all four lets their loads be in flight together.
        if (matmul.wide_input && k + 3 * spacing + 4 <= matmul.depth) {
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
            runs[3] = load_activations(matmul, token_row, k + i * spacing);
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
