// Attention with mma.sync, for heads of up to `Size` values.
//
// A team of threads goes through tiles of keys with a ring of stages, each a tile of K and one of
// V. In attention_prefill the team is the block, and each warp has rows of its own. In
// attention_decode there are only 16 rows, so each warp is a team with keys of its own, and meets
// the others only to merge at the end.
#pragma once

#include "attention/softmax.h"
#include "attention/tiles.h"

template <typename Tiles, int Size, bool Bf16, int Count>
DEVICE void multiply_keys(const WarpRows<Size, Bf16>& rows, const u8* tile,
                          float (&scores)[Count]) {
    const u32 own = Tiles::offset(lane_index() / 16 * 8 + lane_index() % 8, lane_index() / 8 % 2);
#pragma unroll
    for (int step = 0; step < Size / 16; ++step) {
#pragma unroll
        for (int group = 0; group < Count / 8; ++group) {
            u32 b[4];
            load_matrices(b, tile + Tiles::stepped(own, 16 * group, 2 * step));
            mma<SIXTEEN_BITS<Bf16>>(scores + 8 * group, rows.queries + 4 * step, b);
            mma<SIXTEEN_BITS<Bf16>>(scores + 8 * group + 4, rows.queries + 4 * step, b + 2);
        }
    }
}

template <typename Tiles, int Size, bool Bf16, int Count>
DEVICE void add_values(WarpRows<Size, Bf16>& rows, const u8* tile, const u32 (&weights)[Count]) {
    const u32 own = Tiles::offset(lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int step = 0; step < Count / 4; ++step) {
#pragma unroll
        for (int group = 0; group < Size / 16; ++group) {
            u32 b[4];
            load_transposed(b, tile + Tiles::stepped(own, 16 * step, 2 * group));
            mma<SIXTEEN_BITS<Bf16>>(rows.sums + 8 * group, weights + 4 * step, b);
            mma<SIXTEEN_BITS<Bf16>>(rows.sums + 8 * group + 4, weights + 4 * step, b + 2);
        }
    }
}

template <int Stages, typename Tiles, int Size, bool Bf16, typename Walk>
DEVICE void attend(const Tiles& tiles, WarpRows<Size, Bf16>& rows, Walk walk, u8* ring) {
    const AttentionArgs& args = tiles.args;
    const auto team_barrier = [] { Tiles::is_of_warp ? warp_barrier() : block_barrier(); };
    // What the stages hold, oldest first.
    KeyTile queue[Stages];
    u32 oldest = 0;
    const auto refill = [&] {
#pragma unroll
        for (int i = 0; i + 1 < Stages; ++i) {
            queue[i] = queue[i + 1];
        }
        queue[Stages - 1] = walk.next(args);
        tiles.template request<!Bf16>(queue[Stages - 1], ring + 2 * oldest * Tiles::bytes, [] {});
        commit_copies();
        oldest = oldest + 1 == Stages ? 0 : oldest + 1;
    };

    rows.load_queries(args, tiles.rows, [&] {
#pragma unroll 1
        for (int i = 0; i < Stages; ++i) {
            refill();
        }
    });
    while (queue[0].exists()) {
        const u8* const stage = ring + 2 * oldest * Tiles::bytes;
        await_copies<Stages - 1>();
        team_barrier();
        float scores[Tiles::key_count / 2] = {};
        multiply_keys<Tiles>(rows, stage, scores);
        rows.weigh(args, queue[0], scores);
        rows.correct();
        u32 weights[Tiles::key_count / 4];
        rows.convert(scores, weights);
        add_values<Tiles>(rows, stage + Tiles::bytes, weights);
        team_barrier();
        refill();
    }
}

template <int Size, bool Bf16, int Keys, int Stages, int Warps>
DEVICE void attention_prefill(const AttentionArgs& args) {
    pdl_launch_dependents();
    const RowTile tile = RowTile::own(args);
    const CacheTiles<Size, Keys, Warps * WARP_SIZE> tiles(args, tile);
    WarpRows<Size, Bf16> rows(args, tile, WARP_ROWS * warp_index(), 2 * Stages * tiles.bytes);
    pdl_wait();
    attend<Stages>(tiles, rows, scanned_walk(args, tile), shared_memory());
    rows.finish(args, tile);
}

constexpr u32 DECODE_KEYS = 16;
constexpr u32 MAX_DECODE_WARPS = 8;

