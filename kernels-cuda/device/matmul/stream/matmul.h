// Quantized weights times tiles of few tokens, as experts have them, on Hopper's tensor cores.
//
// Memory bounds these, and an item may be only three chunks long. So, unlike in wgmma.h, the loads
// never pause between items, nothing is read ahead of time to find a row's gain, and each item
// multiplies by no more of its tile than has tokens.
//
//     shared memory   | activation stages | warp 0's weight stages | ... | items | barriers |
#pragma once

#include "matmul/gained_span.h"
#include "matmul/stream/rings.h"
#include "matmul/tile.h"

// An item's sums. Each chunk of a row has its own gain, and they are kept in units of the latest.
template <typename Format, int Tokens>
struct StreamedSums {
    TileSums<Tokens, 4> tile;
    Pair factors = {};
    // No gain is so much greater than an earlier one that the sums would overflow.
    static constexpr bool has_any_unit = Format::unit_divisor == 0;
    static constexpr float least_unit = has_any_unit ? LEAST_UNIT : 0x1p-48f;
    Pair least_units = {least_unit, least_unit};

    // Over the first `Width` tokens.
    template <int Width>
    DEVICE void multiply(const ListedItem& listed, StreamedWeights<Format>& weights,
                         StreamedActivations<Tokens>& activations) {
        auto& sums = reinterpret_cast<float (&)[Width / 2]>(tile.registers);
        // What the skews depend on.
        const u32 start = listed.item.first_chunk * Chunk<Format>::bytes;
        const u32 row_bits = settled(
            select_bytes(weights.row(listed, 0) + start, weights.row(listed, 1) + start, 0x40));
        u32 chunk = 0;
#pragma unroll 1
        do {
            const u8* const slot = weights.await();
            const auto decode = [&](u32 side) {
                const u32 skew = Chunk<Format>::skew(row_bits >> 8 * side, chunk);
                return GainedSpan<Format>(slot + 8 * side * weights.slot_bytes + skew,
                                          least_units.at[side]);
            };
            const GainedSpan<Format> rows[2] = {decode(0), decode(1)};
            wgmma_wait<0>();
            pin_registers(sums);
            if (chunk > 0) {
                activations.release();
            }
            rescale(sums, rows);

            // The tensor cores read one set while the other is written.
            u32 fragments[2][4 * run_steps];
#pragma unroll
            for (int run = 0; run < 16 / run_steps; ++run) {
                auto& own = fragments[run % 2];
#pragma unroll
                for (int i = 0; i < 4 * run_steps; ++i) {
                    own[i] = rows[i % 2].pair(run * run_steps + i / 4, i / 2 % 2);
                }
                pin_registers(own);
                // As in wgmma.h, the branch of this wait keeps the dequantizing where it is.
                const u8* const stage = activations.await();
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < run_steps; ++i) {
                    const int step = run * run_steps + i;
                    const u8* const group = stage + step / 4 * activations.group_bytes;
                    wgmma<Width, ElementFormat::F16>(sums, own + 4 * i,
                                                     wgmma_descriptor(group, step % 4));
                }
                wgmma_commit();
                // Any sooner, there would be no registers for the addresses.
                if (run == 3) {
                    weights.request();
                }
                wgmma_wait<1>();
            }
        } while (++chunk < weights.args.split_chunks);
        wgmma_wait<0>();
        pin_registers(sums);
        activations.release();
    }

  private:
    // Steps of 16 in one group of wgmmas. More would spill.
    static constexpr int run_steps = 2;

    template <int Count>
    DEVICE void rescale(float (&sums)[Count], const GainedSpan<Format> (&rows)[2]) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const float ratio = fast_divide(factors.at[side], rows[side].factor);
#pragma unroll
            for (int i = 0; i < Count / 2; ++i) {
                sums[i / 2 * 4 + i % 2 + 2 * side] *= ratio;
            }
            factors.at[side] = rows[side].factor;
            if constexpr (has_any_unit) {
                least_units.at[side] = fmaxf(least_units.at[side], rows[side].unit * 0x1p-64f);
            }
        }
        pin_registers(sums);
    }
};

template <typename Format, int Tokens>
DEVICE void matmul_stream(const StreamLaunch& launch) {
    const TensorCoreArgs& args = launch.arguments.tiles;
    using Weights = StreamedWeights<Format>;
    using Activations = StreamedActivations<Tokens>;

    pdl_launch_dependents();
    u8* const weight_memory = shared_memory() + args.activation_stages * Activations::stage_bytes;
    u8* const list = weight_memory + args.row_warps * args.weight_stages * Weights::stage_bytes;
    u8* const barriers = list + LISTED_ITEMS * sizeof(ListedItem);
    if (!args.matmul.constant_weights) {
        pdl_wait();
    }
    const ListedItem* const items = list_items(args, list, Activations::stage_bytes);
    Activations activations(args, items, barriers);
    Weights weights(launch, items, weight_memory, barriers + 16 * args.activation_stages);
    block_barrier();
#pragma unroll 1
    for (u32 stage = 0; stage < args.weight_stages; ++stage) {
        weights.request();
    }
    pdl_wait();
    activations.start();

#pragma unroll 1
    for (u32 index = 0;; ++index) {
        const ListedItem& listed = items[index];
        // The reduction shows the compiler that the whole warp branches one way.
        const u32 tokens = warp_max(listed.tile.lines);
        if (tokens == 0) {
            return;
        }
        StreamedSums<Format, Tokens> sums;
        if (tokens <= Tokens / 4) {
            sums.template multiply<Tokens / 4>(listed, weights, activations);
        } else if (tokens <= Tokens / 2) {
            sums.template multiply<Tokens / 2>(listed, weights, activations);
        } else if (tokens <= 3 * Tokens / 4) {
            sums.template multiply<3 * Tokens / 4>(listed, weights, activations);
        } else {
            sums.template multiply<Tokens>(listed, weights, activations);
        }
        const ListedItem own = listed;
        sums.tile.finish(args, own.item, own.tile, weights.own_pair(own),
                         TileLines<Tokens>(args, own.item), sums.factors);
    }
}
