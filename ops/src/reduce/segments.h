// Sums over a segment of a row. A block goes through it a tile at a time, in which each thread has
// a run of neighbouring elements.
#pragma once

#include "common/team.h"
#include "reduce/args.h"

constexpr int RUN = 4;

struct Segment {
    const SegmentArgs& args;
    const u32 index = block_index() % args.segments;
    // Both count all of the tensor's elements.
    const u32 start = block_index() / args.segments * args.length + index * args.segment_length;
    const u32 end = start + lesser(args.segment_length, args.length - index * args.segment_length);

    // The run from `first` on, with zeros past the end.
    DEVICE Item<RUN> load(u32 first) const {
        Item<RUN> run;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            run.at[i] =
                first + i < end ? load_element(args.input, locate(first + i, args.shape)) : 0.0f;
        }
        return run;
    }
};

DEVICE void sum_segments(const SegmentArgs& args) {
    pdl_launch_dependents();
    const Segment segment{args};
    pdl_wait();
    float sum = 0.0f;
    for (u32 at = segment.start + RUN * thread_index(); at < segment.end;
         at += RUN * thread_count()) {
        const Item<RUN> run = segment.load(at);
        sum += (run.at[0] + run.at[1]) + (run.at[2] + run.at[3]);
    }
    sum = Team(args.teams).sum(sum);
    if (thread_index() == 0) {
        store_element(args.output, {block_index(), 0, 0, 0}, sum);
    }
}

// The sum of the values of the block's earlier threads, on top of `carry`, to which all are then
// added.
DEVICE float sum_of_earlier(float value, float& carry, float* warp_totals) {
#pragma unroll
    for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
        const float earlier = shuffle_up(value, distance);
        value += lane_index() >= distance ? earlier : 0.0f;
    }
    if (lane_index() == WARP_SIZE - 1) {
        warp_totals[warp_index()] = value;
    }
    block_barrier();
    float before_warp = 0.0f;
    for (u32 warp = 0; warp < warp_count(); ++warp) {
        before_warp = warp == warp_index() ? carry : before_warp;
        carry += warp_totals[warp];
    }
    block_barrier();
    const float in_warp = shuffle_up(value, 1);
    return before_warp + (lane_index() == 0 ? 0.0f : in_warp);
}

DEVICE void running_sum(const SegmentArgs& args) {
    pdl_launch_dependents();
    const Segment segment{args};
    Team team(args.teams);
    pdl_wait();
    float carry = 0.0f;
    for (u32 earlier = thread_index(); earlier < segment.index; earlier += thread_count()) {
        carry += global<const float>(args.totals)[block_index() - segment.index + earlier];
    }
    carry = team.sum(carry);
    for (u32 tile = segment.start; tile < segment.end; tile += RUN * thread_count()) {
        const u32 first = tile + RUN * thread_index();
        Item<RUN> run = segment.load(first);
#pragma unroll
        for (int i = 1; i < RUN; ++i) {
            run.at[i] += run.at[i - 1];
        }
        const float before = sum_of_earlier(run.at[RUN - 1], carry, team.shared<float>(0));
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            if (first + i < segment.end) {
                store_element(args.output, locate(first + i, args.shape), before + run.at[i]);
            }
        }
    }
}
