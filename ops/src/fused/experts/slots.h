// Multiplies the matrices of a token's slots. A slot is an expert that the token uses, or a part of
// the shared one that is just as large.
//
// As in `matvec`, a team of lanes walks along a pair of rows through its warp's ring. A *unit* is a
// pair for each of the warp's teams, all in one slot.
//
//     shared memory   | the table | the kernel's own | activations | each warp's ring |
#pragma once

#include "formats/all.h"
#include "fused/experts/args.h"
#include "matmul/activation_span.h"
#include "matmul/staging.h"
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

DEVICE ActivationSpan* slot_activations(const SlotMatmulArgs& args) {
    return reinterpret_cast<ActivationSpan*>(shared_memory() + args.spans_offset);
}

// Converts `rows` rows of the input, with `Batch` loads in flight. A barrier must follow.
template <int Batch>
DEVICE void quantize_rows(const SlotMatmulArgs& args, u32 rows) {
    const u32 groups = rows * args.row_groups.length;
#pragma unroll 1
    for (u32 first = thread_index(); first - lane_index() < groups;
         first += Batch * thread_count()) {
        ActivationRuns values[Batch] = {};
#pragma unroll
        for (u32 i = 0; i < Batch; ++i) {
            const u32 own = first + i * thread_count();
            const u32 k = modulo(own, args.row_groups) * GROUP_WEIGHTS;
            const u64 source = args.input + 4 * (quotient(own, args.row_groups) * args.depth + k);
            if (own < groups && k < args.depth) {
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
                    slot_activations(args)[own / SPAN_GROUPS].store(quantized, own % SPAN_GROUPS);
                }
            }
        }
    }
}

// A warp's units: every `stride`th from `first`, whose pairs count from `first_pair`.
template <typename Format>
struct SlotStream {
    const SlotMatmulArgs& args;
    const u32 first, stride, first_pair;

    const u32 team = 1u << args.team_shift;
    const u32 member = settled(lane_index() & (team - 1));
    const u32 units = args.slots * args.runs.length;
    const u32 spans = args.row_groups.length / SPAN_GROUPS;
    const u32 side_bytes = WARP_SIZE / 4 * args.slot_bytes;
    u8* const ring =
        shared_memory() + settled(args.rings_offset + warp_index() * args.stages * 2 * side_bytes +
                                  (lane_index() - member) / 4 * args.slot_bytes);
    // How far the weights have been requested.
    u32 requested = first, requested_span = 0;
    u64 requested_rows[2] = {};

    // Fills the ring. The table must be ready.
    DEVICE void start() {
        turn_to_unit();
#pragma unroll 1
        for (u32 stage = 0; stage < args.stages; ++stage) {
            request(stage);
        }
    }

    // The activations of a slot start `slot_spans` after the last one's. The first lane of a team
    // calls `finish(slot, pair, sums)` for each of its pairs.
    template <typename Finish>
    DEVICE void multiply(u32 slot_spans, Finish finish) {
        u32 stage = 0;
#pragma unroll 1
        for (u32 unit = first; unit < units; unit += stride) {
            const u32 slot = quotient(unit, args.runs), pair = pair_of(unit);
            const bool finishes = member == 0 && pair < args.pairs;
            const Pair bias = finishes ? load_bias(slot, pair) : Pair{};
            const u32 row_bits[2] = {settled(row_of(unit, 0)), settled(row_of(unit, 1))};
            const ActivationSpan* const activations = slot_activations(args) + slot * slot_spans;
            Pair sums = {};
#pragma unroll 1
            for (u32 span = 0; span < spans; span += team) {
                await_stage(args.stages);
                // Past the end of the row the weights are zeros, so any activations will do.
                const ActivationSpan values = activations[lesser(span + member, spans - 1)];
#pragma unroll
                for (u32 side = 0; side < 2; ++side) {
                    const u32 skew = Chunk<Format>::skew(row_bits[side], span / 4, team);
                    const Span weights =
                        Format::decode(ring + (2 * stage + side) * side_bytes + skew, member);
                    sums.at[side] = add_span_product<Format>(weights, values, sums.at[side]);
                }
                warp_barrier();
                request(stage);
                stage = next_in_ring(stage, args.stages);
            }
            sums = {sum_lanes(sums.at[0], team), sum_lanes(sums.at[1], team)};
            if (finishes) {
                finish(slot, pair, Pair{sums.at[0] + bias.at[0], sums.at[1] + bias.at[1]});
            }
        }
    }

  private:
    DEVICE u32 pair_of(u32 unit) const {
        return first_pair +
               ((modulo(unit, args.runs) * WARP_SIZE + lane_index()) >> args.team_shift);
    }

    // Pairs past the end repeat the last one.
    DEVICE u64 row_of(u32 unit, u32 side) const {
        const Slot& slot = SlotTable::get().slots[quotient(unit, args.runs)];
        return slot.sides[side] + u64{lesser(pair_of(unit), args.pairs - 1)} * slot.pair_stride;
    }

    DEVICE Pair load_bias(u32 slot, u32 pair) const {
        const SlotWeightsArgs& biases = args.biases;
        if (biases.sides[0] == 0 || slot >= args.route.used) {
            return {};
        }
        const u64 offset =
            SlotTable::get().slots[slot].expert * biases.stride + pair * biases.pair_stride;
        return {*global<const float>(biases.sides[0] + offset),
                *global<const float>(biases.sides[1] + offset)};
    }

    DEVICE void turn_to_unit() {
        if (requested < units) {
            requested_rows[0] = row_of(requested, 0);
            requested_rows[1] = row_of(requested, 1);
        } else {
            // Only now, so that the next kernel's loads queue behind this one's.
            pdl_launch_dependents();
        }
    }

    DEVICE void request(u32 stage) {
        if (requested < units) {
            Chunk<Format>::stage(ring + 2 * stage * side_bytes, side_bytes, requested_rows,
                                 args.depth, requested_span / 4, team, member);
            requested_span += team;
            if (requested_span >= spans) {
                requested += stride;
                requested_span = 0;
                turn_to_unit();
            }
        }
        commit_copies();
    }
};
