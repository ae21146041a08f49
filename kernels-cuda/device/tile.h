// A tensor-core kernel's tiles: the order in which blocks take them, and their epilogue.
#pragma once

#include "ops/narrow.h"

// A tile of the output, or one split of it.
struct WorkItem {
    u32 token_tile;
    u32 row_tile;
    u32 split;
    u32 first_chunk;
    u32 chunks;

    // A band of token tiles sweeps all the rows before the next starts, so that the blocks which
    // run together share both operands in the cache.
    DEVICE WorkItem(const TensorCoreArgs& args, u32 index) {
        const u32 tile = index / args.splits;
        const u32 band_start = tile / (args.band_tiles * args.row_tiles) * args.band_tiles;
        const u32 width = lesser(args.band_tiles, args.token_tiles - band_start);
        const u32 in_band = tile - band_start * args.row_tiles;
        token_tile = band_start + in_band % width;
        row_tile = in_band / width;
        split = index % args.splits;
        first_chunk = split * args.split_chunks;
        chunks = lesser(args.split_chunks, args.chunks - first_chunk);
    }

    DEVICE u32 own_pair() const {
        return (row_tile * thread_count() + thread_index()) / 4;
    }
};

// The factors that undo the scaling of a tile's tokens. Lane l holds those of l, l + 32 and so on.
template <int Tokens>
struct TokenScales {
    static constexpr int count = divide_up(Tokens, WARP_SIZE);
    float held[count];

    DEVICE TokenScales(const TensorCoreArgs& args, const WorkItem& item) {
        const float* const scales = global<const float>(args.token_scales);
#pragma unroll
        for (int i = 0; i < count; ++i) {
            held[i] = scales[item.token_tile * Tokens + i * WARP_SIZE + lane_index() % Tokens];
        }
    }
};

// A thread's sums: one pair, and a quarter of the tile's tokens. The epilogue is unrolled over
// them, so each of its steps is a separate short loop; one loop with every case would be four times
// the code.
template <int Tokens>
struct TileSums {
    static constexpr int count = Tokens / 4;
    float registers[2 * count] = {};

    DEVICE void finish(const TensorCoreArgs& args, const WorkItem& item,
                       const TokenScales<Tokens>& scales) {
        const ProductArgs& product = args.product;
        const u32 first_line = lane_index() % 4 * 2;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const float factor = shuffle(scales.held[i / 8], first_line + distance(i) % WARP_SIZE);
            sum(i, 0) *= factor;
            sum(i, 1) *= factor;
        }
        const u32 pair = item.own_pair();
        if (pair >= product.pairs) {
            return;
        }

        const TokenTile tile(args, item.token_tile);
        const u32 token = tile.first_token + first_line;
        const i32 tokens_left = product.tokens - token;
        Destination destination(product, tile.plane, pair, token);
        u32 stride = product.output.strides[1];
        if (args.splits > 1) {
            destination.output =
                partial_sum(args, item.split, item.token_tile * Tokens + first_line, pair);
            stride = product.pairs * sizeof(Pair);
        } else {
            apply_epilogue(product, destination, tokens_left);
        }

        if (args.splits > 1 || product.wide_output) {
            for_each(tokens_left, [&](int i) {
                *global<Pair>(destination.output + u64{stride} * distance(i)) = at(i);
            });
        } else {
            for_each(tokens_left,
                     [&](int i) { destination.store(at(i), u64{stride} * distance(i)); });
        }
    }

  private:
    // How many tokens sum i lies after the thread's first.
    static DEVICE constexpr int distance(int i) {
        return i / 2 * 8 + i % 2;
    }
    DEVICE float& sum(int i, int side) {
        return registers[i / 2 * 4 + i % 2 + 2 * side];
    }
    DEVICE Pair at(int i) {
        return {sum(i, 0), sum(i, 1)};
    }

    template <typename Visit>
    static DEVICE void for_each(i32 tokens_left, Visit visit) {
#pragma unroll
        for (int i = 0; i < count; ++i) {
            if (distance(i) < tokens_left) {
                visit(i);
            }
        }
    }

    // Visits padding too, up to the end of a batch. Within a batch loads are in flight together,
    // and the branch between batches keeps ptxas from overlapping more than the registers hold.
    template <typename Visit>
    static DEVICE void for_batches(i32 tokens_left, Visit visit) {
        constexpr int batch = lesser(count, 16);
#pragma unroll
        for (int first = 0; first < count; first += batch) {
            if (distance(first) >= tokens_left) {
                return;
            }
#pragma unroll
            for (int i = first; i < first + batch; ++i) {
                visit(i);
            }
        }
    }

    // The addend may be the output, so all its loads come before the first store.
    DEVICE void apply_epilogue(const ProductArgs& product, const Destination& destination,
                               i32 tokens_left) {
        if (product.gate != 0) {
            for_batches(tokens_left,
                        [&](int i) { sum(i, 0) = gated(product.glu, sum(i, 0), sum(i, 1)); });
        }
        if (product.addend.address != 0) {
            const u32 stride = product.addend.strides[1];
            for_batches(tokens_left, [&](int i) {
                const u32 token = lesser(distance(i), tokens_left - 1);
                const Pair added = destination.load_addend(product, u64{stride} * token);
                sum(i, 0) += added.at[0];
                sum(i, 1) += added.at[1];
            });
        }
    }
};
