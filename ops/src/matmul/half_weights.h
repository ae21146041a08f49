// A span of weights as 16-bit floats, for the matrix instructions of direct.h's tiles.
//
// two(group, piece) is values 2 * piece and 2 * piece + 1 of one of the span's four runs of 16.
#pragma once

#include "formats/halves.h"
#include "matmul/direct.h"

// One span of a quantized row.
template <typename Format, bool = Chunk<Format>::is_quantized>
struct HalfWeights {
    Span span;
    float gain;

    DEVICE HalfWeights(u64 row, u32 index, u32 depth, float gain)
        : span(load_span<Format>(row, index, depth)), gain(gain) {}

    DEVICE u32 two(int group, int piece) const {
        return HalfScale<Format>(span, group, gain)
            .dequantize_pair(span, 4 * group + piece / 2, piece % 2);
    }
};

// One span of a floating-point row, which is a whole number of aligned pieces.
template <typename Format>
struct HalfWeights<Format, false> {
    static constexpr u32 pieces = SPAN_WEIGHTS * Format::block_bytes / sizeof(Piece);
    u32 words[4 * pieces];

    DEVICE HalfWeights(u64 row, u32 index, u32 depth, float gain) {
        const u32 row_pieces = depth * Format::block_bytes / sizeof(Piece);
#pragma unroll
        for (u32 i = 0; i < pieces; ++i) {
            // As in load_span, the last piece repeats.
            const Piece piece =
                global<const Piece>(row)[lesser(index * pieces + i, row_pieces - 1)];
#pragma unroll
            for (u32 j = 0; j < 4; ++j) {
                words[4 * i + j] =
                    gain == 1.0f ? piece.at[j]
                                 : multiply_add_halves(piece.at[j], pack_halves(gain, gain), 0);
            }
        }
    }

    DEVICE u32 two(int group, int piece) const {
        if constexpr (Format::block_bytes == 1) {
            return Format::dequantize_pair(words[4 * group + piece / 2], piece % 2);
        } else {
            return words[8 * group + piece];
        }
    }
};
