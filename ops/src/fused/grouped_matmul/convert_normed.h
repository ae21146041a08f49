// The conversions of a tiled matmul's activations, with the norm that comes before them.
#pragma once

#include "fused/grouped_matmul/input_norm.h"
#include "matmul/byte_line.h"
#include "matmul/convert.h"
#include "matmul/quantize.h"

template <int Groups, int ChunkGroups, typename Element, bool Alternates = false>
DEVICE void convert_normed(const NormedTilesArgs& args) {
    with_token_source(args.tiles, [&](const TokenSource& token) {
        convert_token<Groups, ChunkGroups, OPERANDS<Element>, Alternates>(args.tiles, token,
                                                                          NormedReader{args.norm});
    });
}

DEVICE void quantize_normed(const NormedTilesArgs& args) {
    with_token_source(args.tiles, [&](const TokenSource& token) {
        quantize_line(args.tiles, token, NormedReader{args.norm});
    });
}

template <int Block>
DEVICE void quantize_chunks_normed(const NormedTilesArgs& args) {
    with_token_source(args.tiles, [&](const TokenSource& token) {
        quantize_byte_lines<(Block > 32)>(args.tiles, token, NormedReader{args.norm});
    });
}
