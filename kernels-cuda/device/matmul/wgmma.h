// Weights of any format times many tokens, on Hopper's tensor cores.
//
// The weights are wgmma's A operand, which may come from registers: each warp stages its own 16
// rows in GGUF layout and dequantizes one group of 64 k while the tensor cores multiply the last.
// The activations, converted beforehand (convert.h), are the B operand. They arrive by bulk copy in
// a ring that the whole block shares, and that its first warp refills.
//
//     shared memory   | activation stages | warp 0's weight stages | warp 1's ... | barriers |
//
// Blocks stay resident and take tiles in turn. The next tile's loads start before the epilogue.
#pragma once

#include "matmul/row_copies.h"
#include "matmul/tensor_core/wgmma_args.h"
#include "matmul/weight_ring.h"
#include "warpgroups.h"
#include <fence.h>

// The block's ring of activations. Each stage has a barrier for being full and one for being free.
template <u32 StageBytes>
struct ActivationRing {
    const u32 stages;
    u64* const barriers;
    // Passing through a shuffle shows the compiler that the whole warp branches one way.
    const bool is_refiller = shuffle(warp_index(), 0) == 0;
    RingPosition reading;
    RingPosition writing;
    u32 previous = 0;
    u64 source;
    u32 unrequested;

    DEVICE ActivationRing(u32 stages, u8* barrier_memory)
        : stages(stages), barriers(reinterpret_cast<u64*>(barrier_memory)) {
        if (thread_index() < stages) {
            barrier_init(full(thread_index()), 1);
            barrier_init(vacant(thread_index()), warp_count());
            barrier_publish();
        }
        block_barrier();
    }

    DEVICE void start(u64 first, u32 count) {
        source = first;
        unrequested = count;
#pragma unroll 1
        for (u32 i = 0; i < stages; ++i) {
            refill();
        }
    }

    // Requests the next stage, as soon as every warp has released the one that it replaces.
    DEVICE void refill() {
        if (is_refiller && unrequested > 0) {
            barrier_wait(vacant(writing.stage), writing.parity ^ 1);
            if (lane_index() == 0) {
                bulk_copy(shared_memory() + writing.stage * StageBytes, source, StageBytes,
                          full(writing.stage));
            }
            warp_barrier();
            writing.advance(stages);
            source += StageBytes;
            --unrequested;
        }
    }

    // Waits until the current stage is full, and returns it.
    DEVICE const u8* current() const {
        barrier_wait(full(reading.stage), reading.parity);
        return shared_memory() + reading.stage * StageBytes;
    }

    DEVICE void advance() {
        previous = reading.stage;
        reading.advance(stages);
    }

    DEVICE void release_previous() {
        if (lane_index() == 0) {
            barrier_arrive(vacant(previous));
        }
    }

  private:
    DEVICE u64* full(u32 stage) const {
        return barriers + 2 * stage;
    }
    DEVICE u64* vacant(u32 stage) const {
        return barriers + 2 * stage + 1;
    }
};

// A warp's ring of weights, which TMA fills if it can describe them.
template <typename Format>
struct HopperWeights : WeightRing<Format> {
    using Ring = WeightRing<Format>;
    using Ring::args;

    const u32 warp = shuffle(warp_index(), 0);
    u8* const warp_slots;
    const TensorMap (&sides)[2];
    RowCopies copies;
    u32 matrix;
    u32 first_pair;

    DEVICE HopperWeights(const Mapped<WgmmaArgs>& launch, u8* memory, u8* barriers)
        : Ring(launch.arguments.tiles, memory), warp_slots(memory + warp * Ring::warp_bytes(args)),
          sides(launch.sides), copies(barriers, warp) {
        copies.prepare();
    }

    DEVICE void start(const WorkItem& item) {
        Ring::start(item);
        matrix = TokenTile(args, item.token_tile).plane.matrix(args.matmul);
        first_pair = (item.row_tile * args.row_warps + warp) * 8;
#pragma unroll 1
        for (u32 i = 0; i < args.weight_stages; ++i) {
            request(item.first_chunk + i);
        }
    }

    DEVICE void request(u32 chunk) {
        if (!args.matmul.has_maps) {
            Ring::request(chunk);
            commit_copies();
            return;
        }
        warp_barrier();
        if (chunk < this->end_chunk) {
            copies.template request<Format>(sides, this->stage,
                                            warp_slots + this->stage * 16 * args.slot_bytes,
                                            args.slot_bytes, matrix, first_pair, chunk);
        }
        this->stage = next_in_ring(this->stage, args.weight_stages);
    }

