// Quantized weights times many tokens, with integer dot products. Any warp size will do.
//
// Four neighbouring lanes share a pair of rows. Each holds a sum for every token, over its own
// spans, and they add these up at the end.
#pragma once

#include "matmul/activation_span.h"
#include "matmul/direct.h"
#include "matmul/matvec_common.h"

// A format whose quants are read as signed bytes, as not every GPU multiplies unsigned by signed
// ones. Quants reach 128 only around a zero point of 128, and there flipping the top bit takes the
// zero point off.
template <typename Format>
struct Signed : Format {
    static constexpr u32 flip = Format::zero_point == 128 ? 0x80808080 : 0;
    static constexpr int zero_point = Format::zero_point % 128;
    static constexpr bool has_signs = true;
    // A nibble at the top of a signed byte would be negative.
    static constexpr int nibble_distance = 0;
};

template <typename Format>
struct SignedSpan : Span {
    DEVICE SignedSpan(u64 row, u32 span, u32 depth, float = 1.0f)
        : Span(load_span<Format>(row, span, depth)) {
#pragma unroll
        for (u32& four : quants) {
            four ^= Signed<Format>::flip;
        }
    }
};

// How a tile of dot products divides its work, in the terms of direct.h.
template <typename WeightFormat, int Tokens>
struct Dot4Layout {
    using Format = WeightFormat;
    static constexpr u32 tokens = Tokens;
    static constexpr u32 sharers = 4;
    static constexpr u32 line_bytes = sizeof(ActivationSpan);
    // Puts the sharers' spans in different banks.
    static constexpr u32 padding_bytes = 16;
    static constexpr bool may_overflow = false;

    static DEVICE float gain(u64, u32) {
        return 1.0f;
    }
    static DEVICE u32 pair() {
        return lane_index() / sharers;
    }
    static DEVICE u32 sharer() {
        return lane_index() % sharers;
    }
};

template <typename Format, int Tokens>
struct Dot4Tile : Dot4Layout<Format, Tokens> {
    using Dot4Layout<Format, Tokens>::sharer;
    using Dot4Layout<Format, Tokens>::sharers;
    using Weights = SignedSpan<Format>;

    Pair sums[Tokens] = {};

    DEVICE void add(const Weights (&weights)[2], const u8* spans) {
        const auto* const own =
            reinterpret_cast<const ActivationSpan*>(spans + sharer() * span_stride<Dot4Tile>());
#pragma unroll
        for (u32 token = 0; token < Tokens; ++token) {
            const ActivationSpan values = own[token];
#pragma unroll
            for (u32 side = 0; side < 2; ++side) {
                float& sum = sums[token].at[side];
                sum = add_span_product<Signed<Format>>(weights[side], values, sum);
            }
        }
    }

    template <typename Store>
    DEVICE void drain(Store store) {
#pragma unroll 1
        for (u32 first = 0; first < Tokens; first += sharers) {
            Pair four[sharers] = {sums[0], sums[1], sums[2], sums[3]};
            sum_over_lanes(four, sharers);
            store(first + sharer(), select_pair(four, sharer()));
            shift_down<sharers>(sums);
        }
    }
};

template <typename Format, int Tokens>
DEVICE void matmul_dot4(const TensorCoreArgs& args) {
    direct<Dot4Tile<Format, Tokens>>(args);
}
