// Up to four matmuls of one token in one launch, with what surrounds them in a layer.
//
// Each matmul has a run of blocks, among which its pairs are dealt in turn. Every block applies the
// norm for itself. windows.h says how it multiplies.
//
//     shared memory   | activations | the norm's squares | [pair][window] sums | each team's ring |
#pragma once

#include "common/items.h"
#include "matmul/head_target.h"
#include "matmul/part.h"
#include "matmul/stationary/token.h"
#include "matmul/stationary/windows.h"
#include "matmul/with_format.h"
#include "prefetch.h"
#include <arguments.h>

struct StationaryBlock {
    const StationaryArgs& args;
    const StationaryPartArgs& part;
    // In its matmul.
    const u32 index;
    const u32 pairs = part.pairs + (index < part.long_blocks);

    // The matmul's pair that is this block's `own`th.
    DEVICE u32 pair(u32 own) const {
        return own * part.blocks + index;
    }

    DEVICE TeamRows team_rows() const {
        const MatmulArgs matmul = as_matmul(part.matmul);
        const u32 crew = quotient(own_team(), args.windows), crews = args.crews.length;
        const u32 pair_stride = part.matmul.row_stride * (matmul.gate != 0 ? 1 : 2);
        return {{weight_row(matmul, 0, pair(crew), 0), weight_row(matmul, 0, pair(crew), 1)},
                crews * part.blocks * pair_stride,
                crew < crews ? quotient(pairs + crews - 1 - crew, args.crews) : 0,
                own_team() - crew * args.windows.length,
                args.depth / SPAN_WEIGHTS};
    }
};

template <typename... Formats>
DEVICE void matvec_stationary(const StationaryArgs& args) {
    if (!args.constant_weights) {
        pdl_wait();
    }
    StationaryToken token = {args};
    const u32 part_index = find_part(args.first_blocks, block_index());
    const StationaryPartArgs& part = argument_at(args.parts, part_index);
    const StationaryBlock block = {args, part,
                                   block_index() - argument_at(args.first_blocks, part_index)};
    const TeamRows rows = block.team_rows();
    WindowStream stream;
    with_format<Formats...>(part.format_index, [&]<typename Format>(Format) {
        stream.start<Format>(rows, args.rings_offset, args.stages);
    });
    if (stream.is_drained()) {
        pdl_launch_dependents();
    }
    pdl_wait();
    token.quantize();
    block_barrier();

    // A thread finishes one pair. What that takes arrives while the block multiplies.
    const MatmulArgs matmul = as_matmul(part.matmul);
    const bool finishes = thread_index() < block.pairs;
    const u32 pair = block.pair(thread_index());
    const PairTerms terms = finishes ? PairTerms(matmul, {}, pair, 0) : PairTerms();
    const HeadTargetArgs& target = argument_at(args.targets, part_index);
    const bool is_head = finishes && part.has_target;
    const HeadPair head = is_head ? HeadPair(target, args.rotation, pair, 0) : HeadPair();

    Pair* const sums = reinterpret_cast<Pair*>(shared_memory() + args.sums_offset);
    const u32 windows = args.windows.length;
    with_format<Formats...>(part.format_index, [&]<typename Format>(Format) {
        stream.multiply<Format>(token.spans[rows.own_span()], sums + own_team(),
                                args.crews.length * windows);
    });
    prefetch_weights(args.prefetch);
    const float factor = token.factor();
    block_barrier();
    // No registers are left to hold what follows from this through the loop.
    if (const u32 own = settled(thread_index()); own < block.pairs) {
        const u32 same_pair = block.pair(own);
        const Pair total = add_windows(sums + own * windows, windows);
        const Pair results = terms.apply(matmul, {total.at[0] * factor, total.at[1] * factor});
        // A head in the same place replaces them.
        Destination(matmul, {}, same_pair, 0).store(results);
        if (part.has_target) {
            head.store(target, args.rotation, same_pair, 0, results);
        }
    }
}
