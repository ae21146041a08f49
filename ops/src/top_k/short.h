// TOP_K of rows no longer than a warp. Each lane holds one value and counts those that beat it.
#pragma once

#include "top_k/row.h"

DEVICE int count_lanes(u64 lanes) {
    const int low = count_ones(static_cast<u32>(lanes));
    return WARP_SIZE > 32 ? low + count_ones(static_cast<u32>(lanes >> 32)) : low;
}

DEVICE void top_k_short(const TopKArgs& args) {
    pdl_launch_dependents();
    const TopKRows& rows = args.rows;
    const u32 row = (block_index() * thread_count() + thread_index()) >> rows.lane_bits;
    const u32 column = lane_index() & ((1u << rows.lane_bits) - 1);
    const u32 first_lane = lane_index() - column;
    const bool present = row < rows.count && column < rows.columns;
    const u32* values = global<const u32>(input_row(rows, row));
    pdl_wait();

    const u32 key = present ? key_of(values[column]) : NO_KEY;
    u32 rank = 0;
    for (u32 other = 0; other < rows.columns; ++other) {
        const u32 rival = shuffle(key, first_lane + other);
        // An equal value wins from a lower column.
        rank += rival > key - (other < column);
    }

    const bool chosen = present && rank < rows.k;
    const LaneMask earlier = (warp_ballot(chosen) >> first_lane) & ((LaneMask{1} << column) - 1);
    if (chosen) {
        output_row(rows, row)[count_lanes(earlier)] = column;
    }
}
