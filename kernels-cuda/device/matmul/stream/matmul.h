// Quantized weights times tiles of few tokens, as experts have them, on Hopper's tensor cores.
//
// Memory bounds these, and an item may be only three chunks long. So, unlike in wgmma.h, the loads
// never pause between items, nothing is read ahead of time to find a row's gain, and each item
// multiplies by no more of its tile than has tokens. A last warpgroup of producers does all the
// loading, which would otherwise take a quarter of each consumer's time.
//
//     shared memory   | activation stages | warp 0's weight stages | ... | items | barriers |
#pragma once

#include "matmul/gained_span.h"
#include "matmul/stream/rings.h"
#include "matmul/tile.h"

// An item's sums. Each chunk of a row has its own gain, and they are kept in units of the latest.
template <typename Format, int Tokens>
struct StreamedSums {
    using Rings = StreamRings<Format, Tokens>;
    TileSums<Tokens, 4> tile;
    Pair factors = {};
    // No gain is so much greater than an earlier one that the sums would overflow.
    static constexpr bool has_any_unit = Format::unit_divisor == 0;
    static constexpr float least_unit = has_any_unit ? LEAST_UNIT : 0x1p-48f;
    Pair least_units = {least_unit, least_unit};

    // Over the first `Width` tokens. `row_bits` has the low byte of where each side starts.
    template <int Width>
    DEVICE void multiply(const TensorCoreArgs& args, u32 row_bits, Rings& rings) {
        auto& sums = reinterpret_cast<float (&)[Width / 2]>(tile.registers);
        auto& [activations, weights] = rings;
        u32 chunk = 0;
#pragma unroll 1
        do {
            weights.await_full();
            const u8* const slot = weights.memory + weights.stage * Rings::strip_bytes +
                                   lane_index() / 4 * Rings::slot_bytes;
            const auto decode = [&](u32 side) {
                const u32 skew = Chunk<Format>::skew(row_bits >> 8 * side, chunk);
                return GainedSpan<Format>(slot + 8 * side * Rings::slot_bytes + skew,
                                          least_units.at[side]);
            };
            const GainedSpan<Format> rows[2] = {decode(0), decode(1)};
            weights.release();
            wgmma_wait<0>();
            pin_registers(sums);
            if (chunk > 0) {
                activations.release();
            }
            rescale(sums, rows);

            const u64 stage = wgmma_descriptor(
                activations.memory + activations.stage * Rings::activation_bytes, 0);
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
                activations.await_full();
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < run_steps; ++i) {
                    const int step = run * run_steps + i;
                    wgmma<Width, ElementFormat::F16>(
                        sums, own + 4 * i, step_descriptor(stage, Rings::group_bytes, step));
                }
                wgmma_commit();
                wgmma_wait<1>();
            }
        } while (++chunk < args.split_chunks);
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
DEVICE void consume(const StreamArgs& arguments, const ListedItem* items,
                    StreamBarriers& barriers) {
    const TensorCoreArgs& args = arguments.tiles;
    // The reduction puts the rings' places in uniform registers.
    StreamRings<Format, Tokens> rings(args, barriers, warp_max(warp_index()));
    // Worked out afresh, since no registers are left to hold any part of it.
    const auto own_pair = [&](const ListedItem& listed) {
        const u32 thread = settled(thread_index());
        return Strip(arguments, listed, thread / WARP_SIZE).pair(thread % WARP_SIZE / 4);
    };
#pragma unroll 1
    for (u32 index = 0;; ++index) {
        const ListedItem& listed = items[index];
        // The reduction shows the compiler that the whole warp branches one way.
        const u32 tokens = warp_max(listed.tile.lines);
        if (tokens == 0) {
            return;
        }
        if (warp_max(warp_index() >= listed.strips)) {
            // It is the block's last item.
#pragma unroll 1
            for (u32 chunk = 0; chunk < args.split_chunks; ++chunk) {
                rings.activations.await_full();
                rings.activations.release();
            }
            return;
        }
        const auto start = [&](u32 side) -> u32 {
            return weight_row(args.matmul, listed.weights_offset, own_pair(listed), side) +
                   listed.item.first_chunk * Chunk<Format>::bytes;
        };
        const u32 row_bits =
            Chunk<Format>::is_aligned ? 0 : settled(select_bytes(start(0), start(1), 0x40));
        StreamedSums<Format, Tokens> sums;
        if (tokens <= Tokens / 4) {
            sums.template multiply<Tokens / 4>(args, row_bits, rings);
        } else if (tokens <= Tokens / 2) {
            sums.template multiply<Tokens / 2>(args, row_bits, rings);
        } else if (tokens <= 3 * Tokens / 4) {
            sums.template multiply<3 * Tokens / 4>(args, row_bits, rings);
        } else {
            sums.template multiply<Tokens>(args, row_bits, rings);
        }
        const ListedItem own = listed;
        sums.tile.finish(args, own.item, own.tile, own_pair(own), TileLines<Tokens>(args, own.item),
                         sums.factors);
    }
}

template <typename Format, int Tokens>
DEVICE void matmul_stream(const StreamLaunch& launch) {
    const TensorCoreArgs& args = launch.arguments.tiles;
    using Rings = StreamRings<Format, Tokens>;

    pdl_launch_dependents();
    u8* const list = Rings::weights_of(args, args.row_warps);
    auto& barriers = *reinterpret_cast<StreamBarriers*>(list + LISTED_ITEMS * sizeof(ListedItem));
    barriers.prepare(args.row_warps);
    if (!args.matmul.constant_weights) {
        pdl_wait();
    }
    const ListedItem* const items = list_items(args, list, Rings::activation_bytes);
    block_barrier();

    // Passing through a shuffle shows the compiler that the whole warp has one value.
    const u32 warp = shuffle(warp_index(), 0);
    if (warp >= args.row_warps) {
        lower_registers<32>();
        if (is_elected()) {
            produce<Format, Tokens>(launch, items, barriers, warp - args.row_warps);
        }
        pdl_wait();
    } else {
        // Every warp starts with 128, and there are up to three warpgroups of these.
        raise_registers<160>();
        pdl_wait();
        consume<Format, Tokens>(launch.arguments, items, barriers);
    }
}
