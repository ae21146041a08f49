// Weights of any format times many tokens, with mma.sync.
//
// It serves cards without wgmma, and narrow tiles on Hopper too. Those are bound by decoding, and
// here a block may have any number of warps: some take different rows, and `parts` of them share
// the same rows and take chunks in turn, so that any matrix keeps every SM busy.
//
//     shared memory   | activation stages | warp 0's weight stages | warp 1's ... |
//
// A step multiplies one stage of activations, and both rings share its group of copies. One block
// computes one tile.
#pragma once

#include "matmul/weight_ring.h"
#include <sm75.h>

// Multiplies one group of k. `tile` is laid out as convert.h describes.
template <typename Format, int Tokens, int Strips>
DEVICE void multiply_group(TileSums<Tokens> (&sums)[Strips], const Fragments (&fragments)[Strips],
                           const u8* tile) {
    const u32 line = lane_index() % 8;
#pragma unroll
    for (u32 half = 0; half < 2; ++half) {
        const u8* const piece =
            tile + line * GROUP_LINE_BYTES + ((4 * half + lane_index() / 8) ^ line) * 16;
#pragma unroll
        for (u32 column = 0; column < Tokens / 8; ++column) {
            u32 b[4];
            load_matrices(b, piece + column * 8 * GROUP_LINE_BYTES);
#pragma unroll
            for (u32 i = 0; i < 2 * Strips; ++i) {
                const u32 step = i / Strips, strip = i % Strips;
                mma<OPERANDS<Format>>(sums[strip].registers + 4 * column,
                                      fragments[strip] + 8 * half + 4 * step, b + 2 * step);
            }
        }
    }
}

// Adds the sums of the other parts, in order, to those of part 0. The rings are no longer in use.
template <int Tokens>
DEVICE void sum_parts(const TensorCoreArgs& args, TileSums<Tokens>& sums) {
    const u32 part_threads = args.row_warps * WARP_SIZE;
    float* const exchange = reinterpret_cast<float*>(shared_memory()) + thread_index();
    block_barrier();
#pragma unroll
    for (u32 i = 0; i < Tokens / 2; ++i) {
        exchange[i * thread_count()] = sums.registers[i];
    }
    block_barrier();
    for (u32 part = 1; part < args.parts && thread_index() < part_threads; ++part) {
#pragma unroll
        for (u32 i = 0; i < Tokens / 2; ++i) {
            sums.registers[i] += exchange[i * thread_count() + part * part_threads];
        }
    }
}

// A stage of activations holds `StageGroups` groups for each part. With several parts, that is a
// whole chunk, and a warp has one strip of rows. With two strips it reads the activations from
// shared memory half as often, which is what bounds wide tiles.
template <typename Format, int Tokens, int StageGroups, int Strips>
DEVICE void matmul_mma(const TensorCoreArgs& args) {
    using Operand = ChunkOperand<Format>;
    constexpr u32 group_bytes = Tokens * GROUP_LINE_BYTES;
    constexpr u32 part_bytes = StageGroups * group_bytes;
    constexpr u32 chunk_bytes = Operand::groups * group_bytes;

    pdl_launch_dependents();
    if (!args.matmul.constant_weights) {
        pdl_wait();
    }
    if (block_index() >= live_tiles(args) * args.row_tiles * args.splits) {
        return;
    }
    WorkItem item(args, block_index());
    const u32 part = Strips > 1 ? 0 : warp_index() / args.row_warps;
    const u32 stage_bytes = args.parts * part_bytes;
    const u32 in_flight = args.activation_stages - 1;

    // The first weights join the first group of activations.
    WeightRing<Format, Strips> weights(args,
                                       shared_memory() + args.activation_stages * stage_bytes);
    weights.start(item);
#pragma unroll 1
    for (u32 i = 0; i < args.weight_stages; ++i) {
        weights.request(item.first_chunk + i * args.parts + part);
    }
    pdl_wait();

    u64 source =
        args.converted + (u64{item.token_tile} * args.chunks + item.first_chunk) * chunk_bytes;
    u32 unrequested = item.chunks * chunk_bytes;
    u32 writing = 0;
    const auto request_activations = [&] {
        const u32 bytes = lesser(stage_bytes, unrequested);
        u8* const stage = shared_memory() + writing * stage_bytes;
#pragma unroll 1
        for (u32 first = 16 * thread_index(); first < bytes; first += 64 * thread_count()) {
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                const u32 offset = first + i * 16 * thread_count();
                copy_async_if(offset < bytes, stage + offset, source + offset);
            }
        }
        source += bytes;
        unrequested -= bytes;
        writing = next_in_ring(writing, args.activation_stages);
    };
#pragma unroll 1
    for (u32 i = 0; i < in_flight; ++i) {
        request_activations();
        commit_copies();
    }

    TileSums<Tokens> sums[Strips];
    TileLines<Tokens> lines(args, item);
    u32 reading = 0;
    // Waits for the next stage, and refills the one that every warp has now finished with.
    const auto take_stage = [&] {
        await_stage(in_flight);
        block_barrier();
        request_activations();
        const u8* const stage = shared_memory() + reading * stage_bytes + part * part_bytes;
        reading = next_in_ring(reading, args.activation_stages);
        return stage;
    };

#pragma unroll 1
    for (u32 done = 0; done < item.chunks; done += args.parts) {
        const u32 chunk = item.first_chunk + done + part;
        const u8* stage = take_stage();
        if (StageGroups == Operand::groups && done + part >= item.chunks) {
            break;
        }
        const Operand operands[2] = {weights.operand(chunk), weights.operand(chunk, Strips - 1)};
        Fragments fragments[2][Strips];
        const auto dequantize = [&](int group) {
#pragma unroll
            for (int strip = 0; strip < Strips; ++strip) {
                operands[strip].dequantize(group, fragments[group % 2][strip]);
            }
        };
        dequantize(0);
#pragma unroll
        for (int group = 0; group < Operand::groups; ++group) {
            if (group > 0 && group % StageGroups == 0) {
                stage = take_stage();
            }
            if (group == 0) {
                weights.request(chunk + args.weight_stages * args.parts);
            }
            if (group % StageGroups == StageGroups - 1) {
                commit_copies();
            }
            // With no branch between them, dequantizing the next group fills the waits for this
            // one.
            if (group + 1 < Operand::groups) {
                dequantize(group + 1);
            }
            multiply_group<Format>(sums, fragments[group % 2],
                                   stage + group % StageGroups * group_bytes);
        }
    }

    if (Strips == 1 && StageGroups == Operand::groups && args.parts > 1) {
        sum_parts(args, sums[0]);
    }
    if (part == 0) {
        // Two strips leave no registers to hold these through the loop.
        if (Strips > 1) {
            item = {args, settled(block_index())};
            lines = {args, item};
        }
#pragma unroll 1
        for (u32 strip = 0; strip < Strips; ++strip) {
            const u32 pair = own_pair(args, item, strip, Strips);
            sums[0].template finish<Format>(args, item, pair, lines, weights.gains(strip));
            sums[0] = sums[Strips - 1];
        }
    }
}
