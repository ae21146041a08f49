// The two launches of one token's experts. matmul/stationary/windows.h says how they multiply.
#pragma once

#include "fused/experts/slots.h"

// A place in `experts_up`. All slots have the same input, so they share out all the launch's crews.
struct SlotPair {
    u32 slot, pair;

    DEVICE SlotPair(const ExpertsUpArgs& args, u32 crew, u32 step) {
        const u32 index = crew * block_count() + block_index();
        slot = settled(quotient(index, args.slot_crews));
        pair = settled(modulo(index, args.slot_crews) + step * args.slot_crews.length);
    }
};

template <typename Format>
DEVICE void experts_up(const ExpertsUpArgs& args) {
    const SlotMatmulArgs& matmul = args.matmul;
    const u32 crews = matmul.crews.length, windows = matmul.windows.length;
    const u32 crew = quotient(own_team(), matmul.windows), step = args.slot_crews.length;
    const SlotPair first(args, crew, 0);
    const bool has_work = crew < crews && first.slot < matmul.slots;
    const u32 pairs =
        settled(has_work ? quotient(matmul.pairs - first.pair + step - 1, args.slot_crews) : 0);
    // A thread finishes one pair.
    const SlotPair own(args, modulo(thread_index(), matmul.crews),
                       quotient(thread_index(), matmul.crews));
    const bool finishes = own.slot < matmul.slots && own.pair < matmul.pairs;
    if (block_index() == 0 && 4 * thread_index() < matmul.route.shape.items) {
        prefetch_at(matmul.route.bias, 16 * thread_index());
    }
    // `experts_down` counts on not starting before this.
    pdl_wait();
    SlotTable& table = SlotTable::get();
    table.fill(matmul);
    quantize_rows<1>(matmul, 1);
    block_barrier();

    const TeamRows rows = table.rows(matmul, has_work ? first.slot : 0, own_team() - crew * windows,
                                     first.pair, step, pairs);
    WindowStream stream;
    stream.start<Format>(rows, matmul.rings_offset, matmul.stages);
    if (stream.is_drained()) {
        pdl_launch_dependents();
    }
    const Pair bias = finishes ? table.load_bias(matmul, own.slot, own.pair) : Pair{};
    Pair* const sums = window_sums(matmul);
    stream.multiply<Format>(slot_activations()[rows.own_span()], sums + own_team(),
                            crews * windows);
    block_barrier();
    if (finishes) {
        const Pair total = add_windows(sums + thread_index() * windows, windows) + bias;
        const u32 index = own.slot * matmul.pairs + own.pair;
        if (args.is_gated) {
            global<float>(matmul.output)[index] = gated(args.glu, total.at[0], total.at[1]);
        } else {
            global<Pair>(matmul.output)[index] = {squared_relu(total.at[0]),
                                                  squared_relu(total.at[1])};
        }
    }
}

DEVICE void publish_part_of_gate(const ExpertsDownArgs& args) {
    float sum = 0.0f;
#pragma unroll 4
    for (u32 at = thread_index(); at < 2 * args.matmul.pairs; at += thread_count()) {
        sum = fmaf(finished(args.gate[0])[at], finished(args.gate[1])[at], sum);
    }
    sum = sum_lanes(sum);
    if (lane_index() == 0) {
        SlotTable::get().gate_parts[warp_index()] = sum;
    }
}

// A block has some rows of the output, in every slot, and so can add them up in a fixed order. A
// crew takes the slots' rows as one long row. Only the activations come from `experts_up`: the
// weights are fetched while that still runs.
template <typename Format>
DEVICE void experts_down(const ExpertsDownArgs& args) {
    const SlotMatmulArgs& matmul = args.matmul;
    const u32 crews = matmul.crews.length, windows = matmul.windows.length;
    const u32 crew = quotient(own_team(), args.crew_teams);
    const u32 in_crew = own_team() - crew * args.crew_teams.length;
    const u32 slot = quotient(in_crew, matmul.windows);
    const u32 first_pair = block_index() * args.block_pairs;
    const u32 pairs = lesser(args.block_pairs, matmul.pairs - first_pair);
    SlotTable& table = SlotTable::get();
    table.fill(matmul);
    block_barrier();
    const TeamRows rows =
        table.rows(matmul, slot, in_crew - slot * windows, first_pair + crew, crews,
                   crew < crews ? quotient(pairs + crews - 1 - crew, matmul.crews) : 0);
    WindowStream stream;
    stream.start<Format>(rows, matmul.rings_offset, matmul.stages);
    if (stream.is_drained()) {
        pdl_launch_dependents();
    }

    // A team finishes one pair, with a lane for each slot.
    const u32 pair = first_pair + own_team();
    const bool has_term = own_team() < pairs && own_member() < matmul.slots;
    const auto load = [&](u64 row) {
        return row != 0 && has_term ? Pair{finished(row)[2 * pair], finished(row)[2 * pair + 1]}
                                    : Pair{};
    };
    const Pair addend = load(args.addend), shared_result = load(args.shared_result);
    const Pair bias = has_term ? table.load_bias(matmul, own_member(), pair) : Pair{};
    if (args.gate[0] != 0) {
        publish_part_of_gate(args);
    }
    pdl_wait();

    quantize_rows<2>(matmul, matmul.slots);
    block_barrier();
    Pair* const sums = window_sums(matmul);
    stream.multiply<Format>(slot_activations()[slot * matmul.spans + rows.own_span()],
                            sums + own_team(), crews * args.crew_teams.length);
    float opening = 1.0f;
    if (args.gate[0] != 0) {
        opening =
            sigmoid(sum_lanes(lane_index() < warp_count() ? table.gate_parts[lane_index()] : 0.0f));
    }
    block_barrier();
    Pair term = {};
    if (has_term) {
        const u32 first = own_team() * args.crew_teams.length + own_member() * windows;
        const float weight =
            own_member() < matmul.route.used ? table.slots[own_member()].weight : opening;
        term = add_windows(sums + first, windows) + bias;
        term = {term.at[0] * weight, term.at[1] * weight};
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        term.at[side] = fmaf(shared_result.at[side], opening, sum_lanes(term.at[side], TEAM_LANES));
    }
    if (has_term && own_member() == 0) {
        global<Pair>(matmul.output)[pair] = term + addend;
    }
}
