// TOP_K for a k of one or two, by one block: a single pass with no histogram and no atomics.
#pragma once

#include "ops/top_k_select.h"

// The best two values that a thread has seen, the better first.
struct Leaders {
    u32 keys[2] = {NO_KEY, NO_KEY};
    u32 columns[2] = {};

    // Columns come in ascending order, so a tie leaves the lower one ahead.
    DEVICE void offer(u32 key, u32 column) {
        const bool leads = key > keys[0];
        const bool places = key > keys[1];
        keys[1] = leads ? keys[0] : places ? key : keys[1];
        columns[1] = leads ? columns[0] : places ? column : columns[1];
        keys[0] = leads ? key : keys[0];
        columns[0] = leads ? column : columns[0];
    }

    // Removes the best value of the whole block, and gives every thread its column.
    template <typename Block>
    DEVICE u32 take_best(Block& block) {
        const bool has_best = keys[0] == block.largest(keys[0]);
        // Inverted, the lowest column is the largest.
        const u32 column = ~block.largest(has_best ? ~columns[0] : 0);
        if (has_best && columns[0] == column) {
            keys[0] = keys[1];
            columns[0] = columns[1];
        }
        return column;
    }
};

template <int Items, int Bins, int Group>
DEVICE void top_k_scan(const TopKArgs& args) {
    admit_next_kernel();
    await_inputs();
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
