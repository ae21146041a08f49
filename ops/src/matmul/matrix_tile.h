// Weights of any format times many tokens, with the instructions of the vendor's matrix.h.
//
// A warp takes 16 pairs of rows. Tokens are the instruction's rows and pairs its columns, one
// instruction for each side, so both sums of a pair end in one lane and neighbouring lanes store
// neighbouring outputs. The lanes of a column are the sharers of direct.h.
//
// Activations are as convert.h leaves them with one group to a chunk: piece i of a span holds
// values 2i and 2i + 1 of each of its four runs of 16. A lane dequantizes its weights in that
// order.
#pragma once

#include "matmul/half_weights.h"
#include "matrix.h"

template <typename WeightFormat, int Tokens>
struct MatrixTile {
    using Format = WeightFormat;
    using Weights = HalfWeights<Format>;
    static constexpr u32 tokens = Tokens;
    static constexpr u32 sharers = MATRIX_PARTS;
    static constexpr u32 line_bytes = GROUP_LINE_BYTES;
    // convert.h has spread the pieces over the banks.
    static constexpr u32 padding_bytes = 0;
    static constexpr bool may_overflow =
        Chunk<Format>::is_quantized || (IS_HALF<Format> && MATRIX_DROPS_SUBNORMALS);
    static constexpr u32 matrices = Tokens / MATRIX_ROWS;

    // By matrix, then side.
    MatrixSums sums[2 * matrices] = {};

    static DEVICE u32 pair() {
        return lane_index() % MATRIX_COLUMNS;
    }
    static DEVICE u32 sharer() {
        return matrix_part();
    }
    static DEVICE float gain(u64 row, u32 depth) {
        return half_gain<Format, MATRIX_DROPS_SUBNORMALS>(row, depth);
    }

    DEVICE void add(const Weights (&weights)[2], const u8* spans) {
#pragma unroll
        for (u32 first = 0; first < line_bytes / sizeof(Piece); first += MATRIX_PIECES) {
            const auto dequantize = [&](const Weights& side) {
                Vector<u32, 4 * MATRIX_PIECES> own;
#pragma unroll
                for (u32 i = 0; i < 4 * MATRIX_PIECES; ++i) {
                    own.at[i] = side.two(i % 4, first + i / 4);
                }
                return make_columns(own);
            };
            const MatrixColumns columns[2] = {dequantize(weights[0]), dequantize(weights[1])};
#pragma unroll
            for (u32 matrix = 0; matrix < matrices; ++matrix) {
                const MatrixRows rows = load_rows([&](u32 line, u32 part, u32 piece) {
                    const u8* const own =
                        spans + line * line_bytes + ((first + piece) ^ line % 8) * sizeof(Piece);
                    return own + part * span_stride<MatrixTile>() +
                           matrix * MATRIX_ROWS * line_bytes;
                });
#pragma unroll
                for (u32 side = 0; side < 2; ++side) {
                    MatrixSums& own = sums[2 * matrix + side];
                    own = multiply<IS_BF16<Format>>(rows, columns[side], own);
                }
            }
        }
    }

    template <typename Store>
    DEVICE void drain(Store store) {
#pragma unroll 1
        for (u32 first = 0; first < Tokens; first += MATRIX_ROWS) {
            Pair pairs[MATRIX_SUMS];
#pragma unroll
            for (u32 i = 0; i < MATRIX_SUMS; ++i) {
                pairs[i] = {sums[0][i], sums[1][i]};
            }
#pragma unroll 1
            for (u32 i = 0; i < MATRIX_SUMS; ++i) {
                store(first + matrix_row(i), pairs[0]);
                shift_down<1>(pairs);
            }
            shift_down<2>(sums);
        }
    }
};

template <typename Format, int Tokens>
DEVICE void matmul_matrix(const TensorCoreArgs& args) {
    direct<MatrixTile<Format, Tokens>>(args);
}
