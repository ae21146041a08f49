// The rings of `matmul_stream`. Each runs ahead of the multiplying, from one item into the next.
#pragma once

#include "matmul/row_copies.h"
#include "matmul/stream/items.h"
#include "matmul/tensor_core/wgmma_args.h"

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

// A warp's weights. A stage has 8 slots for side 0 of its pairs, then 8 for side 1.
template <typename Format>
struct StreamedWeights {
    static constexpr u32 slot_bytes = ROW_SLOT_BYTES<Format>;
    static constexpr u32 stage_bytes = 16 * slot_bytes;

    const StreamLaunch& launch;
    const TensorCoreArgs& args = launch.arguments.tiles;
    const ListedItem* const items;
    // Passing through a shuffle shows the compiler that the whole warp has one value.
    const u32 warp = shuffle(warp_index(), 0);
    u8* const slots;
    RowCopies copies;
    // The next chunk to request, of which item.
    u32 item = 0;
    u32 done = 0;
    u32 stage = 0;

    DEVICE StreamedWeights(const StreamLaunch& launch, const ListedItem* items, u8* memory,
                           u8* barriers)
        : launch(launch), items(items), slots(memory + warp * args.weight_stages * stage_bytes),
          copies(barriers, warp) {
        copies.prepare();
    }

    DEVICE u32 own_pair(const ListedItem& listed) const {
        const u32 shift = launch.arguments.class_shift;
        return ((first_in_class(listed) + lane_index() / 4) << shift) + own_class(listed);
    }

    DEVICE u32 own_class(const ListedItem& listed) const {
        return (listed.first_strip + warp) & ((1 << launch.arguments.class_shift) - 1);
    }

    DEVICE u32 first_in_class(const ListedItem& listed) const {
        return 8 * ((listed.first_strip + warp) >> launch.arguments.class_shift);
    }

    DEVICE u64 row(const ListedItem& listed, u32 side) const {
        return weight_row(args.matmul, listed.weights_offset, own_pair(listed), side);
    }

    // Starts copying the next chunk, if there is one, over the current stage, and moves on.
    DEVICE void request() {
        warp_barrier();
        const ListedItem& listed = items[item];
        if (listed.tile.lines > 0) {
            const u32 chunk = listed.item.first_chunk + done;
            u8* const own = slots + stage * stage_bytes;
            if (launch.arguments.has_maps) {
                const u32 index = own_class(listed);
                const auto lead = [&](int side) {
                    return Chunk<Format>::is_aligned
                               ? 0
                               : launch.arguments.leads[side] >> 4 * index & 15;
                };
                copies.template request<Format>(launch.classes[index], stage, own, slot_bytes,
                                                listed.matrix, first_in_class(listed), chunk,
                                                {lead(0), lead(1)});
            } else {
                const u64 rows[2] = {row(listed, 0), row(listed, 1)};
                Chunk<Format>::stage(own + lane_index() / 4 * slot_bytes, 8 * slot_bytes, rows,
                                     args.matmul.depth, chunk, 4, lane_index() % 4);
            }
            done = next_in_ring(done, args.split_chunks);
            item += done == 0;
        }
        if (!launch.arguments.has_maps) {
            commit_copies();
        }
        stage = next_in_ring(stage, args.weight_stages);
    }

    // Waits for the current stage, and gives the slot of side 0 of this lane's pair.
    DEVICE const u8* await() {
        launch.arguments.has_maps ? copies.await(stage) : await_stage(args.weight_stages);
        return slots + stage * stage_bytes + lane_index() / 4 * slot_bytes;
    }
};

// The block's activations, a chunk to a stage. The last warp to leave a stage refills it, so none
// waits for another.
template <int Tokens>
struct StreamedActivations {
    static constexpr u32 group_bytes = Tokens * GROUP_LINE_BYTES;
    static constexpr u32 stage_bytes = SPAN_GROUPS * group_bytes;

    struct Control {
        u64 full;
        u32 departures;
        // What it holds, counted through the chunks of all the block's items.
        u32 position;
    };

    const TensorCoreArgs& args;
    const ListedItem* const items;
    Control* const controls;
    u32 stage = 0;
    u32 parity = 0;

    // A block barrier must follow.
    DEVICE StreamedActivations(const TensorCoreArgs& args, const ListedItem* items, u8* memory)
        : args(args), items(items), controls(reinterpret_cast<Control*>(memory)) {
        if (thread_index() < args.activation_stages) {
            barrier_init(&controls[thread_index()].full, SPAN_GROUPS);
            barrier_publish();
        }
    }

    DEVICE void start() const {
        if (thread_index() < args.activation_stages) {
            fill(thread_index(), thread_index());
        }
    }

    DEVICE const u8* await() const {
        barrier_wait(&controls[stage].full, parity);
        return shared_memory() + stage * stage_bytes;
    }

    // The warp's wgmmas have finished with the current stage.
    DEVICE void release() {
        if (is_elected() && atomic_add(&controls[stage].departures, 1) == args.row_warps - 1) {
            fill(stage, controls[stage].position + args.activation_stages);
        }
        warp_barrier();
        stage = next_in_ring(stage, args.activation_stages);
        parity ^= stage == 0;
    }

  private:
    // Lines that only pad the tile keep what they held: their sums are never stored.
    DEVICE void fill(u32 index, u32 position) const {
        controls[index].departures = 0;
        controls[index].position = position;
        const ListedItem& listed = items[position / args.split_chunks];
        if (listed.tile.lines > 0) {
            const u64 source = listed.activations + position % args.split_chunks * stage_bytes;
            const u32 bytes = listed.tile.lines * GROUP_LINE_BYTES;
#pragma unroll
            for (u32 group = 0; group < SPAN_GROUPS; ++group) {
                bulk_copy(shared_memory() + index * stage_bytes + group * group_bytes,
                          source + group * group_bytes, bytes, &controls[index].full);
            }
        }
    }
};
