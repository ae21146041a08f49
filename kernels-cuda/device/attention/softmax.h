// The 16 rows of one warp: their queries, running softmax and sums, all in registers.
//
// The layouts are those of sm90.h. With g = lane / 4 and t = lane % 4, a lane has two sides, rows g
// and g + 8, and of each the columns 8j + 2t and 8j + 2t + 1. Weights leave the softmax in just the
// layout that the next matmul takes them in (arXiv:2307.08691).
#pragma once

#include "attention/exact.h"
#include "attention/mask_scan.h"
#include <attention/ptx.h>

constexpr u32 WARP_ROWS = 16;

// What is seldom needed of a row, and so waits in shared memory.
struct alignas(16) RowFacts {
    u64 mask_row;
    float slope;
    u32 line;
};

// The facts of every warp's rows follow the rings, which take `ring_bytes` in all.
DEVICE RowFacts* facts_table(u32 ring_bytes, u32 warp) {
    return reinterpret_cast<RowFacts*>(shared_memory() + ring_bytes) + warp * WARP_ROWS;
}

template <int Size, bool Bf16>
struct WarpRows {
    u32 queries[Size / 4];
    float sums[Size / 2] = {};
    // The totals are of this lane's keys alone, until `add_totals`.
    Weight weights[2];
    float corrections[2];

    DEVICE WarpRows(const AttentionArgs& args, const RowTile& tile, u32 first_row, u32 ring_bytes)
        : own_row(first_row + lane_index() / 4),
          own_facts(facts_table(ring_bytes, warp_index()) + lane_index() / 4) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const Query query(args, tile, row(side));
            sources[side] = settled_address(query.address(args) + 4 * column(0));
            if (column(0) == 0) {
                own_facts[8 * side] = {query.mask_row(args), query.slope(args), query.line(args)};
            }
        }
        warp_barrier();
    }

    DEVICE u32 row(int side) const {
        return own_row + 8 * side;
    }
    static DEVICE u32 column(int j) {
        return 8 * j + 2 * (lane_index() % 4);
    }

    // Loads the queries. `meanwhile` runs before anything waits for them.
    template <typename Meanwhile>
    DEVICE void load_queries(const AttentionArgs& args, const RowTile& tile, Meanwhile meanwhile) {
        Vector<float, 2> pairs[Size / 4] = {};
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const auto source = global<const Vector<float, 2>>(sources[side]);
            const u32 size = row(side) < tile.rows ? args.keys.size : 0;
#pragma unroll
            for (u32 j = 0; j < Size / 8; ++j) {
                if (8 * j < size) {
                    pairs[2 * j + side] = source[4 * j];
                }
            }
        }
        meanwhile();
#pragma unroll
        for (int i = 0; i < Size / 4; ++i) {
            const u32 two = pack_pair<Bf16>(pairs[i].at[0], pairs[i].at[1]);
            // An overflow becomes NaN, as minus infinity would pass for a hidden key's score.
            queries[i] = Bf16 ? two : multiply_add_halves(two, 0, two);
        }
    }

    // Turns a tile's dot products into weights. The sums then need `correct`.
    template <int Count>
    DEVICE void weigh(const AttentionArgs& args, KeyTile keys, float (&scores)[Count]) {
        // Where nothing is added to the scores, scaling them costs no instruction of its own.
        float scale = args.scale;
        if (args.cap != 0) {
#pragma unroll
            for (float& score : scores) {
                score = capped_score(args, score);
            }
            scale = 1;
        }
        if (keys.is_biased()) {
            add_mask(args, keys.first_key(), scale, scores);
            scale = 1;
        }
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            weigh_side(side, scale, scores);
        }
    }

    DEVICE void correct() {
#pragma unroll
        for (int i = 0; i < Size / 2; ++i) {
            sums[i] *= corrections[i / 2 % 2];
        }
    }

    template <int Count>
    static DEVICE void convert(const float (&scores)[Count], u32 (&converted)[Count / 2]) {
#pragma unroll
        for (int i = 0; i < Count / 2; ++i) {
            converted[i] = pack_pair<Bf16>(scores[2 * i], scores[2 * i + 1]);
        }
    }

    DEVICE void add_totals() {
#pragma unroll
        for (Weight& weight : weights) {
            weight.total += shuffle_xor(weight.total, 1);
            weight.total += shuffle_xor(weight.total, 2);
        }
    }

    DEVICE Vector<float, 2> pair(int side, int j) const {
        return {{sums[4 * j + 2 * side], sums[4 * j + 2 * side + 1]}};
    }

    // Calls `store(row, exact)` for each row whose result cannot be trusted. The warp's keys are
    // every `stride`th tile from `first`. What any lane has stored before is overwritten.
    template <typename Store>
    DEVICE void mend(const AttentionArgs& args, const RowTile& tile, u32 first, u32 stride,
                     Store store) const {
        u32 own = 0;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            if (row(side) < tile.rows && is_spoilt(side)) {
                own |= 1 << row(side) % WARP_ROWS;
            }
        }
        if (warp_ballot(own != 0) == 0) {
            return;
        }
        warp_barrier();
