// Turns staged weights into the A operand of tensor-core instructions, in registers.
//
// A warp holds 8 pairs of rows, four lanes to a pair. The instructions' rows g and g + 8 are the
// two sides of pair g. The order of k is that of convert.h.
#pragma once

#include "formats/all.h"
#include "formats/halves.h"
#include "matmul/operands.h"
#include "matmul/staging.h"
#include "operand_types.h"

// The four registers of each of a group's four steps.
using Fragments = u32[16];

// One chunk of a pair of quantized rows, copied out of its stage.
template <typename Format, bool = Chunk<Format>::is_quantized>
struct ChunkOperand {
    static constexpr int groups = SPAN_GROUPS;

    Span spans[2];
    Pair gains;

    DEVICE ChunkOperand(const u8* const (&rows)[2], u32 member, Pair gains)
        : spans{Format::decode(rows[0], member), Format::decode(rows[1], member)}, gains(gains) {}

    DEVICE void dequantize(int group, Fragments& fragments) const {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const Span& span = spans[side];
            const HalfScale<Format> scale(span, group, gains.at[side]);
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const int step = i / 2;
                fragments[4 * step + 2 * (i % 2) + side] =
                    scale.dequantize_pair(span, 4 * group + step, i % 2);
            }
        }
    }
};

// One chunk of a pair of floating-point rows.
template <typename Format>
struct ChunkOperand<Format, false> {
    static constexpr int groups = 2;
    // A lane's share of one.
    static constexpr int group_bytes = Chunk<Format>::bytes / (4 * groups);

    static constexpr int pieces = group_bytes / 16;

    // Slots of 256 bytes all start in one bank, so odd pairs take a lane's two pieces in reverse.
    const bool is_reversed = pieces > 1 && lane_index() / 4 % 2 == 1;
    Words<4> stored[groups][2][pieces];

    DEVICE ChunkOperand(const u8* const (&rows)[2], u32 member, Pair) {
#pragma unroll
        for (int i = 0; i < 2 * groups; ++i) {
            const u8* const own = rows[i % 2] + (i / 2 * 4 + member) * group_bytes;
#pragma unroll
            for (int piece = 0; piece < pieces; ++piece) {
                stored[i / 2][i % 2][piece] = load_words<4, 16>(own + 16 * (piece ^ is_reversed));
            }
        }
    }

    DEVICE void dequantize(int group, Fragments& fragments) const {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const auto& words = stored[group][side];
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                if constexpr (pieces == 1) {
                    fragments[2 * i + side] = Format::dequantize_pair(words[0].at[i / 2], i % 2);
                } else {
                    // A plain copy here would let ptxas load the next chunk straight into registers
                    // that a wgmma is still reading. tests/machine_code.rs checks for that.
                    const u32 word =
                        is_reversed ? words[1 - i / 4].at[i % 4] : words[i / 4].at[i % 4];
                    fragments[2 * i + side] =
                        Format::block_bytes == 4 ? round_to_tf32(bits_float(word)) : word;
                }
            }
        }
    }
};
