// The conversions of a tiled product's activations, with the norm that comes before them.
#pragma once

#include "ops/input_norm.h"
#include "ops/narrow.h"
#include "ops/quantize.h"

template <int Groups, int ChunkGroups, typename Element>
DEVICE void narrow_normed(const NormedTilesArgs& args) {
    with_token_source(args.tiles, [&](const TokenSource& token) {
        narrow_token<Groups, ChunkGroups, OPERANDS<Element>>(args.tiles, token,
                                                             NormedReader{args.norm});
    });
}

DEVICE void quantize_normed(const NormedTilesArgs& args) {
    with_token_source(args.tiles, [&](const TokenSource& token) {
        quantize_line(args.tiles, token, NormedReader{args.norm});
    });
}
