// Routing where only the best few experts are wanted in order. A warp takes a token, so there is no
// barrier, and the work follows the experts that are used rather than the square of all.
//
// A lane has `Count` neighbouring experts, and sorts them. Then the best of the lanes' first is
// taken again and again. Ties go as in ARGSORT: to the lower lane, and within one to the lower
// expert.
#pragma once

#include "common/early.h"
#include "routing/sort.h"

template <int Count>
struct LaneExperts {
    u32 keys[Count];
    // Four bits for each: which of the lane's experts it is.
    u32 places = 0;

    // Neighbours trade places only if they differ, so equal keys keep their order.
    DEVICE void sort() {
        u32 own[Count];
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            own[i] = i;
        }
#pragma unroll
        for (int round = 0; round < Count; ++round) {
#pragma unroll
            for (int i = round % 2; i + 1 < Count; i += 2) {
                const u32 left = keys[i], right = keys[i + 1], first = own[i], second = own[i + 1];
                keys[i] = greater(left, right), keys[i + 1] = lesser(left, right);
                own[i] = right > left ? second : first, own[i + 1] = right > left ? first : second;
            }
        }
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            places |= own[i] << 4 * i;
        }
    }

    // Takes the warp's best away, and has its lane write its index.
    DEVICE void take_best(u32* pick) {
        const bool is_best = keys[0] == warp_max(keys[0]);
        const LaneMask lower = (LaneMask{1} << lane_index()) - 1;
        const bool is_first = (warp_ballot(is_best) & lower) == 0 && is_best;
        if (is_first) {
            *pick = lane_index() * Count + places % 16;
        }
        places >>= is_first ? 4 : 0;
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            keys[i] = !is_first ? keys[i] : i + 1 < Count ? keys[(i + 1) % Count] : NO_KEY;
        }
    }
};

DEVICE float warp_peak(float value) {
    return reduce_lanes(value, WARP_SIZE, [](float a, float b) { return fmaxf(a, b); });
}

// From logits to scores. A lane's experts from `present` on are not there.
template <int Count>
DEVICE void apply_gating(GatingKind gating, u32 present, float (&scores)[Count]) {
    const auto for_each = [&](auto function) {
#pragma unroll
        for (u32 i = 0; i < Count; ++i) {
            function(i < present, scores[i]);
        }
    };
    if (gating == GatingKind::SoftMax) {
        float peak = -infinity(), sum = 0.0f;
        for_each([&](bool is_there, float x) { peak = is_there ? fmaxf(peak, x) : peak; });
        peak = warp_peak(peak);
        for_each([&](bool is_there, float& x) { sum += x = is_there ? fast_exp(x - peak) : 0.0f; });
        const float share = fast_divide(1.0f, sum_lanes(sum));
        for_each([&](bool, float& x) { x *= share; });
    } else if (gating == GatingKind::Sigmoid) {
        for_each([](bool, float& x) { x = sigmoid(x); });
    } else if (gating == GatingKind::RootSoftplus) {
        for_each([](bool, float& x) { x = sqrtf(softplus(x)); });
    }
}

struct Pick {
    u32 expert;
    float weight;
};

// The shared memory that `pick_in_warp` needs.
template <int Count>
constexpr u32 PICKING_WORDS = WARP_SIZE * (1 + Count);

// From the logits and biases of the lane's experts, lane i gets the `i`th best of all.
template <int Count>
DEVICE Pick pick_in_warp(const RouteArgs& args, u32 present, float (&scores)[Count],
                         const float (&biases)[Count], u32* picks) {
    apply_gating(args.gating, present, scores);
    const u32 lane = lane_index(), first = lane * Count;
    float* const all_scores = reinterpret_cast<float*>(picks + WARP_SIZE);
    LaneExperts<Count> experts;
#pragma unroll
    for (u32 i = 0; i < Count; ++i) {
        all_scores[first + i] = scores[i];
        experts.keys[i] = i < present ? sort_key(scores[i] + biases[i]) : NO_KEY;
    }
    experts.sort();
#pragma unroll 1
    for (u32 rank = 0; rank < args.used; ++rank) {
        experts.take_best(picks + rank);
    }
    warp_barrier();

    const bool is_used = lane < args.used;
    const u32 expert = is_used ? picks[lane] : 0;
    float score = all_scores[expert];
    if (args.rescaling == RescalingKind::SoftMax) {
        score = fast_exp(score - warp_peak(is_used ? score : -infinity()));
    }
    if (args.rescaling != RescalingKind::Identity) {
        const float sum = sum_lanes(is_used ? score : 0.0f) + args.sum_offset;
        score /= sum < args.least_sum ? args.least_sum : sum;
    }
    return {expert, score * args.factor};
}

// The experts are a multiple of four, and rows are aligned vectors.
template <int Count>
DEVICE void pick_experts(const RouteArgs& args) {
    pdl_launch_dependents();
    const u32 token = block_index(), lane = lane_index(), first = lane * Count;
    const u32 present = settled(args.shape.items - lesser(first, args.shape.items));
    const u64 logits = settled_address(row_address(args.logits, token, 0, 0) + 4 * first);
    const u64 bias = settled_address(args.bias == 0 ? 0 : args.bias + 4 * first);
    const u64 order = settled_address(row_address(args.order, token, 0, 0) + 4 * lane);
    const u64 weights = settled_address(row_address(args.weights, token, 0, 0) + 4 * lane);
    prefetch_at(present > 0 && token == 0 ? bias : 0, 0);
    pdl_wait();

    float scores[Count], biases[Count];
#pragma unroll
    for (u32 i = 0; i < Count; i += 4) {
        const auto load = [&](u64 row, float* values) {
            const bool is_there = i < present && row != 0;
            const Item<4> item = is_there ? global<const Item<4>>(row)[i / 4] : Item<4>{};
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                values[i + j] = item.at[j];
            }
        };
        load(logits, scores);
        load(bias, biases);
    }
    const Pick pick =
        pick_in_warp(args, present, scores, biases, reinterpret_cast<u32*>(shared_memory()));
    if (lane < args.used) {
        *global<u32>(order) = pick.expert;
        *global<float>(weights) = pick.weight;
    }
}
