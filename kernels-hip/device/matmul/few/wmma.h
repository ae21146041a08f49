// `matmul_few` with RDNA 4's WMMA on bytes.
//
// The 16 rows are the instruction's columns. The two lanes of a row supply half of k each, but have
// decoded different spans, whose scales differ. Zeros keep their products apart, so that each lane
// gets those of its own span with 8 tokens, and no weight moves between lanes:
//
//                    k of part 0     k of part 1
//     rows 0 to 7    tokens 0 to 7   zeros           -> sums of the lanes of part 0
//     rows 8 to 15   zeros           tokens 0 to 7   -> sums of the lanes of part 1
#pragma once

#include "matmul/few/matmul.h"
#include <wmma_bytes.h>

struct FewWmmaTile {
    static_assert(sizeof(MatrixBytes) == 8);
    const FewBlock& block;
    const u64 row;
    float sums[FEW_TOKENS] = {};

    DEVICE FewWmmaTile(const FewBlock& block, u32 pair, u64 offset)
        : block(block),
          row(weight_row(block.matmul, offset, pair + lane_index() % 16 / 2, lane_index() % 2)) {
        if (thread_index() < SPAN_GROUPS) {
            roster().zeros[thread_index()] = {};
        }
    }

    template <typename Format>
    DEVICE TwoSpans<Format> load(u32 chunk) const {
        const u32 span = 4 * chunk + opaque(matrix_part()) % 2 * 2, depth = block.matmul.depth;
        return {{{row, span, depth}, {row, span + 1, depth}}};
    }

    template <typename Format>
    DEVICE void add(const TwoSpans<Format>& spans, const Window& window, u32 place) {
#pragma unroll
        for (u32 first = 0; first < FEW_TOKENS; first += MATRIX_SUMS) {
            if (first >= block.tokens) {
                break;
            }
#pragma unroll
            for (u32 i = 0; i < 2; ++i) {
                add_span(spans.at[i], window.span(4 * place + 2 * matrix_part() + i) + first,
                         sums + first);
            }
        }
    }

    template <typename Store>
    DEVICE void drain(Store store) const {
#pragma unroll
        for (u32 token = 0; token < FEW_TOKENS; token += 2) {
            if (token >= block.tokens) {
                break;
            }
            const float sum = trade(sums[token], sums[token + 1], MATRIX_COLUMNS);
            if (token + matrix_part() < block.tokens) {
                store(token + matrix_part(), lane_index() % 16 / 2, lane_index() % 2, sum);
            }
        }
    }

  private:
    // What lies past the block's last token reaches only sums that are never stored.
    template <typename Weights>
    static DEVICE void add_span(const Weights& weights, const TokenSpan* tokens, float* sums) {
        const bool has_token = lane_index() / MATRIX_SUMS % 2 == matrix_part();
        const Vector<u32, 4>* const values =
            has_token ? tokens[lane_index() % MATRIX_SUMS].quants : roster().zeros;
        MatrixDots dots[SPAN_GROUPS / Weights::run] = {};
#pragma unroll
        for (u32 group = 0; group < SPAN_GROUPS; ++group) {
            const Vector<u32, 4> piece = values[group];
#pragma unroll
            for (u32 word = 0; word < 4; word += 2) {
                MatrixDots& own = dots[group / Weights::run];
                own = multiply_bytes(bytes(piece.at + word),
                                     bytes(weights.quants + 4 * group + word), own);
            }
        }
#pragma unroll
        for (u32 token = 0; token < MATRIX_SUMS; ++token) {
            const auto dot = [&](u32 run) { return dots[run][token]; };
            sums[token] = weights.add_product(dot, tokens[token].halves, sums[token]);
        }
#pragma unroll
        for (u32 token = 0; token < MATRIX_SUMS; ++token) {
            compute_now(sums[token]);
        }
    }

    static DEVICE MatrixBytes bytes(const u32* words) {
        return MatrixBytes{static_cast<i32>(words[0]), static_cast<i32>(words[1])};
    }
};

template <typename... Formats>
DEVICE void matmul_few_wmma(const FewArgs& args) {
    multiply_few<FewWmmaTile, Formats...>(args);
}
