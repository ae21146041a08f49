// Up to four matmuls of one token in one launch, with the norm that makes their input.
//
// Each matmul has a run of blocks, which work as those of `matvec` do. Every block applies the
// norm for itself.
#pragma once

#include "fused/grouped_matmul/input_norm.h"
#include "matmul/matvec.h"
#include "matmul/with_format.h"

// The activations of `multiply_rows`. The norm's weights are requested before all others, since
// they come from memory where the token comes from the cache.
struct GroupedInput {
    const GroupedMatVecArgs& args;
    u32 groups;
    ActivationRuns weights;
    float factor = 1.0f;

    DEVICE explicit GroupedInput(const GroupedMatVecArgs& args)
        : args(args), groups(divide_up<u32>(args.depth, SPAN_WEIGHTS) * SPAN_GROUPS),
          weights(load(args.norm.weights, thread_index())) {}

    DEVICE void quantize(ActivationSpan* spans) {
        // A word for each warp's worth of groups makes the sum the same for any size of block.
        float* const words = reinterpret_cast<float*>(shared_memory() + args.sums_offset);
        const bool has_norm = args.norm.weights != 0;
#pragma unroll 1
        for (u32 own = thread_index(); own - lane_index() < groups; own += thread_count()) {
            ActivationRuns values = load(args.input, own);
            if (has_norm) {
                publish_squares(weigh(values, weights), words + own / WARP_SIZE);
                weights = load(args.norm.weights, own + thread_count());
            }
            const QuantizedGroup quantized(values);
            if (own < groups) {
                spans[own / SPAN_GROUPS].store(quantized, own % SPAN_GROUPS);
            }
        }
        block_barrier();
        if (has_norm) {
            float squares = 0.0f;
            for (u32 i = 0; i < divide_up<u32>(groups, WARP_SIZE); ++i) {
                squares += words[i];
            }
            factor = rms_scale(squares, args.norm.share, args.norm.epsilon);
        }
    }

    DEVICE Pair finish(Pair sums) const {
        return {sums.at[0] * factor, sums.at[1] * factor};
    }

  private:
    DEVICE ActivationRuns load(u64 row, u32 group) const {
        return load_vectors(row, row == 0 ? 0 : args.depth, group * GROUP_WEIGHTS, 4);
    }
};

// What a part leaves out is constant here, which removes the code for planes, routes and scales.
DEVICE MatVecArgs as_matvec(const GroupedMatVecArgs& args, const GroupedPartArgs& part) {
    MatmulArgs matmul = {};
    matmul.weights = {part.weights, {0, part.row_stride}};
    matmul.gate = part.gate;
    matmul.output.address = part.output;
    matmul.extra = {part.addend, {part.addend_stride}};
    matmul.glu = part.glu;
    matmul.squares_relu = part.squares_relu;
    matmul.depth = args.depth;
    matmul.rows = part.rows;
    matmul.pairs = part.pairs;
    matmul.tokens = 1;
    return {matmul, part.blocks, part.team_shift, part.stages, part.slot_bytes};
}

template <typename... Formats>
DEVICE void matvec_grouped(const GroupedMatVecArgs& args) {
    if (!args.constant_weights) {
        pdl_wait();
    }
    GroupedPartArgs part = args.parts[0];
#pragma unroll
    for (u32 i = 1; i < sizeof(args.parts) / sizeof(part); ++i) {
        if (block_index() >= args.parts[i].first_block) {
            part = args.parts[i];
        }
    }
    const MatVecArgs own = as_matvec(args, part);
    const MatVecGroup<1> group(block_index() - part.first_block);
    GroupedInput input(args);
    with_format<Formats...>(part.format_index, [&](auto format) {
        multiply_rows<decltype(format)>(own, group, input);
    });
}
