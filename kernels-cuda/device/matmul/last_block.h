// Finds the block that adds up what several have left in scratch.
#pragma once

#include "common.h"
#include "matmul/skinny/ptx.h"

// For the whole of each of `blocks` blocks, once it has stored its share. The last then sees all
// shares. This takes the first byte of shared memory, which must be free after a barrier.
DEVICE bool is_last_block(u32* counter, u32 blocks) {
    block_barrier();
    bool* const outcome = reinterpret_cast<bool*>(shared_memory());
    if (thread_index() == 0) {
        *outcome = arrives_last(counter, blocks);
    }
    block_barrier();
    return *outcome;
}
