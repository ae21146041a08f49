// Quantized weights times a few tokens, at the speed of memory.
//
// Each block converts the activations to 8 bits for itself, which saves a launch, while its first
// weights are on their way. After that its warps never meet. A warp is cut into teams; a team walks
// along one pair of rows, one span per lane and step, through the warp's own ring of stages:
//
//     shared memory   | warp 0: stage 0 | stage 1 | warp 1: ... | token 0's spans | token 1's ... |
//     a stage         | side 0: one slot per 4 lanes | side 1: the same |
#pragma once

#include "formats/all.h"
#include "matmul/activation_span.h"
#include "matmul/matvec_common.h"
#include "matmul/staging.h"

DEVICE void quantize_token(const MatmulArgs& matmul, u64 token_row, ActivationSpan* spans) {
    const u32 groups = divide_up<u32>(matmul.depth, SPAN_WEIGHTS) * SPAN_GROUPS;
    // Two loads are in flight for each round trip to the cache.
    for (u32 first = warp_index() * WARP_SIZE; first < groups; first += 2 * thread_count()) {
        ActivationRuns values[2] = {};
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
            const u32 index = first + i * thread_count() + lane_index();
            if (index < groups) {
                values[i].load(matmul, token_row, index * GROUP_WEIGHTS, 4);
            }
        }
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
            const u32 index = first + i * thread_count();
            if (index < groups) {
                const u32 own = index + lane_index();
                const QuantizedGroup quantized(values[i]);
                if (own < groups) {
                    spans[own / SPAN_GROUPS].store(quantized, own % SPAN_GROUPS);
                }
            }
        }
    }
}

// How far the weights of a warp have been requested.
struct MatVecStep {
    // The pair of the warp's first team.
    u32 pair;
    // The span of each team's first lane.
    u32 span;
    // The rows of this lane's team.
    u64 rows[2];
};

// Fills the spans of each token in turn, for the whole block.
template <int Tokens>
DEVICE void quantize_group(const MatmulArgs& matmul, const MatVecGroup<Tokens>& group,
                           ActivationSpan* activations) {
    const u32 spans = divide_up<u32>(matmul.depth, SPAN_WEIGHTS);
#pragma unroll 1
    for (u32 token = 0; token < Tokens; ++token) {
        quantize_token(matmul, group.token_row(matmul, token), activations + token * spans);
    }
    block_barrier();
}

// Unless it `Quantizes`, the activations are in place already.
template <typename Format, bool Quantizes, int Tokens>
DEVICE void multiply_rows(const MatVecArgs& args, const MatVecGroup<Tokens>& group) {
    const MatmulArgs& matmul = args.matmul;
    const u32 team = 1u << args.team_shift;
    const u32 teams = WARP_SIZE >> args.team_shift;
    const u32 team_index = lane_index() >> args.team_shift;
    const u32 member = settled(lane_index() & (team - 1));
    const u32 spans = divide_up<u32>(matmul.depth, SPAN_WEIGHTS);

    const u32 side_bytes = WARP_SIZE / 4 * args.slot_bytes;
    const u32 ring_bytes = args.stages * 2 * side_bytes;
    u8* const ring = shared_memory() + settled(warp_index() * ring_bytes +
                                               (lane_index() - member) / 4 * args.slot_bytes);
    auto* const activations =
        reinterpret_cast<ActivationSpan*>(shared_memory() + settled(warp_count() * ring_bytes));

    const auto start_of = [&](u32 pair) {
        return MatVecStep{pair,
                          0,
                          {weight_row(matmul, group.weights_offset, pair + team_index, 0),
                           weight_row(matmul, group.weights_offset, pair + team_index, 1)}};
    };
    // Neighbouring pairs go to different blocks, so that a last, partial round is spread evenly.
    const u32 first_pair = (warp_index() * args.blocks_per_group + group.block) * teams;
    const u32 pair_stride = warp_count() * args.blocks_per_group * teams;

    MatVecStep requested = start_of(first_pair);
    const auto request = [&](u32 stage) {
        if (requested.pair < matmul.pairs) {
            Chunk<Format>::stage(ring + 2 * stage * side_bytes, side_bytes, requested.rows,
                                 matmul.depth, requested.span / 4, team, member);
            requested.span += team;
            if (requested.span >= spans) {
                requested = start_of(requested.pair + pair_stride);
            }
        } else {
            // Only now, so that the next kernel's loads fill the gap between the two.
            pdl_launch_dependents();
        }
        commit_copies();
    };
#pragma unroll 1
    for (u32 stage = 0; stage < args.stages; ++stage) {
        request(stage);
    }

    pdl_wait();
    if constexpr (Quantizes) {
        quantize_group(matmul, group, activations);
    }

    u32 stage = 0;
    for (u32 pair = first_pair; pair < matmul.pairs; pair += pair_stride) {
        Pair sums[Tokens] = {};
        const MatVecStep start = start_of(pair);
        const u32 row_bits[2] = {settled(start.rows[0]), settled(start.rows[1])};
#pragma unroll 1
        for (u32 span = 0; span < spans; span += team) {
            await_stage(args.stages);
            // Past the end of the row the weights are zeros, so any activations will do.
            const u32 own = lesser(span + member, spans - 1);
#pragma unroll
            for (u32 side = 0; side < 2; ++side) {
                const u32 skew = Chunk<Format>::skew(row_bits[side], span / 4, team);
                const Span weights =
                    Format::decode(ring + (2 * stage + side) * side_bytes + skew, member);
#pragma unroll
                for (u32 token = 0; token < Tokens; ++token) {
                    const ActivationSpan values = activations[token * spans + own];
                    float& sum = sums[token].at[side];
                    sum = add_span_product<Format>(weights, values, sum);
                    compute_now(sum);
                }
            }
            warp_barrier();
            request(stage);
            stage = next_in_ring(stage, args.stages);
        }
        sum_over_lanes(sums, team);
        group.store(matmul, pair + team_index, member, sums);
    }
}

template <typename Format, int Tokens>
DEVICE void matvec(const MatVecArgs& args) {
    if (!args.matmul.constant_weights) {
        pdl_wait();
    }
    multiply_rows<Format, true>(args, MatVecGroup<Tokens>(args));
}
