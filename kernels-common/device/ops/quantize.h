// Narrows the activations of matmul_dot4 to 8 bits. Scratch is laid out as
//
//     [token tile][span][token][ActivationSpan]
#pragma once

#include "ops/activation_span.h"
#include "ops/token_source.h"

DEVICE void quantize_activations(const TensorCoreArgs& args) {
    with_token_source(args, [&](const TokenSource& token) {
        if (thread_index() == 0) {
            *token.record = {1.0f, token.row};
        }
        const u32 spans = 4 * args.chunks;
        const u32 groups = spans * SPAN_GROUPS;
        ActivationSpan* const first_span = global<ActivationSpan>(args.narrowed) +
                                           u64{token.tile} * spans * args.tile_tokens + token.line;
        for (u32 first = warp_index() * WARP_SIZE; first < groups; first += thread_count()) {
            const u32 index = first + lane_index();
            ActivationRuns values = {};
            if (index < groups && !token.is_skipped) {
                values.load(args.product, token.activations, index * GROUP_WEIGHTS, 4);
            }
            quantize_group(values, first_span + index / SPAN_GROUPS * args.tile_tokens,
                           index % SPAN_GROUPS, index < groups);
        }
    });
}
