// Gathers a routed matmul's planes into tiles of one expert each, on the device.
#pragma once

#include "matmul/token_tiles.h"

// One block runs a counting sort, with a last bucket for planes that name no expert. The order
// within a bucket varies between runs, which no result depends on.
DEVICE void sort_routes(const TensorCoreArgs& args) {
    const MatmulArgs& matmul = args.matmul;
    pdl_launch_dependents();
    const u32 buckets = matmul.experts + 1;
    u32* const counts = reinterpret_cast<u32*>(shared_memory());
    u32* const next_lines = counts + buckets;
    for (u32 bucket = thread_index(); bucket < buckets; bucket += thread_count()) {
        counts[bucket] = 0;
    }
    block_barrier();
    pdl_wait();

    const auto for_planes = [&](auto visit) {
        constexpr u32 in_flight = 8;
        // Stepping with a carry spares this lone block a division for each plane.
        const Plane step = Plane::at(matmul, thread_count());
        Plane plane = Plane::at(matmul, thread_index());
        for (u32 first = thread_index(); first < matmul.planes;
             first += in_flight * thread_count()) {
            u32 experts[in_flight];
#pragma unroll
            for (u32 i = 0; i < in_flight; ++i) {
                const bool exists = first + i * thread_count() < matmul.planes;
                experts[i] = *global<const u32>((exists ? plane : Plane{}).row(matmul.routes, 0));
                const bool carries = plane.channel + step.channel >= matmul.channels;
                plane.channel += step.channel - (carries ? matmul.channels : 0);
                plane.sample += step.sample + carries;
            }
#pragma unroll
            for (u32 i = 0; i < in_flight; ++i) {
                if (first + i * thread_count() < matmul.planes) {
                    visit(first + i * thread_count(), lesser(experts[i], matmul.experts));
                }
            }
        }
    };
    for_planes([&](u32, u32 bucket) { atomic_add(&counts[bucket], 1); });
    block_barrier();

    // Each warp takes runs of buckets, and adds up the tiles of all earlier ones for itself.
    const auto tiles_of = [&](u32 bucket) {
        return bucket < buckets ? divide_up(counts[bucket], args.tile_tokens) : 0;
    };
    for (u32 first = warp_index() * WARP_SIZE; first < buckets; first += thread_count()) {
        u32 earlier = 0;
        for (u32 bucket = lane_index(); bucket < first; bucket += WARP_SIZE) {
            earlier += tiles_of(bucket);
        }
        const u32 bucket = first + lane_index();
        const u32 own = tiles_of(bucket);
        const u32 first_tile = warp_sum(earlier) + warp_running_sum(own) - own;
        for (u32 i = 0; i < own; ++i) {
            *expert_tile(args, first_tile + i) = {
                bucket < matmul.experts ? bucket : NO_EXPERT,
                lesser(counts[bucket] - i * args.tile_tokens, args.tile_tokens)};
        }
        if (bucket < buckets) {
            next_lines[bucket] = first_tile * args.tile_tokens;
        }
        if (bucket == buckets - 1) {
            *expert_tile_count(args) = first_tile + own;
            *first_skipped_line(args) = first_tile * args.tile_tokens;
        }
    }
    block_barrier();
    for_planes([&](u32 plane, u32 bucket) {
        *plane_line(args, plane) = atomic_add(&next_lines[bucket], 1);
    });
}
