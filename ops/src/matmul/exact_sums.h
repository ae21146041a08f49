// What a tiled matmul does when a weight has overflowed FP16, which spoils every sum of its row.
//
// Looking for such weights beforehand would slow every matmul. So a lane that ends with a sum that
// is not finite works it out again, alone and in F32, from the same activations.
#pragma once

#include "formats/halves.h"
#include "matmul/epilogue.h"
#include "matmul/staging.h"
#include "matmul/token_tiles.h"

DEVICE bool are_finite(Pair sums) {
    return is_finite(sums.at[0] + sums.at[1]);
}

// One line's sums over an item's chunks. `Groups` gives the order of k, as in convert.h.
template <typename Format, int Groups>
DEVICE Pair exact_sums(const TensorCoreArgs& args, const WorkItem& item, const TokenTile& tile,
                       u32 pair, u32 line) {
    constexpr u32 chunk_spans = Chunk<Format>::elements / SPAN_WEIGHTS;
    const MatmulArgs& matmul = args.matmul;
    // Values 2 * piece and 2 * piece + 1 of one of a span's groups.
    const auto activations = [&](u32 span, u32 group, u32 piece) {
        const u32 stored = Groups == 1 ? span : span / Groups * Groups + group;
        const u64 lines = u64{item.token_tile} * args.chunks * chunk_spans + stored;
        const u64 address = args.converted + (lines * args.tile_tokens + line) * GROUP_LINE_BYTES;
        return global<const u32>(
            address)[4 * (piece ^ line % 8) + (Groups == 1 ? group : span % Groups)];
    };
    Pair sums = {};
#pragma unroll 1
    for (u32 side = 0; side < 2; ++side) {
        const u64 row = weight_row(matmul, tile.plane.weights_offset(matmul), pair, side);
        const u32 end = (item.first_chunk + item.chunks) * chunk_spans;
        float sum = 0.0f;
#pragma unroll 1
        for (u32 index = item.first_chunk * chunk_spans; index < end; ++index) {
            Span span;
            if constexpr (Chunk<Format>::is_quantized) {
                span = load_span<Format>(row, index, matmul.depth);
            }
            // Rolled loops keep this rare path small. Each takes values from the span's front.
#pragma unroll 1
            for (u32 group = 0; group < SPAN_GROUPS; ++group) {
#pragma unroll
                for (u32 i = 0; i < GROUP_WEIGHTS; ++i) {
                    float weight;
                    if constexpr (Chunk<Format>::is_quantized) {
                        weight = span_weight<Format>(span, i);
                    } else {
                        const u32 k = index * SPAN_WEIGHTS + group * GROUP_WEIGHTS + i;
                        weight =
                            F16::dequantize(global<const u16>(row)[lesser(k, matmul.depth - 1)]);
                    }
                    const u32 two = activations(index, group, i / 2);
                    sum = fmaf(weight, half_to_float(two >> 16 * (i % 2)), sum);
                }
                if constexpr (Chunk<Format>::is_quantized) {
                    shift_down<GROUP_WEIGHTS / 4>(span.quants);
                    shift_down<1>(span.scales);
                    shift_down<1>(span.minimums);
                }
            }
        }
        sums = {sums.at[1], sum};
    }
    return sums;
}

// Finishes one line of one pair.
DEVICE void store_line(const TensorCoreArgs& args, const WorkItem& item, const TokenTile& tile,
                       u32 pair, u32 line, Pair sums) {
    const MatmulArgs& matmul = args.matmul;
    const u32 index = item.token_tile * args.tile_tokens + line;
    const Line record = global<const Line>(args.lines)[index];
    sums = {sums.at[0] * record.scale, sums.at[1] * record.scale};
    if (args.splits > 1) {
        *global<Pair>(partial_sum(args, item.split, index, pair)) = sums;
        return;
    }
    Plane plane = tile.plane;
    if (has_routes(matmul)) {
        plane = Plane::at(matmul, record.row);
        plane.expert = tile.plane.expert;
    }
    store_pair(matmul, plane, pair, has_routes(matmul) ? 0 : record.row, sums);
}
