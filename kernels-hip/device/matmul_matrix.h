// Weights of any format times many tokens, with WMMA or MFMA.
//
// A warp takes 16 pairs of rows. Tokens are the instruction's rows and pairs its columns, one
// instruction for each side, so both sums of a pair end in one lane and neighbouring lanes store
// neighbouring outputs. The lanes of a column are the sharers of direct_product.h.
//
// Activations are as narrow.h leaves them with one group to a chunk: piece i of a span holds values
// 2i and 2i + 1 of each of its four runs of 16. A lane widens its weights in that order.
#pragma once

#include "matrix.h"
#include "ops/half_weights.h"

template <typename WeightFormat, int Tokens>
struct MatrixTile {
    using Format = WeightFormat;
    using Weights = HalfWeights<Format>;
    static constexpr u32 tokens = Tokens;
    static constexpr u32 sharers = MATRIX_PARTS;
    static constexpr u32 line_bytes = GROUP_LINE_BYTES;
    // narrow.h has spread the pieces over the banks.
    static constexpr u32 padding_bytes = 0;
    static constexpr u32 matrices = Tokens / MATRIX_SIDE;

    // By matrix, then side.
    MatrixSums sums[2 * matrices] = {};

    static DEVICE u32 pair() {
        return lane_index() % MATRIX_SIDE;
    }
    static DEVICE u32 sharer() {
        return matrix_part();
    }

    DEVICE void add(const Weights (&weights)[2], const u8* spans) {
        const u32 line = lane_index() % MATRIX_SIDE;
#pragma unroll
        for (u32 piece = 0; piece < SPAN_PIECES; ++piece) {
            const auto widen = [&](const Weights& side) {
                return make_fragment({side.two(0, piece), side.two(1, piece), side.two(2, piece),
                                      side.two(3, piece)});
            };
            const Fragment columns[2] = {widen(weights[0]), widen(weights[1])};
            const u8* const first = spans + line * line_bytes + (piece ^ line % 8) * sizeof(Piece);
#pragma unroll
            for (u32 matrix = 0; matrix < matrices; ++matrix) {
                const Fragment rows = load_fragment([&](u32 part) {
                    return *reinterpret_cast<const Piece*>(first +
                                                           part * span_stride<MatrixTile>() +
                                                           matrix * MATRIX_SIDE * line_bytes);
                });
#pragma unroll
                for (u32 side = 0; side < 2; ++side) {
                    MatrixSums& own = sums[2 * matrix + side];
                    own = multiply<IS_BRAIN<Format>>(rows, columns[side], own);
                }
            }
        }
    }

    template <typename Store>
    DEVICE void drain(Store store) {
#pragma unroll 1
        for (u32 first = 0; first < Tokens; first += MATRIX_SIDE) {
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
    direct_product<MatrixTile<Format, Tokens>>(args);
}
