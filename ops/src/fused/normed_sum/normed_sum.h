// Adds up the results of a token's experts, and norms the sum.
#pragma once

#include "common/rms.h"
#include "fused/normed_sum/args.h"
#include "routing/weighted_sum.h"

// A team takes a token. A thread keeps its first item, and reads any others back from the sum.
DEVICE void sum_weighted_normed(const NormedSumArgs& args) {
    pdl_launch_dependents();
    Team team(args.shape);
    const Position start = team.start();
    const Item<4>* const weights = global<const Item<4>>(args.weight);
    if (!args.constant_weight) {
        pdl_wait();
    }
    const Item<4> first_weight = team.member < team.items ? weights[team.member] : Item<4>{};
    pdl_wait();

    Item<4> first = {};
    float squares = 0.0f;
#pragma unroll 1
    for (u32 item = team.member; item < team.items; item += team.lanes) {
        const Item<4> sum = sum_item<4>(args.sum, along<4>(start, item));
        squares += sum_of_squares(sum);
        if (item == team.member) {
            first = sum;
        }
    }
    const float scale = rms_scale(team.sum(squares), args.share, args.epsilon);
    if (team.member < team.items) {
        store_item(args.normed, along<4>(start, team.member), scaled(first, scale, first_weight));
    }
#pragma unroll 1
    for (u32 item = team.member + team.lanes; item < team.items; item += team.lanes) {
        const Position at = along<4>(start, item);
        store_item(args.normed, at,
                   scaled(load_item<4>(args.sum.output, at), scale, weights[item]));
    }
}
