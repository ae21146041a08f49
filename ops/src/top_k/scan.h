// TOP_K for a k of one or two, by one block: a single pass with no histogram and no atomics.
#pragma once

#include "top_k/select.h"

// The best two values that a thread has seen. Each is its key above its inverted column, so that of
// equal keys the lowest column is the greatest.
struct Leaders {
    u64 first = 0;
    u64 second = 0;

    DEVICE void offer(u32 key, u32 column) {
        const u64 rival = u64{key} << 32 | ~column;
        second = greater(second, lesser(first, rival));
        first = greater(first, rival);
    }

    // Removes the best value of the whole block, and gives every thread its column.
    template <typename Block>
    DEVICE u32 take_best(Block& block) {
        const u32 key = block.largest(first >> 32);
        const u32 inverted = block.largest(first >> 32 == key ? first : 0);
        first = first == (u64{key} << 32 | inverted) ? second : first;
        return ~inverted;
    }
};

template <int Items, int Bins, int Group>
DEVICE void top_k_scan(const TopKArgs& args) {
    pdl_launch_dependents();
    pdl_wait();
    // Without this, the compiler of Intel's OpenCL CPU device (2025.3) runs until memory is full.
    block_barrier();
    RowList<Items, Group> row(Row<Group>(args.rows, block_index()));
    Leaders leaders;
    sweep(row, true, [&] {
        u32 columns[Items];
        row.get_columns(columns);
#pragma unroll
        for (int i = 0; i < Items; ++i) {
            leaders.offer(row.keys[i], columns[i]);
        }
    });

    Block<Items, Bins> block;
    const u32 first = leaders.take_best(block);
    const u32 last = args.rows.k == 1 ? first : leaders.take_best(block);
    if (thread_index() == 0) {
        u32* output = output_row(args.rows, block_index());
        output[0] = lesser(first, last);
        output[args.rows.k - 1] = greater(first, last);
    }
}
