// The rings of `matmul_stream`. The producers run ahead of the consumers, from one item into the
// next.
//
// All of a block's warps share a ring of activations, and each consumer warpgroup has a ring of
// weights. A stage is one chunk. Producer warp g brings the weights of warpgroup g, and group g of
// the activations.
#pragma once

#include "matmul/row_copies.h"
#include "matmul/stream/items.h"
#include "matmul/tensor_core/wgmma_args.h"
#include "warpgroups.h"

// TMA takes rows that are a multiple of 16 bytes apart. Where neighbouring pairs are not, every
// second, fourth or eighth is, and so pairs fall into that many classes, each with its own maps. A
// warp's eight pairs are of one class:
//
//     pair   0 1 2 3 ... 14 15 | 16 17 ...        with two classes
//     warp   0 1 0 1 ...  0  1 |  2  3 ...
struct StreamLaunch {
    TensorMap classes[8][2];
    StreamArgs arguments;
};

// One warp's 8 pairs.
struct Strip {
    u32 shift, index;

    DEVICE Strip(const StreamArgs& args, const ListedItem& listed, u32 warp)
        : shift(args.class_shift), index(listed.first_strip + warp) {}

    DEVICE u32 own_class() const {
        return index & ((1 << shift) - 1);
    }
    DEVICE u32 first_in_class() const {
        return 8 * (index >> shift);
    }
    DEVICE u32 pair(u32 own) const {
        return ((first_in_class() + own) << shift) + own_class();
    }
};

// `stream::MOST_STAGES`.
constexpr u32 MOST_STREAM_STAGES = 4;

struct StageBarriers {
    u64 full, empty;
};

// `stream::BARRIER_BYTES`.
struct StreamBarriers {
    StageBarriers activations[MOST_STREAM_STAGES];
    StageBarriers weights[GROUP_WARPS][MOST_STREAM_STAGES];

    // A block barrier must follow.
    DEVICE void prepare(u32 consumer_warps) {
        const u32 stage = thread_index() % MOST_STREAM_STAGES;
        const u32 ring = thread_index() / MOST_STREAM_STAGES;
        if (ring <= GROUP_WARPS) {
            const bool is_shared = ring == GROUP_WARPS;
            StageBarriers& own = is_shared ? activations[stage] : weights[ring][stage];
            barrier_init(&own.full, GROUP_WARPS);
            barrier_init(&own.empty, is_shared ? consumer_warps : GROUP_WARPS);
            barrier_publish();
        }
    }
};

// A warp's place in a ring.
struct StreamRing : RingPosition {
    u8* const memory;
    StageBarriers* const barriers;
    const u32 stages;

    DEVICE void await_full() const {
        barrier_wait(&barriers[stage].full, parity);
    }

    // In the first round, this waits for a phase that counts as having ended.
    DEVICE void await_empty() const {
        barrier_wait(&barriers[stage].empty, parity ^ 1);
    }

    // Every lane of a consumer has finished with the stage.
    DEVICE void release() {
        warp_arrive(barriers[stage].empty);
        advance();
    }

    DEVICE void advance() {
        RingPosition::advance(stages);
    }
};

template <typename Format, int Tokens>
struct StreamRings {
    static constexpr u32 group_bytes = Tokens * GROUP_LINE_BYTES;
    static constexpr u32 activation_bytes = SPAN_GROUPS * group_bytes;
    // A warp's strip has 8 slots for side 0 of its pairs, then 8 for side 1.
    static constexpr u32 slot_bytes = ROW_SLOT_BYTES<Format>;
    static constexpr u32 strip_bytes = 16 * slot_bytes;

    StreamRing activations, weights;

    static DEVICE u8* weights_of(const TensorCoreArgs& args, u32 warp) {
        return shared_memory() + args.activation_stages * activation_bytes +
               warp * args.weight_stages * strip_bytes;
    }

    // `warp` is the consumer, or the first of those that are served.
    DEVICE StreamRings(const TensorCoreArgs& args, StreamBarriers& barriers, u32 warp)
        : activations{{}, shared_memory(), barriers.activations, args.activation_stages},
          weights{{},
                  weights_of(args, warp),
                  barriers.weights[warp / GROUP_WARPS],
                  args.weight_stages} {}
};

// One lane of producer warp `own` does this.
template <typename Format, int Tokens>
DEVICE void produce(const StreamLaunch& launch, const ListedItem* listed, StreamBarriers& barriers,
                    u32 own) {
    static_assert(SPAN_GROUPS == GROUP_WARPS);
    using Rings = StreamRings<Format, Tokens>;
    const StreamArgs& args = launch.arguments;
    const u32 first_warp = GROUP_WARPS * own;
    Rings rings(args.tiles, barriers, first_warp);
    auto& [activations, weights] = rings;

    const auto request_weights = [&](u32 chunk) {
        weights.await_empty();
#pragma unroll 1
        for (u32 i = 0; i < GROUP_WARPS; ++i) {
            const Strip strip(args, *listed, first_warp + i);
            const auto lead = [&](int side) {
                return Chunk<Format>::is_aligned ? 0
                                                 : args.leads[side] >> 4 * strip.own_class() & 15;
            };
            u8* const slots =
                weights.memory + (i * weights.stages + weights.stage) * Rings::strip_bytes;
            copy_rows<Format>(launch.classes[strip.own_class()], slots, Rings::slot_bytes,
                              listed->matrix, strip.first_in_class(), chunk,
                              &weights.barriers[weights.stage].full, {lead(0), lead(1)});
        }
        weights.advance();
    };
#pragma unroll 1
    for (; listed->tile.lines > 0; ++listed) {
#pragma unroll 1
        for (u32 chunk = 0; chunk < args.tiles.split_chunks; ++chunk) {
            if (first_warp < listed->strips) {
                request_weights(listed->item.first_chunk + chunk);
            }
            pdl_wait();
            // Lines that only pad the tile keep what they held: their sums are never stored.
            activations.await_empty();
            const u32 group = own * Rings::group_bytes;
            bulk_copy(activations.memory + activations.stage * Rings::activation_bytes + group,
                      listed->activations + chunk * Rings::activation_bytes + group,
                      listed->tile.lines * GROUP_LINE_BYTES,
                      &activations.barriers[activations.stage].full);
            activations.advance();
        }
    }
}
