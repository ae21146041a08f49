// Converts the activations of matmul_dot4 to 8 bits. Scratch is laid out as
//
//     [token tile][span][token][ActivationSpan]
#pragma once

#include "matmul/activation_span.h"
#include "matmul/token_source.h"

template <typename Reader>
DEVICE void quantize_line(const TensorCoreArgs& args, const TokenSource& token, Reader reader) {
    const u32 spans = 4 * args.chunks;
    const u32 groups = spans * SPAN_GROUPS;
    if constexpr (Reader::needs_barrier) {
        // A pass of its own. With the sum in the loop below, the compiler of Intel's CPU device
        // runs out of memory.
        for (u32 index = thread_index(); index < groups; index += thread_count()) {
            reader.load(args.matmul, token.activations, index * GROUP_WEIGHTS, 4);
        }
        reader.finish_reading();
        block_barrier();
    }
    token.write_records(reader.factor());
    for (u32 first = warp_index() * WARP_SIZE; first < groups; first += thread_count()) {
        const u32 index = first + lane_index();
        ActivationRuns values = {};
        if (index < groups) {
            values = reader.load(args.matmul, token.activations, index * GROUP_WEIGHTS, 4);
        }
        const QuantizedGroup quantized(values);
        token.for_lines([&](const TokenLine& own) {
            const u64 span = u64{own.tile} * spans + index / SPAN_GROUPS;
            if (index < groups) {
                global<ActivationSpan>(args.converted)[span * args.tile_tokens + own.line].store(
                    quantized, index % SPAN_GROUPS);
            }
        });
    }
}

DEVICE void quantize_activations(const TensorCoreArgs& args) {
    with_token_source(args,
                      [&](const TokenSource& token) { quantize_line(args, token, PlainReader{}); });
}