    DEVICE void await() {
        args.matmul.has_maps ? copies.await(this->stage) : await_stage(args.weight_stages);
    }
};

// A stage of activations holds `StageGroups` groups for `Tokens` tokens.
template <typename Format, int Tokens, int StageGroups>
DEVICE void matmul_wgmma(const Mapped<WgmmaArgs>& launch) {
    const TensorCoreArgs& args = launch.arguments.tiles;
    const Overlap overlap = launch.arguments.overlap;
    using Operand = ChunkOperand<Format>;
    constexpr u32 group_bytes = Tokens * GROUP_LINE_BYTES;
    constexpr u32 stage_bytes = StageGroups * group_bytes;
    constexpr u32 chunk_stages = Operand::groups / StageGroups;
    // A stage is released during the first group of the next. Refilling it a group later than that
    // seldom has to wait for the other warps.
    constexpr u32 refill_lag = StageGroups == 1 ? 2 : 1;

    if (overlap != Overlap::Leader) {
        pdl_launch_dependents();
    }
    u8* const weight_memory = shared_memory() + args.activation_stages * stage_bytes;
    u8* const barriers = weight_memory + warp_count() * WeightRing<Format>::warp_bytes(args);
    HopperWeights<Format> weights(launch, weight_memory, barriers + 16 * args.activation_stages);
    ActivationRing<stage_bytes> activations(args.activation_stages, barriers);
    const auto start_activations = [&](const WorkItem& item) {
        const u64 chunk = u64{item.token_tile} * args.chunks + item.first_chunk;
        activations.start(args.converted + chunk * chunk_stages * stage_bytes,
                          item.chunks * chunk_stages);
    };

    if (overlap == Overlap::Follower) {
        fence_card();
    } else if (!args.matmul.constant_weights) {
        pdl_wait();
    }
    const u32 items = live_tiles(args) * args.row_tiles * args.splits;
    if (block_index() >= items) {
        return;
    }
    WorkItem item(args, block_index());
    weights.start(item);
    if (overlap != Overlap::Follower) {
        pdl_wait();
    }
    if (overlap == Overlap::Leader) {
        pdl_launch_dependents();
    }
    start_activations(item);

    for (u32 index = block_index(); index < items; index += block_count()) {
        TileSums<Tokens> sums;
        // The tensor cores read one set while the other is written.
        Fragments fragments[2];
        pin_registers(sums.registers);
#pragma unroll 1
        for (u32 done = 0; done < item.chunks; ++done) {
            weights.await();
            const Operand operand = weights.operand(item.first_chunk + done);
#pragma unroll
            for (int group = 0; group < Operand::groups; ++group) {
                const u32 stages_done = done * chunk_stages + group / StageGroups;
                operand.dequantize(group, fragments[group % 2]);
                pin_registers(fragments[group % 2]);
                // Every group waits, even for a stage known to be full. Without that branch ptxas
                // sinks the dequantizing between the wgmmas and then runs them one at a time.
                const u8* const tile = activations.current() + group % StageGroups * group_bytes;
                wgmma_fence();
#pragma unroll
                for (int step = 0; step < 4; ++step) {
                    wgmma<Tokens, OPERANDS<Format>>(sums.registers, fragments[group % 2] + 4 * step,
                                                    wgmma_descriptor(tile, step));
                }
                wgmma_commit();

                if (group == 0) {
                    weights.request(item.first_chunk + done + args.weight_stages);
                }
                if (group % StageGroups == StageGroups - 1 && stages_done >= refill_lag) {
                    activations.refill();
                }
                wgmma_wait<1>();
                if (group % StageGroups == 0 && stages_done > 0) {
                    activations.release_previous();
                }
                if (group % StageGroups == StageGroups - 1) {
                    activations.advance();
                }
            }
        }

        const TileLines<Tokens> lines(args, item);
        wgmma_wait<0>();
        pin_registers(sums.registers);
        activations.release_previous();

        const WorkItem finished = item;
        const Pair gains = weights.gains();
        if (index + block_count() < items) {
            item = WorkItem(args, index + block_count());
            weights.start(item);
            start_activations(item);
        }
        sums.template finish<Format>(args, finished, own_pair(args, finished), lines, gains);
    }
    if (overlap == Overlap::Follower) {
        pdl_wait();
    }
}
