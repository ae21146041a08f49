// An RMS norm inside the conversion of a matmul's activations.
//
// A norm multiplies a token by its weights and by one number, which is known only when the whole
// token has been read. Converting scales the values anyway, so they are converted with the weights
// alone, and that number multiplies the matmul's sums.
#pragma once

#include "common/rms.h"
#include "fused/grouped_matmul/args.h"
#include "matmul/operands.h"

// As `ActivationRuns::load`, from a row that is `length` floats in whole vectors.
DEVICE ActivationRuns load_vectors(u64 row, u32 length, u32 k, u32 spacing) {
    ActivationRuns values = {};
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
        if (k + i * spacing < length) {
            values.runs[i] = *global<const Vector<float, 4>>(row + 4ull * k + 4 * i * spacing);
        }
    }
    return values;
}

// Multiplies `values` by `weights`. Gives the sum of their squares before that.
DEVICE float weigh(ActivationRuns& values, const ActivationRuns& weights) {
    float squares = 0.0f;
#pragma unroll
    for (u32 i = 0; i < 16; ++i) {
        float& value = values.runs[i / 4].at[i % 4];
        squares = fmaf(value, value, squares);
        value *= weights.runs[i / 4].at[i % 4];
    }
    return squares;
}

// Adds up `squares` over the warp, into one word of shared memory.
DEVICE void publish_squares(float squares, float* word) {
    squares = sum_lanes(squares);
    if (lane_index() == 0) {
        *word = squares;
    }
}

// Reads a token for a block that converts it, through a norm. `PlainReader` is its counterpart.
struct NormedReader {
    static constexpr bool needs_barrier = true;
    const InputNormArgs& norm;
    float squares = 0.0f;

    DEVICE ActivationRuns load(const MatmulArgs& matmul, u64 token_row, u32 k, u32 spacing) {
        ActivationRuns values = load_vectors(token_row, matmul.depth, k, spacing);
        squares += weigh(values, load_vectors(norm.weights, matmul.depth, k, spacing));
        return values;
    }

    DEVICE void finish_reading() const {
        publish_squares(squares, words() + warp_index());
    }

    DEVICE float factor() const {
        const float own = lane_index() < warp_count() ? words()[lane_index()] : 0.0f;
        return rms_scale(sum_lanes(own), norm.share, norm.epsilon);
    }

  private:
    // The first word for each warp is the converter's own.
    static DEVICE float* words() {
        return reinterpret_cast<float*>(shared_memory()) + warp_count();
    }
};
