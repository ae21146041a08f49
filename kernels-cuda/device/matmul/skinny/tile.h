// A chunk of 16 quantized rows times a few tokens, on FP16 tensor cores.
#pragma once

#include "matmul/gained_span.h"
#include "matmul/skinny/activations.h"
#include <sm75.h>

// One chunk of a pair of rows times 8 tokens. A GeForce sums twice as fast in FP16, and with
// `Short` it does, over half of this chunk. That still errs far less than 8-bit activations.
template <bool Short>
struct ChunkSums {
    float values[4] = {};

    DEVICE void add(const u32* a, const u32* b) {
        mma<ElementFormat::F16>(values, a, b);
    }
    DEVICE float at(int side, int token) const {
        return values[2 * side + token];
    }
};

template <>
struct ChunkSums<true> {
    u32 values[2] = {};

    DEVICE void add(const u32* a, const u32* b) {
        mma_halves(values, a, b);
    }
    DEVICE float at(int side, int token) const {
        return half_to_float(values[side] >> 16 * token);
    }
};

// The token of a lane's `sum`. Lane 4g + t has pair g, for tokens 2t and 2t + 1 of each 8.
DEVICE u32 own_token(int sum) {
    return sum / 2 * 8 + lane_index() % 4 * 2 + sum % 2;
}

// Where in shared memory a lane finds its operands of the first chunk, and the scales of its sums.
// Tokens past the end repeat the last.
template <int Tokens>
struct LanePlaces {
    u32 spans[Tokens / 8];
    u32 scales[Tokens / 4];

    DEVICE explicit LanePlaces(const SkinnyArgs& args) {
        const auto place = [&](u32 token, u32 span) {
            const HalfSpan* const own = *token_halves(args, lesser(token, args.tokens.length - 1));
            return settled(reinterpret_cast<const u8*>(own + span) - shared_memory());
        };
#pragma unroll
        for (u32 i = 0; i < Tokens / 4; ++i) {
            if (i % 2 == 0) {
                spans[i / 2] = place(4 * i + lane_index() / 4, lane_index() % 4);
            }
            scales[i] = place(own_token(i), 0);
        }
    }
};

template <int Tokens>
struct SkinnyTile {
    static constexpr int columns = Tokens / 8;
    Pair sums[2 * columns] = {};

    template <bool ShortSums, typename Format>
    DEVICE void add(const GainedSpan<Format> (&rows)[2], const LanePlaces<Tokens>& places,
                    u32 chunk) {
        const u8* const halves = shared_memory() + chunk * sizeof(HalfChunk);
        const auto span = [&](u32 place) {
            return reinterpret_cast<const HalfSpan*>(halves + place);
        };
        // Two chains of instructions hide each other's latency, and keep FP16 sums short.
        constexpr int chains = columns == 1 || ShortSums ? 2 : 1;
        ChunkSums<ShortSums> products[columns][chains];
#pragma unroll
        for (int piece = 0; piece < SPAN_WEIGHTS / 8; ++piece) {
            u32 a[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                a[i] = rows[i % 2].pair(2 * piece + i / 4, i / 2 % 2);
            }
#pragma unroll
            for (int column = 0; column < columns; ++column) {
                const Vector<u32, 4> b = span(places.spans[column])->pieces[piece];
                products[column][0].add(a, b.at);
                products[column][chains - 1].add(a + 4, b.at + 2);
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * columns; ++i) {
            const float scale = span(places.scales[i])->scale;
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                float product = products[i / 2][0].at(side, i % 2);
                if constexpr (chains > 1) {
                    product += products[i / 2][1].at(side, i % 2);
                }
                sums[i].at[side] = fmaf(product, rows[side].factor * scale, sums[i].at[side]);
            }
        }
    }

    // `pairs` is [token][pair of the tile].
    DEVICE void store(Pair* pairs, u32 tokens) const {
#pragma unroll
        for (int i = 0; i < 2 * columns; ++i) {
            if (own_token(i) < tokens) {
                pairs[8 * own_token(i) + lane_index() / 4] = sums[i];
            }
        }
    }
};
