// Finishes a skinny matmul whose groups have more sums than one SM reads quickly.
#pragma once

#include "matmul/skinny/record.h"

// A thread has one quad.
DEVICE void sum_slices(const SkinnyArgs& args) {
    pdl_launch_dependents();
    const u32 group = block_index() / args.sum_blocks;
    const SkinnyBlock block(args, group * args.splits.length);
    // The matmul lets this start only after its own wait, so addends and positions are ready.
    const Quad<true> quad(block, block_index() % args.sum_blocks * thread_count() + thread_index());
    pdl_wait();
    if (quad.index < block.quads()) {
        Record{block}.finish_quad<8>(quad);
    }
}
