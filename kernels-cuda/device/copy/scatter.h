// Copies several pieces of pinned host memory to the card, in one launch.
#pragma once

#include "common.h"
#include "copy/scatter_args.h"
#include <fence.h>

// A thread takes 16 bytes. Both ends of each piece are aligned to that.
DEVICE void scatter_pieces(const ScatterArgs& args) {
    using Run = Vector<u32, 4>;
    const u32 offset = sizeof(Run) * (block_index() * thread_count() + thread_index());
    u32 index = 0;
#pragma unroll
    for (u32 i = 1; i < sizeof(args.pieces) / sizeof(ScatterPiece); ++i) {
        index += offset >= args.pieces[i].offset;
    }
    const ScatterPiece& piece = args.pieces[index];
    const u32 at = offset - piece.offset;
    pdl_wait();
    if (at + sizeof(Run) <= piece.bytes) {
        *global<Run>(piece.destination + at) = *global<const Run>(args.source + offset);
    } else if (at < piece.bytes) {
        // One load, since each crosses the bus.
        const Run run = *global<const Run>(args.source + offset);
#pragma unroll
        for (u32 i = 0; i < sizeof(Run) - 1; ++i) {
            if (at + i < piece.bytes) {
                *global<u8>(piece.destination + at + i) = run.at[i / 4] >> 8 * (i % 4);
            }
        }
    }
    // Kernels read a graph's inputs ahead of their wait. So none may start before this one ends,
    // and by then its stores must show.
    fence_card();
}