#pragma unroll 1
        for (u32 index = 0; index < WARP_ROWS; ++index) {
            const u32 spoilt = own_row / WARP_ROWS * WARP_ROWS + index;
            if (warp_ballot(own >> index & 1) != 0) {
                store(spoilt, ExactRow<Size>(args, tile, spoilt, first, stride));
            }
        }
    }

    // Stores rows that no other warp of the block has worked on.
    DEVICE void finish(const AttentionArgs& args, const RowTile& tile) {
        add_totals();
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            if (row(side) < tile.rows) {
                const u32 line = own_facts[8 * side].line;
                const auto to = Destination::of(args, line, tile.split, weights[side], !column(0));
#pragma unroll
                for (int j = 0; j < Size / 8; ++j) {
                    to.store(args, column(j), pair(side, j));
                }
            }
        }
        mend(args, tile, tile.split, args.splits, [&](u32 row, const ExactRow<Size>& exact) {
            const u32 line = Query(args, tile, row).line(args);
            const auto to = Destination::of(args, line, tile.split, exact.weight, !lane_index());
#pragma unroll
            for (u32 piece = 0; piece < exact.lane_pieces; ++piece) {
                to.store(args, exact.column(piece), exact.sums[piece]);
            }
        });
    }

  private:
    const u32 own_row;
    RowFacts* const own_facts;
    u64 sources[2];

    DEVICE bool is_spoilt(int side) const {
        Four all = {};
#pragma unroll
        for (int j = 0; j < Size / 8; ++j) {
            all.at[j % 4] += pair(side, j).at[0] + pair(side, j).at[1];
        }
        // From 2^24 the highest score is rounded by enough to take its own weight far from 1.
        const float highest = weights[side].highest;
        return !is_finite(all.at[0] + all.at[1] + (all.at[2] + all.at[3])) ||
               (highest != NO_SCORE && fabsf(highest) >= 0x1p24f);
    }

    // With a mask the keys are a multiple of eight. Without one, this only hides those past the
    // end.
    template <int Count>
    DEVICE void add_mask(const AttentionArgs& args, u32 first_key, float scale,
                         float (&scores)[Count]) const {
        const u32 key = first_key + column(0);
        const i32 left = args.length - key;
        const i32 listed = args.mask.address == 0 ? 0 : left;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const RowFacts facts = own_facts[8 * side];
            const u32* const pairs = global<const u32>(facts.mask_row + 2 * key);
#pragma unroll
            for (int j = 0; j < Count / 4; ++j) {
                u32 pair = 8 * j + 1 < left ? 0 : 8 * j < left ? HIDDEN << 16 : HIDDEN * 0x10001;
                if (8 * j < listed) {
                    pair = pairs[4 * j];
                }
                float* const two = scores + 4 * j + 2 * side;
                two[0] = fmaf(facts.slope, half_to_float(pair), two[0] * scale);
                two[1] = fmaf(facts.slope, half_to_float(pair >> 16), two[1] * scale);
            }
        }
    }

    template <int Count>
    DEVICE void weigh_side(int side, float scale, float (&scores)[Count]) {
        // Two chains each for the maximum and the total halve the time spent waiting on them.
        float* const own = scores + 2 * side;
        float even = own[0], odd = own[1];
#pragma unroll
        for (int i = 4; i < Count; i += 4) {
            even = fmaxf(even, own[i]);
            odd = fmaxf(odd, own[i + 1]);
        }
        float highest = fmaxf(even, odd);
        highest = fmaxf(highest, shuffle_xor(highest, 1));
        highest = fmaxf(highest, shuffle_xor(highest, 2));
        Weight& weight = weights[side];
        highest = fmaxf(weight.highest, highest * scale);
        corrections[side] = fast_exp2(weight.highest - highest);

        even = weight.total * corrections[side];
        odd = 0;
#pragma unroll
        for (int i = 0; i < Count; i += 4) {
            even += own[i] = fast_exp2(fmaf(own[i], scale, -highest));
            odd += own[i + 1] = fast_exp2(fmaf(own[i + 1], scale, -highest));
        }
        weight = {highest, even + odd};
    }
};
