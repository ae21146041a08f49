// A token's slots. A slot is an expert that the token uses, or a part of the shared one that is
// just as large.
//
//     shared memory   | the table | activations | the windows' sums | each team's ring |
#pragma once

#include "fused/experts/args.h"
#include "matmul/stationary/windows.h"
#include "routing/pick.h"

// For memory that a kernel before the last one wrote, which may be read ahead of pdl_wait() if the
// last one let this one start only after its own wait. It is the wait that clears the SM's cache of
// stale lines, so these loads go past that cache.
DEVICE const volatile float* finished(u64 address) {
    return global<const volatile float>(address);
}

struct alignas(16) Slot {
    u64 sides[2];
    u32 pair_stride;
    u32 expert;
    float weight;
};

// `TABLE_BYTES` in plan.rs.
struct SlotTable {
    Slot slots[WARP_SIZE];
    // Each warp's part of the logit of the shared expert's gate.
    float gate_parts[WARP_SIZE];
    u32 picking[PICKING_WORDS<8>];

    static DEVICE SlotTable& get() {
        return *reinterpret_cast<SlotTable*>(shared_memory());
    }

    // The block's last warp routes the token. Every block does so for itself, which takes less time
    // than a launch. A barrier must follow.
    DEVICE void fill(const SlotMatmulArgs& args) {
        // Passing through a shuffle shows the compiler that the whole warp branches one way.
        if (shuffle(warp_index(), 0) + 1 != warp_count()) {
            return;
        }
        const RouteArgs& route = args.route;
        const Pick pick =
            route.shape.items <= 4 * WARP_SIZE ? pick_among<4>(route) : pick_among<8>(route);
        const bool is_routed = lane_index() < route.used;
        const SlotWeightsArgs weights = is_routed ? args.routed : args.shared;
        const u64 offset = (is_routed ? pick.expert : lane_index() - route.used) * weights.stride;
        slots[lane_index()] = {{weights.sides[0] + offset, weights.sides[1] + offset},
                               static_cast<u32>(weights.pair_stride),
                               pick.expert,
                               is_routed ? pick.weight : 1.0f};
    }

    // The rows of a team that takes every `step`th pair of a slot from the `first`.
    DEVICE TeamRows rows(const SlotMatmulArgs& args, u32 slot, u32 window, u32 first, u32 step,
                         u32 pairs) const {
        const Slot& own = slots[slot];
        const u64 offset = u64{first} * own.pair_stride;
        return {{own.sides[0] + offset, own.sides[1] + offset},
                step * own.pair_stride,
                pairs,
                window,
                args.spans};
    }

    DEVICE Pair load_bias(const SlotMatmulArgs& args, u32 slot, u32 pair) const {
        const SlotWeightsArgs& biases = args.biases;
        if (biases.sides[0] == 0 || slot >= args.route.used) {
            return {};
        }
        const u64 offset = slots[slot].expert * biases.stride + pair * biases.pair_stride;
        return {*global<const float>(biases.sides[0] + offset),
                *global<const float>(biases.sides[1] + offset)};
    }

  private:
    template <int Count>
    DEVICE Pick pick_among(const RouteArgs& route) {
        const u32 first = lane_index() * Count;
        const u32 present = route.shape.items - lesser(first, route.shape.items);
        const volatile float* const own_logits = finished(route.logits.address + 4 * first);
        const volatile float* const own_biases = finished(route.bias + 4 * first);
        float logits[Count], biases[Count];
#pragma unroll
        for (u32 i = 0; i < Count; ++i) {
            // Experts come in fours.
            const bool is_there = i / 4 * 4 < present;
            logits[i] = is_there ? own_logits[i] : 0.0f;
            biases[i] = is_there && route.bias != 0 ? own_biases[i] : 0.0f;
        }
        return pick_in_warp(route, present, logits, biases, picking);
    }
};

DEVICE ActivationSpan* slot_activations() {
    return reinterpret_cast<ActivationSpan*>(shared_memory() + sizeof(SlotTable));
}

DEVICE Pair* window_sums(const SlotMatmulArgs& args) {
    return reinterpret_cast<Pair*>(shared_memory() + args.sums_offset);
}

// Converts `rows` rows of the input, with `Batch` loads in flight. A barrier must follow.
template <int Batch>
DEVICE void quantize_rows(const SlotMatmulArgs& args, u32 rows) {
    const u32 groups = rows * args.spans * SPAN_GROUPS;
#pragma unroll 1
    for (u32 first = thread_index(); first - lane_index() < groups;
         first += Batch * thread_count()) {
        ActivationRuns values[Batch] = {};
#pragma unroll
        for (u32 i = 0; i < Batch; ++i) {
            const u32 own = first + i * thread_count();
            const u64 source = args.input + 4 * GROUP_WEIGHTS * own;
            if (own < groups) {
#pragma unroll
                for (u32 run = 0; run < 4; ++run) {
                    values[i].runs[run] = global<const Item<4>>(source)[run];
                }
            }
        }
#pragma unroll
        for (u32 i = 0; i < Batch; ++i) {
            const u32 own = first + i * thread_count();
            if (own - lane_index() < groups) {
                const QuantizedGroup quantized(values[i]);
                if (own < groups) {
                    slot_activations()[own / SPAN_GROUPS].store(quantized, own % SPAN_GROUPS);
                }
            }
        }
    }
}
