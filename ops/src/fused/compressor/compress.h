// Pools windows of rows into keys, with a softmax for each column.
#pragma once

#include "common/float_items.h"
#include "fused/compressor/args.h"

DEVICE Item<4> pooled_item(const PooledTableArgs& table, u32 row, u32 item) {
    if (row >= table.ends[1]) {
        return item_of<4>(row == table.ends[1] ? table.filler : 0.0f);
    }
    const u64 start = row < table.ends[0]
                          ? table.addresses[0] + row * table.strides[0]
                          : table.addresses[1] + (row - table.ends[0]) * table.strides[1];
    return global<const Item<4>>(start)[item];
}

// A few neighbouring lanes take four columns of a key, and each of them some rows of its window.
DEVICE void compress_rows(const CompressArgs& args) {
    constexpr u32 BATCH = 4;
    // Finite, so that rows which score minus infinity weigh nothing.
    constexpr float NO_PEAK = -0x1.fffffep127f;
    pdl_launch_dependents();
    const u32 lanes = 1u << args.lane_bits, member = thread_index() & (lanes - 1);
    const u32 team = own_item() >> args.lane_bits;
    const u32 key = quotient(team, args.items), item = modulo(team, args.items);
    const u32 window = key < args.keys ? args.window : 0;
    pdl_wait();

    Item<4> peaks = item_of<4>(NO_PEAK), totals = {}, sums = {};
#pragma unroll 1
    for (u32 first = member; first < window; first += BATCH * lanes) {
        u32 rows[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i) {
            const u32 place = lesser(first + i * lanes, window - 1);
            const u32 skipped = place < args.ratio ? key : key + args.keys - 1;
            rows[i] = global<const u32>(args.indices)[skipped * args.ratio + place];
        }
        Item<4> values[BATCH], scores[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i) {
            const u32 place = first + i * lanes;
            const u32 own = place < args.ratio ? item : item + args.items.length;
            values[i] = place < window ? pooled_item(args.values, rows[i], own) : Item<4>{};
            scores[i] = place < window ? pooled_item(args.scores, rows[i], own)
                                       : item_of<4>(bits_float(0xff800000));
        }
#pragma unroll
        for (u32 i = 0; i < 4 * BATCH; ++i) {
            const u32 c = i % 4;
            const float score = scores[i / 4].at[c], peak = fmaxf(peaks.at[c], score);
            const float kept = fast_exp(peaks.at[c] - peak), weight = fast_exp(score - peak);
            peaks.at[c] = peak;
            totals.at[c] = fmaf(totals.at[c], kept, weight);
            sums.at[c] = fmaf(sums.at[c], kept, weight * values[i / 4].at[c]);
        }
    }
#pragma unroll
    for (u32 c = 0; c < 4; ++c) {
        const float peak =
            reduce_lanes(peaks.at[c], lanes, [](float a, float b) { return fmaxf(a, b); });
        const float kept = fast_exp(peaks.at[c] - peak);
        sums.at[c] = sum_lanes(sums.at[c] * kept, lanes) / sum_lanes(totals.at[c] * kept, lanes);
    }
    if (window > 0 && member == 0) {
        global<Item<4>>(args.output)[team] = sums;
    }
}