// While the last kernel ends, brings a warp's first tiles near. The weights of a layer have long
// since driven them out of the device-wide cache.
template <typename Walk>
DEVICE void prefetch_tiles(const AttentionArgs& args, const RowTile& tile, Walk walk) {
    const AttentionCache& cache = lane_index() < DECODE_KEYS ? args.keys : args.values;
    const u32 row_bytes = (has_blocks(cache) ? cache.size / CACHE_BLOCK : cache.size) *
                          static_cast<u32>(cache.view.strides[0]);
    for (u32 i = 0; i < args.early_tiles && walk.visible != 0; ++i) {
        const u32 key = walk.next_in_window(args).first_key() + lane_index() % DECODE_KEYS;
#pragma unroll 1
        for (u32 offset = 0; offset < row_bytes && key < args.length; offset += 128) {
            prefetch(tile.plane(args, cache) + key * cache.view.strides[1] + offset);
        }
    }
}

// Where the warps leave their rows for each other. A warp's sums replace its ring, and the weights
// follow the rows' facts.
template <int Size, u32 RingBytes>
struct Exchange {
    const RowFacts* const facts = facts_table(warp_count() * RingBytes, 0);
    Weight* const weights =
        reinterpret_cast<Weight*>(facts_table(warp_count() * RingBytes, warp_count()));

    template <int N>
    static DEVICE Vector<float, N>& sums(u32 warp, u32 row, u32 column) {
        const u32 offset = warp * RingBytes + 4 * (row * Size + (column ^ row % 4 * 8));
        return *reinterpret_cast<Vector<float, N>*>(shared_memory() + offset);
    }

    template <bool Bf16>
    DEVICE void leave(const RowTile& tile, const WarpRows<Size, Bf16>& rows) const {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const u32 row = rows.row(side);
            if (row >= tile.rows) {
                return;
            }
            if (rows.column(0) == 0) {
                weights[warp_index() * WARP_ROWS + row] = rows.weights[side];
            }
#pragma unroll
            for (int j = 0; j < Size / 8; ++j) {
                sums<2>(warp_index(), row, rows.column(j)) = rows.pair(side, j);
            }
        }
    }

    DEVICE void leave(u32 row, const ExactRow<Size>& exact) const {
        if (lane_index() == 0) {
            weights[warp_index() * WARP_ROWS + row] = exact.weight;
        }
#pragma unroll
        for (u32 piece = 0; piece < exact.lane_pieces; ++piece) {
            if (exact.column(piece) < Size) {
                sums<4>(warp_index(), row, exact.column(piece)) = exact.sums[piece];
            }
        }
    }

    DEVICE void merge(const AttentionArgs& args, const RowTile& tile) const {
#pragma unroll 1
        for (u32 first = 4 * thread_index(); first < tile.rows * Size;
             first += 4 * thread_count()) {
            const u32 row = first / Size, column = first % Size;
            Partial parts[MAX_DECODE_WARPS];
#pragma unroll
            for (u32 warp = 0; warp < MAX_DECODE_WARPS; ++warp) {
                if (warp < warp_count()) {
                    parts[warp] = {weights[warp * WARP_ROWS + row], sums<4>(warp, row, column)};
                }
            }
            const Partial whole = Partial::merged(parts);
            Destination::of(args, facts[row].line, tile.split, whole.weight, column == 0)
                .store(args, column, whole.sums);
        }
    }
};

// With few keys its time is that of the instructions after pdl_wait(), so all that needs no
// input comes before.
template <int Size, bool Bf16, int Stages>
DEVICE void attention_decode(const AttentionArgs& args) {
    using Tiles = CacheTiles<Size, DECODE_KEYS, WARP_SIZE>;
    constexpr u32 ring_bytes = 2 * Stages * Tiles::bytes;
    pdl_launch_dependents();
    const RowTile tile = RowTile::own(args);
    // Passing through a shuffle shows the compiler that the whole warp branches one way.
    const u32 warp = shuffle(warp_index(), 0);
    const u32 first = tile.split * warp_count() + warp, stride = args.splits * warp_count();
    WarpRows<Size, Bf16> rows(args, tile, 0, warp_count() * ring_bytes);
    const Tiles tiles(args, tile);
    TileWalk walk(first, stride, [&args, lines = MaskLines(args, tile)](u32 index) {
        return lines.mask_scan<DECODE_KEYS / MASK_PIECE, 1>(args, index * DECODE_KEYS, 0, 1);
    });
    await_mask(args);
    walk.look_ahead(args);
    prefetch_tiles(args, tile, walk);
    pdl_wait();

    attend<Stages>(tiles, rows, walk, shared_memory() + warp * ring_bytes);
    rows.add_totals();
    const Exchange<Size, ring_bytes> exchange;
    exchange.leave(tile, rows);
    rows.mend(args, tile, first, stride,
              [&](u32 row, const ExactRow<Size>& exact) { exchange.leave(row, exact); });
    block_barrier();
    exchange.merge(args, tile);
}
