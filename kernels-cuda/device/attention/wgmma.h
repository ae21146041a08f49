// Attention for many tokens on Hopper's tensor cores, for heads of up to `Size` values.
//
// Each warpgroup has 64 rows. It multiplies a tile of K together with the tile of V before it, and
// then takes the softmax, for about as long. If a block has two, they take turns at the tensor
// cores (arXiv:2407.08608), because they meet the block's barrier at different points of that loop:
//
//     warpgroup 0   | Q K[n + 1], P[n] V[n]    softmax: P[n + 1]     |
//     warpgroup 1   | softmax: P[n]            Q K[n + 1], P[n] V[n] |
//     copies        | K[n + 2], V[n + 2]                             |
//
// So the ring has three stages, each a tile of K and one of V.
#pragma once

#include "attention/softmax.h"
#include "attention/tiles.h"

template <int Size, bool Bf16, int Keys, int Warps>
struct HopperAttention {
    using Tiles = CacheTiles<Size, Keys, Warps * WARP_SIZE>;
    static constexpr u32 stage_bytes = 2 * Tiles::bytes;

    const AttentionArgs& args;
    const RowTile tile = RowTile::own(args);
    WarpRows<Size, Bf16> rows{args, tile, WARP_ROWS * warp_index(), 3 * stage_bytes};
    const Tiles tiles{args, tile};
    float scores[Keys / 2] = {};
    u32 weights[Keys / 4] = {};

    static DEVICE u32 after(u32 stage) {
        return stage == 2 * stage_bytes ? 0 : stage + stage_bytes;
    }

    // V is a group of its own, as it is needed a step later than K.
    DEVICE void request(KeyTile keys, u32 stage) const {
        tiles.template request<false>(keys, shared_memory() + stage, [] { commit_copies(); });
    }

    template <int Pending>
    static DEVICE void await_tiles() {
        await_copies<Pending>();
        publish_copies();
        block_barrier();
    }

    DEVICE void start_keys(u32 stage) {
        const u8* const keys = shared_memory() + stage;
        pin_registers(scores);
        wgmma_fence();
        wgmma_with<Keys, Bf16, false, false>(scores, rows.queries, wgmma_descriptor(keys, 0));
#pragma unroll
        for (int step = 1; step < Size / 16; ++step) {
            const u64 b = wgmma_descriptor(keys + step / 4 * Tiles::panel_bytes, step % 4);
            wgmma_with<Keys, Bf16, true, false>(scores, rows.queries + 4 * step, b);
        }
        wgmma_commit();
    }

    DEVICE void start_values(u32 stage) {
        const u8* const values = shared_memory() + stage + Tiles::bytes;
        rows.correct();
        pin_registers(rows.sums);
        pin_registers(weights);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < Keys / 16; ++step) {
            const u64 b =
                transposed_descriptor(values + Tiles::offset(16 * step, 0), Tiles::panel_bytes);
            wgmma_with<Size, Bf16, true, true>(rows.sums, weights + 4 * step, b);
        }
        wgmma_commit();
    }

    DEVICE void await_wgmma() {
        wgmma_wait<0>();
        pin_registers(rows.sums);
        pin_registers(weights);
        pin_registers(scores);
    }

    DEVICE void run() {
        auto walk = scanned_walk(args, tile);
        // Passing through a shuffle shows the compiler that the whole warp branches one way.
        const bool is_late = Warps > 4 && shuffle(warp_index(), 0) >= 4;
        KeyTile keys, next;
        u32 stage = 0;
        rows.load_queries(args, tile, [&] {
#pragma unroll 1
            for (u32 i = 0; i < 2; ++i) {
                keys = next;
                request(next = walk.next(args), i * stage_bytes);
            }
        });
        if (!keys.exists()) {
            return;
        }
        pin_registers(rows.queries);
        await_tiles<3>();
        start_keys(stage);
        await_wgmma();
        for (;; stage = after(stage)) {
            const KeyTile last = walk.next(args);
            if (is_late) {
                await_tiles<1>();
                request(last, after(after(stage)));
            }
            rows.weigh(args, keys, scores);
            rows.convert(scores, weights);
            if (!is_late) {
                await_tiles<1>();
            }
            if (!next.exists()) {
                break;
            }
            start_keys(after(stage));
            if (!is_late) {
                request(last, after(after(stage)));
            }
            start_values(stage);
            await_wgmma();
            keys = next;
            next = last;
        }
        start_values(stage);
        await_wgmma();
    }
};

template <int Size, bool Bf16, int Keys, int Warps>
DEVICE void attention_wgmma(const AttentionArgs& args) {
    pdl_launch_dependents();
    HopperAttention<Size, Bf16, Keys, Warps> block{args};
    pdl_wait();
    block.run();
    // There are no registers to hold the tile through the loop.
    block.rows.finish(args, RowTile::own(args, settled(block_index())));
}
