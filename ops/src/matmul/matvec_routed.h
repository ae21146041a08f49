// `matvec` for the experts of a few tokens.
//
// No weight can be requested before the routes are known, and activations that follow a burst of
// weights wait for all of it. So a block loads its route and the activations together, and converts
// those before it requests a weight.
#pragma once

#include "matmul/matvec.h"

template <typename Format>
DEVICE void matvec_routed(const MatVecArgs& args) {
    const MatmulArgs& matmul = args.matmul;
    // The divisions are done while the last kernel ends.
    const u32 index = settled(block_index() / args.blocks_per_group);
    const Plane plane = Plane::at(matmul, index);
    MatVecGroup<1> group(block_index() - index * args.blocks_per_group);
    group.plane = {settled(plane.channel), settled(plane.sample)};

    pdl_wait();
    const u32 route = *global<const u32>(group.plane.row(matmul.routes, 0));
    u8* const spans =
        shared_memory() + warp_count() * args.stages * WARP_SIZE / 2 * args.slot_bytes;
    quantize_group(matmul, group, reinterpret_cast<ActivationSpan*>(spans));

    // Nothing has had to wait for the route until here.
    const u32 expert = settled(route);
    group.plane.expert = expert < matmul.experts ? expert : NO_EXPERT;
    group.weights_offset = group.plane.weights_offset(matmul);
    multiply_rows<Format, false>(args, group);
}
