// The two launches of one token's experts.
#pragma once

#include "fused/experts/slots.h"
#include "matmul/epilogue.h"

// All slots have the same input, so their units are dealt to all the launch's warps.
template <typename Format>
DEVICE void experts_up(const ExpertsUpArgs& args) {
    const SlotMatmulArgs& matmul = args.matmul;
    SlotStream<Format> stream{matmul, warp_index() * block_count() + block_index(),
                              warp_count() * block_count(), 0};
    if (block_index() == 0 && 4 * thread_index() < matmul.route.shape.items) {
        prefetch_at(matmul.route.bias, 16 * thread_index());
    }
    // `experts_down` counts on not starting before this.
    pdl_wait();
    SlotTable::get().fill(matmul);
    quantize_rows<1>(matmul, 1);
    block_barrier();

    stream.start();
    stream.multiply(0, [&](u32 slot, u32 pair, Pair sums) {
        const u32 index = slot * matmul.pairs + pair;
        if (args.is_gated) {
            global<float>(matmul.output)[index] = gated(args.glu, sums.at[0], sums.at[1]);
        } else {
            global<Pair>(matmul.output)[index] = {squared_relu(sums.at[0]),
                                                  squared_relu(sums.at[1])};
        }
    });
}

// What a block of `experts_down` adds up. `TERM_ROWS` and `GATE_BYTES` in plan.rs.
struct DownTerms {
    // Each warp's part of the gate's logit.
    float* const gate = reinterpret_cast<float*>(shared_memory() + sizeof(SlotTable));
    const u32 rows;

    DEVICE float* addend() const {
        return gate + WARP_SIZE;
    }
    DEVICE float* shared_result() const {
        return addend() + rows;
    }
    DEVICE float* of_slot(u32 slot) const {
        return addend() + (2 + slot) * rows;
    }
};

DEVICE float warp_part_of_gate(const ExpertsDownArgs& args) {
    float sum = 0.0f;
#pragma unroll 4
    for (u32 at = thread_index(); at < 2 * args.matmul.pairs; at += thread_count()) {
        sum = fmaf(finished(args.gate[0])[at], finished(args.gate[1])[at], sum);
    }
    return sum_lanes(sum);
}

// A block has some rows of the output, in every slot, and so can add them up in a fixed order. Only
// the activations come from `experts_up`: the weights are fetched while that still runs.
template <typename Format>
DEVICE void experts_down(const ExpertsDownArgs& args) {
    const SlotMatmulArgs& matmul = args.matmul;
    const DownTerms terms{.rows = 2 * matmul.runs.length * WARP_SIZE >> matmul.team_shift};
    const u32 first_row = block_index() * terms.rows;
    const u32 rows = lesser(terms.rows, 2 * matmul.pairs - first_row);
    SlotStream<Format> stream{matmul, warp_index(), warp_count(), first_row / 2};
    SlotTable& table = SlotTable::get();
    table.fill(matmul);
    block_barrier();
    stream.start();
#pragma unroll 1
    for (u32 row = thread_index(); row < rows; row += thread_count()) {
        const auto load = [&](u64 start) {
            return start == 0 ? 0.0f : finished(start)[first_row + row];
        };
        const float addend = load(args.addend), shared_result = load(args.shared_result);
        terms.addend()[row] = addend;
        terms.shared_result()[row] = shared_result;
    }
    if (args.gate[0] != 0) {
        const float part = warp_part_of_gate(args);
        if (lane_index() == 0) {
            terms.gate[warp_index()] = part;
        }
    }
    pdl_wait();

    quantize_rows<2>(matmul, matmul.slots);
    block_barrier();
    stream.multiply(stream.spans, [&](u32 slot, u32 pair, Pair sums) {
        const float weight = table.slots[slot].weight;
        *reinterpret_cast<Pair*>(terms.of_slot(slot) + (2 * pair - first_row)) = {
            sums.at[0] * weight, sums.at[1] * weight};
    });
    float opening = 1.0f;
    if (args.gate[0] != 0) {
        opening = sigmoid(sum_lanes(lane_index() < warp_count() ? terms.gate[lane_index()] : 0.0f));
    }
    block_barrier();
#pragma unroll 1
    for (u32 row = thread_index(); row < rows; row += thread_count()) {
        float sum = terms.shared_result()[row] * opening;
#pragma unroll 4
        for (u32 slot = 0; slot < matmul.slots; ++slot) {
            sum = fmaf(terms.of_slot(slot)[row], slot < matmul.route.used ? 1.0f : opening, sum);
        }
        global<float>(matmul.output)[first_row + row] = sum + terms.addend()[row];
    }
}
