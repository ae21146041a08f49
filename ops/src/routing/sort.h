// ARGSORT, and the routing of tokens to experts that is built on it. Equal values keep their order,
// and values compare as in TOP_K.
//
// A team sorts a short run by counting: each member's place is the number of keys that beat its
// own. That takes one barrier, where a sorting network takes dozens. Longer rows are then merged.
#pragma once

#include "common/functions.h"
#include "common/team.h"
#include "routing/args.h"
#include "top_k/row.h"

// The greater key comes first. None is NO_KEY.
DEVICE u32 sort_key(float value, bool ascends = false) {
    const u32 key = key_of(float_bits(value));
    return ascends ? 0u - key : key;
}

// How many of `keys` come before `key`, which is that at `own`. An equal one wins from a lower
// index.
DEVICE u32 count_earlier(const u32* keys, u32 count, u32 key, u32 own) {
    const auto* const quads = reinterpret_cast<const Vector<u32, 4>*>(keys);
    u32 earlier = 0;
    // Ties are settled for four keys at a time, which halves the instructions.
#pragma unroll 8
    for (u32 quad = 0; quad < divide_up(count, 4u); ++quad) {
        const Vector<u32, 4> rivals = quads[quad];
        const u32 bar = key - (quad < own / 4);
        earlier += (rivals.at[0] > bar) + (rivals.at[1] > bar) + (rivals.at[2] > bar) +
                   (rivals.at[3] > bar);
    }
    const Vector<u32, 4> neighbours = quads[own / 4];
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        earlier += i < own % 4 && neighbours.at[i] == key;
    }
    return earlier;
}

// This member's place among the first `count`, if it is one of them. A team has four lanes or more.
DEVICE u32 rank_in_team(const Team& team, u32 array, u32 count, u32 key) {
    u32* const keys = team.shared<u32>(array);
    keys[team.member] = team.member < count ? key : NO_KEY;
    block_barrier();
    return count_earlier(keys, count, key, team.member);
}

DEVICE void sort_runs(const SortArgs& args) {
    pdl_launch_dependents();
    const Team team(args.runs);
    const Position start = team.start();
    const u32 count = lesser<u32>(team.items, args.columns - start.i0);
    pdl_wait();
    const float value = team.member < count ? load_element(args.input, start, team.member) : 0.0f;
    const u32 rank = rank_in_team(team, 0, count, sort_key(value, args.ascends));
    if (team.member < count) {
        global<u32>(address_at(args.sorted, start))[rank] = start.i0 + team.member;
    }
}

// Merges pairs of sorted runs. An item is an index, whose new place is its old one plus the number
// of the other run's that come before it.
DEVICE void merge_runs(const MergeArgs& args) {
    if (!begin_item(args.shape)) {
        return;
    }
    const Position at = locate_item(args.shape);
    const u32* const indices = global<const u32>(address_at(args.runs, along<1>(at, 0)));
    const auto key_at = [&](u32 place) {
        return sort_key(load_element(args.input, along<1>(at, indices[place])), args.ascends);
    };
    const u32 own = at.i0, columns = args.shape.extents[0].length, run = args.run_length;
    const u32 other = lesser((own ^ run) & ~(run - 1), columns);
    // The first run wins ties.
    const u32 bar = key_at(own) - ((own & run) != 0);
    u32 low = other, high = other + lesser(run, columns - other);
    while (low < high) {
        const u32 middle = low + (high - low) / 2;
        if (key_at(middle) > bar) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    const u32 place = (own & ~run) + (low - other);
    *global<u32>(address_at(args.merged, along<1>(at, place))) = indices[own];
}

// The softmax over the members that are `included`, and 0 in the others.
DEVICE float team_soft_max(Team& team, bool included, float value) {
    const float peak = team.max(included ? value : -infinity());
    const float power = included ? fast_exp(value - peak) : 0.0f;
    return fast_divide(power, team.sum(power));
}

// Whether this member's group of experts is among those whose two best have the greatest sum.
DEVICE bool is_in_best_group(const RouteArgs& args, const Team& team, float merit) {
    float* const merits = team.shared<float>(1);
    merits[team.member] = merit;
    block_barrier();
    // Member g judges group g.
    const u32 size = args.group.length;
    float best = -infinity(), second = -infinity();
    for (u32 i = 0; team.member < args.groups && i < size; ++i) {
        const float next = merits[team.member * size + i];
        second = fmaxf(second, fminf(best, next));
        best = fmaxf(best, next);
    }
    const u32 rank = rank_in_team(team, 2, args.groups, sort_key(best + second));
    // All have read the merits by now.
    merits[team.member] = rank < args.used_groups;
    block_barrier();
    return merits[quotient(team.member, args.group)] != 0;
}

// A team takes a token, and a member an expert.
DEVICE void route(const RouteArgs& args) {
    pdl_launch_dependents();
    Team team(args.shape);
    const bool is_present = team.member < team.items;
    pdl_wait();
    float score = 0.0f, bias = 0.0f;
    if (is_present) {
        score = global<const float>(row_address(args.logits, team.row, 0, 0))[team.member];
        bias = args.bias == 0 ? 0.0f : global<const float>(args.bias)[team.member];
    }
    if (args.gating == GatingKind::SoftMax) {
        score = team_soft_max(team, is_present, score);
    } else if (args.gating == GatingKind::Sigmoid) {
        score = sigmoid(score);
    } else if (args.gating == GatingKind::RootSoftplus) {
        score = sqrtf(softplus(score));
    }
    float merit = score + bias;
    if (args.groups > 1 && !is_in_best_group(args, team, merit)) {
        merit = -infinity();
    }

    const u32 rank = rank_in_team(team, 0, team.items, sort_key(merit));
    const bool is_used = is_present && rank < args.used;
    if (args.rescaling == RescalingKind::SoftMax) {
        score = team_soft_max(team, is_used, score);
    } else if (args.rescaling == RescalingKind::Sum) {
        const float sum = team.sum(is_used ? score : 0.0f) + args.sum_offset;
        score /= sum < args.least_sum ? args.least_sum : sum;
    }
    if (is_present) {
        global<u32>(row_address(args.order, team.row, 0, 0))[rank] = team.member;
    }
    if (is_used) {
        global<float>(row_address(args.weights, team.row, 0, 0))[rank] = score * args.factor;
    }
}
