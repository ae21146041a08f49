// Brings the start of the next launch's weights into the device-wide cache; see prefetch.rs.
#pragma once

#include "common.h"
#include <prefetch_args.h>

constexpr u32 PREFETCH_LINE_BYTES = 128;

// For every thread of the block.
DEVICE void prefetch_weights(const PrefetchArgs& args) {
    const u32 lines = args.block_lines;
    const u64 start = thread_index() % 2 == 0 ? args.starts[0] : args.starts[1];
#pragma unroll 1
    for (u32 line = thread_index(); line < lines; line += thread_count()) {
        prefetch(start + (block_index() * lines + line) / 2 * PREFETCH_LINE_BYTES);
    }
}
