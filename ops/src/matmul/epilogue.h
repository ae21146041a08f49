// What happens to a matmul's sums, in this order: scale and bias, a squared RELU or the gate, the
// addend, the store.
#pragma once

#include "common/activation.h"
#include "matmul/operands.h"

DEVICE Pair operator+(Pair a, Pair b) {
    return {a.at[0] + b.at[0], a.at[1] + b.at[1]};
}

DEVICE float squared_relu(float value) {
    return value < 0.0f ? 0.0f : value * value;
}

// The scale and bias of a pair's two rows.
struct Affine {
    Pair scale = {1.0f, 1.0f};
    Pair bias = {};

    Affine() = default;

    DEVICE Affine(const MatmulArgs& matmul, const Plane& plane, u32 pair) {
        if (!matmul.has_affine || plane.expert == NO_EXPERT) {
            return;
        }
        const Plane owner = has_routes(matmul) ? Plane{plane.expert} : plane;
#pragma unroll
        for (u32 side = 0; side < 2; ++side) {
            const auto load = [&](const View& view, float& value) {
                if (view.address != 0) {
                    const u64 offset = row_index(matmul, pair, side) * view.strides[0];
                    value = *global<const float>(owner.row(view, 0) + offset);
                }
            };
            load(matmul.scales[side], scale.at[side]);
            load(matmul.biases[side], bias.at[side]);
        }
    }

    DEVICE float apply(float sum, u32 side) const {
        return fmaf(sum, scale.at[side], bias.at[side]);
    }
};

// The output rows of one pair, at some token. A gated pair has only a first. An `offset` leads
// from that token to another.
struct Destination {
    u64 output;
    u64 extra;
    bool has_second;

    DEVICE Destination(const MatmulArgs& matmul, const Plane& plane, u32 pair, u32 token) {
        const u32 row = row_index(matmul, pair, 0);
        output = plane.row(matmul.output, token) + 4ull * row;
        extra = plane.row(matmul.extra, token) + row * matmul.extra.strides[0];
        has_second = matmul.gate == 0 && row + 1 < matmul.rows;
    }

    DEVICE float load_extra(const MatmulArgs& matmul, u32 side, u64 offset = 0) const {
        const u64 step = has_second && side == 1 ? matmul.extra.strides[0] : 0;
        return *global<const float>(extra + step + offset);
    }

    DEVICE void store(Pair values) const {
        float* const first = global<float>(output);
        first[0] = values.at[0];
        if (has_second) {
            first[1] = values.at[1];
        }
    }
};

// All that the epilogue of one token of one pair reads.
struct PairTerms {
    Affine affine;
    Pair extra = {};

    PairTerms() = default;

    DEVICE PairTerms(const MatmulArgs& matmul, const Plane& plane, u32 pair, u32 token)
        : affine(matmul, plane, pair) {
        if (matmul.extra.address != 0) {
            const Destination destination(matmul, plane, pair, token);
            extra = {destination.load_extra(matmul, 0), destination.load_extra(matmul, 1)};
        }
    }

    DEVICE Pair apply(const MatmulArgs& matmul, Pair sums) const {
        sums = {affine.apply(sums.at[0], 0), affine.apply(sums.at[1], 1)};
        if (matmul.squares_relu) {
            sums = {squared_relu(sums.at[0]), squared_relu(sums.at[1])};
        }
        if (matmul.gate != 0) {
            sums.at[0] = gated(matmul.glu, sums.at[0], sums.at[1]);
        }
        if (matmul.extra_is_gate) {
            return {gated(matmul.glu, extra.at[0], sums.at[0]),
                    gated(matmul.glu, extra.at[1], sums.at[1])};
        }
        return sums + extra;
    }
};

// Finishes one token of one pair, unless either is past the end.
DEVICE void store_pair(const MatmulArgs& matmul, const Plane& plane, u32 pair, u32 token,
                       Pair sums) {
    if (pair < matmul.pairs && token < matmul.tokens) {
        const PairTerms terms(matmul, plane, pair, token);
        Destination(matmul, plane, pair, token)
            .store(terms.apply(matmul, plane.expert == NO_EXPERT ? Pair{} : sums));
    }
}
