// Brings a warp's next chunk of weights into the caches while it works on something else.
//
// RDNA 3 has no prefetch instruction, so this loads a word of each 128-byte line. A decoder's loads
// then wait for the cache, which matters most where it has branches between them.
#pragma once

#include "matmul/few/block.h"

struct Lookahead {
    const FewBlock& block;
    // Two lanes take each row.
    const u64 row;
    u32 touched[2] = {};

    DEVICE Lookahead(const FewBlock& block, u32 pair, u64 offset)
        : block(block),
          row(weight_row(block.matmul, offset, pair + lane_index() / 4, lane_index() / 2 % 2)) {}

    // Loads return in order, so this follows those of the chunk in hand. Past the end of the row it
    // loads the last word: after a branch, the wait for that chunk would include these loads.
    DEVICE void request(u32 chunk) {
        const u32 bytes = block.part.chunk_bytes;
        const u32 first = chunk * bytes, last = lesser(first + bytes, block.part.row_bytes) - 1;
        keep_order();
        consume(touched[0]);
        consume(touched[1]);
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
            const u32 offset = first + 128 * (2 * i + opaque(lane_index()) % 2);
            touched[i] = *global<const u32>((row + lesser(offset, last)) & ~u64{3});
        }
        keep_order();
    }
};
