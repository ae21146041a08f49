// Weights of any format times many tokens, on Intel's matrix engines.
//
// Each lane has a pair of rows to itself. Tokens are the instruction's rows and pairs its columns,
// one instruction for each side, so a lane's weights are its column of B as it decodes them.
//
// Activations are as narrow.h leaves them with one group to a chunk: piece i of a span holds values
// 2i and 2i + 1 of each of its four runs of 16. One instruction takes two pieces.
#pragma once

#include "ops/half_weights.h"
#include "xmx.h"

template <typename WeightFormat, int Tokens>
struct XmxTile {
    using Format = WeightFormat;
    using Weights = HalfWeights<Format>;
    static constexpr u32 tokens = Tokens;
    static constexpr u32 sharers = 1;
    static constexpr u32 line_bytes = GROUP_LINE_BYTES;
    static constexpr u32 padding_bytes = 0;
    static constexpr u32 matrices = Tokens / XMX_ROWS;

    // By matrix, then side.
    XmxC sums[2 * matrices] = {};

    static DEVICE u32 pair() {
        return lane_index();
    }
    static DEVICE u32 sharer() {
        return 0;
    }

    DEVICE void add(const Weights (&weights)[2], const u8* spans) {
#pragma unroll
        for (u32 piece = 0; piece < SPAN_PIECES; piece += 2) {
            const XmxB columns[2] = {widen(weights[0], piece), widen(weights[1], piece)};
#pragma unroll
            for (u32 matrix = 0; matrix < matrices; ++matrix) {
                const XmxA rows = load(spans + matrix * XMX_ROWS * line_bytes, piece);
#pragma unroll
                for (u32 side = 0; side < 2; ++side) {
                    XmxC& own = sums[2 * matrix + side];
                    own = multiply_xmx<IS_BRAIN<Format>>(rows, columns[side], own);
                }
            }
        }
    }

    template <typename Store>
    DEVICE void drain(Store store) {
#pragma unroll 1
        for (u32 line = 0; line < Tokens; ++line) {
            store(line, Pair{sums[0].at[0], sums[1].at[0]});
            shift_down<1>(sums[0].at);
            shift_down<1>(sums[1].at);
            if (line % XMX_ROWS == XMX_ROWS - 1) {
                shift_down<2>(sums);
            }
        }
    }

  private:
    static DEVICE XmxB widen(const Weights& side, u32 first_piece) {
        XmxB column;
#pragma unroll
        for (u32 i = 0; i < XMX_DEPTH / 2; ++i) {
            column.at[i] = side.two(i % 4, first_piece + i / 4);
        }
        return column;
    }

    // This lane's value of two pieces, for each of 8 tokens.
    static DEVICE XmxA load(const u8* lines, u32 first_piece) {
        const u32 piece = first_piece + lane_index() / 8;
        XmxA column;
#pragma unroll
        for (u32 line = 0; line < XMX_ROWS; ++line) {
            const u8* const start = lines + line * line_bytes + (piece ^ line) * sizeof(Piece);
            column.at[line] = reinterpret_cast<const u16*>(start)[lane_index() % 8];
        }
        return column;
    }
};

template <typename Format, int Tokens>
DEVICE void matmul_xmx(const TensorCoreArgs& args) {
    direct_product<XmxTile<Format, Tokens>>(args);
}
